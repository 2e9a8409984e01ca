"""All logs of a home in one SQLite database: a row per line, the header's at seq -1."""

import fcntl
import os
import sqlite3
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import quote

import msgspec

from harness_core.log.events import Event, Header
from harness_core.store.files import DATABASE_NAME, make_folder, sync_folder, touch
from harness_core.store.stored import Contents, Fetched, StoredLog, Unreadable

BUSY_SECONDS = 60
_SETUP = """
PRAGMA auto_vacuum = FULL; PRAGMA secure_delete = ON;
PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS sessions (id TEXT PRIMARY KEY, events INTEGER, changed INTEGER);
CREATE TABLE IF NOT EXISTS lines (
    session TEXT, seq INTEGER, json TEXT, crc32 INTEGER, PRIMARY KEY (session, seq)
);
"""


class SqliteStore:
    """A process's writers share one connection. A file lock makes each its log's only writer."""

    def __init__(self, home: str, name: str = DATABASE_NAME) -> None:
        self.path = os.path.join(home, name)
        self._connection: sqlite3.Connection | None = None
        self._one_at_a_time = threading.Lock()

    def create(self, header: Header) -> "SqliteWriter":
        return SqliteWriter(self, header, None)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._one_at_a_time, _as_os_errors():
            self._connection = self._connection or self._connect()
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield self._connection

    def close(self) -> None:
        with self._one_at_a_time:
            if self._connection:
                self._connection.close()
                self._connection = None

    def _connect(self) -> sqlite3.Connection:
        to_sync = [os.path.dirname(self.path)]
        # Servers take turns here, since SQLite does not wait for a lock when it switches to WAL.
        with open(_open_lock(self.path, "setup", to_sync), "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            touch(self.path)
            connection = sqlite3.connect(self.path, BUSY_SECONDS, check_same_thread=False)
            connection.executescript(_SETUP)
        for folder in to_sync:
            sync_folder(folder)
        return connection


class SqliteWriter:
    def __init__(self, store: SqliteStore, header: Header, locked_fd: int | None) -> None:
        self.location = store.path
        self._store = store
        self._id = header.id
        self._lock_fd = locked_fd
        self._resumed = locked_fd is not None  # then the store is this writer's own
        self._unstored: list[tuple[int, Header]] = [] if self._resumed else [(-1, header)]

    def append(self, events: Sequence[Event]) -> None:
        records = [*self._unstored, *((event.seq, event) for event in events)]
        lines = ((seq, msgspec.json.encode(record)) for seq, record in records)
        rows = [(self._id, seq, line, zlib.crc32(line)) for seq, line in lines]
        with self._store.transaction() as database:
            if self._lock_fd is None:
                self._lock_fd = _open_lock(self.location, self._id, [])
            fcntl.flock(self._lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            database.executemany("INSERT INTO lines VALUES (?, ?, CAST(? AS TEXT), ?)", rows)
            summary = self._id, events[-1].seq + 1, events[-1].time
            database.execute("REPLACE INTO sessions VALUES (?, ?, ?)", summary)
        self._unstored = []

    def close(self) -> None:
        if self._lock_fd is not None:
            os.close(self._lock_fd)
            self._lock_fd = None
        if self._resumed:
            self._store.close()


class SqliteLog(StoredLog):
    def __init__(self, path: str, session_id: str) -> None:
        super().__init__(path, _lock_path(path, session_id))
        self._id = session_id

    def _fetch(self, position: int) -> Fetched:
        query = "SELECT seq, CAST(json AS BLOB), crc32 FROM lines WHERE session = ? AND seq >= ?"
        rows = _select(self.location, f"{query} ORDER BY seq", self._id, position - 1)
        if not (rows or position):
            raise Unreadable(f"it has no session {self._id}", "see `acp-harness sessions list`")
        for seq, line, checksum in rows:
            if line is None or zlib.crc32(line) != checksum:
                raise Unreadable(f"the row at seq {seq} of session {self._id} is damaged")
        return Fetched(b"\n".join(row[1] for row in rows), position + len(rows))

    def _open_lock(self) -> int:
        return _open_lock(self.location, self._id, [])

    def _writer(self, locked_fd: int, contents: Contents) -> SqliteWriter:
        return SqliteWriter(SqliteStore(*os.path.split(self.location)), contents.header, locked_fd)

    def _remove(self) -> None:
        store = SqliteStore(*os.path.split(self.location))
        with closing(store), _as_os_errors():
            with store.transaction() as database:
                database.execute("DELETE FROM lines WHERE session = ?", (self._id,))
                database.execute("DELETE FROM sessions WHERE id = ?", (self._id,))
            # The WAL holds copies. Servers wait while this waits, so it gives up soon.
            database.executescript("PRAGMA busy_timeout = 1000; PRAGMA wal_checkpoint(TRUNCATE)")
        os.unlink(self._lock_path)


def sessions_in(path: str) -> list[tuple[str, int, int]]:
    """Each one's id, its number of events, and the time of the last."""
    return _select(path, "SELECT id, events, changed FROM sessions")


def _select(path: str, query: str, *values: object) -> list[Any]:
    uri = f"file:{quote(os.fsencode(path))}?mode=ro"
    with _as_os_errors(), closing(sqlite3.connect(uri, BUSY_SECONDS, uri=True)) as database:
        ready = database.execute("SELECT 1 FROM sqlite_master WHERE name = 'lines'").fetchall()
        return database.execute(query, values).fetchall() if ready else []


def _lock_path(database: str, name: str) -> str:
    return os.path.join(f"{database}-locks", quote(name, safe=""))


def _open_lock(database: str, name: str, to_sync: list[str]) -> int:
    path = _lock_path(database, name)
    make_folder(os.path.dirname(path), to_sync)
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise OSError(str(error)) from None
