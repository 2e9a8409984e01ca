"""Writing a log as JSON lines in zstd frames: the header in the first, then one per batch."""

import fcntl
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack

import msgspec
import zstandard

from harness_core.api import Event, Header
from harness_core.store import files
from sandbox import identity

_ENCODER = msgspec.json.Encoder()


class JsonlStore:
    def __init__(self, home: str) -> None:
        self._root = os.path.join(home, files.JSONL_ROOT)

    def create(self, header: Header) -> "JsonlWriter":
        project = re.sub(r"[^A-Za-z0-9._]+", "-", header.cwd).strip("-")[-120:]
        return JsonlWriter(f"{self._root}/--{project}--/{header.id}/{files.JSONL_NAME}", header)


class JsonlWriter:
    def __init__(self, path: str, header: Header) -> None:
        self.location = path
        self._header = header
        self._fd: int | None = None
        self._identity: tuple[int, int] | None = None  # of the file that `_fd` holds
        self._length = 0
        self._has_debris = False  # bytes may lie beyond `_length`
        self._unsynced_folders = [os.path.dirname(path)]

    def take_over(self, locked_fd: int, length: int) -> None:
        """Carry on an existing log. The next append cuts off whatever follows `length`."""
        self._fd, self._length, self._has_debris = locked_fd, length, True
        self._identity = identity(locked_fd)

    def append(self, events: Sequence[Event]) -> None:
        if self._fd is None:
            self._create(frame([self._header]) + frame(events))
        else:
            self._length += self._write(self._fd, self.location, frame(events))
        root = self.location.rsplit("/", 3)[0]
        if os.path.basename(root) == files.JSONL_ROOT:  # a log that is resumed may lie anywhere
            files.announce_turn(events, root)

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None

    def _write(self, fd: int, path: str, data: bytes) -> int:
        if self._has_debris:
            self._cut_back(fd)
        written, view = 0, memoryview(data)
        try:
            while written < len(data):
                written += os.pwrite(fd, view[written:], self._length + written)
            os.fsync(fd)
            if identity(path) != self._identity:
                raise OSError(files.GONE)
        except OSError:
            self._has_debris = True
            self._cut_back(fd)
            raise
        return written

    def _cut_back(self, fd: int) -> None:
        os.ftruncate(fd, self._length)
        self._has_debris = False

    def _create(self, data: bytes) -> None:
        """The log appears whole and locked, and never in the place of another."""
        files.make_folder(os.path.dirname(self.location), self._unsynced_folders)
        draft = f"{self.location}.{os.urandom(4).hex()}{files.DRAFT_SUFFIX}"
        with ExitStack() as undo:
            fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            undo.callback(os.close, fd)
            try:
                fcntl.flock(fd, fcntl.LOCK_EX)
                self._identity = identity(fd)
                self._write(fd, draft, data)
                os.link(draft, self.location)
                undo.callback(os.unlink, self.location)
            finally:
                os.unlink(draft)
            for folder in self._unsynced_folders:
                files.sync_folder(folder)
            undo.pop_all()
        self._fd, self._length = fd, len(data)


def frame(records: Sequence[Header | Event]) -> bytes:
    """The last newline gets a block of its own, so that readers can tell where a frame ended."""
    lines = memoryview(_ENCODER.encode_lines(records))
    stream = zstandard.ZstdCompressor(level=1, write_checksum=True).compressobj(len(lines))
    body = stream.compress(lines[:-1]) + stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    return body + stream.compress(lines[-1:]) + stream.flush()
