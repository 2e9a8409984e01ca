"""A log as it is stored, whichever store holds it: reading, following and locking."""

from __future__ import annotations

import fcntl
import io
import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from types import NoneType

import msgspec

from harness_core.api import Event, HarnessError, Header, LogState, Past, Writer, events

POLL_SECONDS = 0.05
_LOCK_ATTEMPTS = 5  # a reader that asks whether a log is live holds its lock for an instant
_UPGRADE = "upgrade acp-harness to open it"


class Unreadable(Exception):
    def __init__(self, problem: str, fix: str = "it was left as it is; restore it from a copy"):
        super().__init__(f"{problem}; {fix}")


class Fetched(msgspec.Struct, frozen=True):
    lines: bytes
    position: int  # in the store's own unit; 0 is the start
    salvaged: bytes = b""  # the whole lines of a batch that was cut short
    torn_bytes: int = 0


class Cursor(msgspec.Struct, frozen=True):
    """How far a reader has come."""

    header: Header
    position: int
    next_seq: int


class Contents(msgspec.Struct, frozen=True):
    header: Header
    events: list[Event]
    cursor: Cursor  # after the last whole batch, so before any salvaged events
    torn_bytes: int


class StoredLog(ABC):
    """Its methods block, and raise HarnessError. Only `resume` and `delete` change the log."""

    def __init__(self, location: str, lock_path: str) -> None:
        self.location = location
        self._lock_path = lock_path

    def read(self) -> Contents:
        """All of it, with the whole events of a torn tail."""
        contents, state = self.read_after(None, salvage=True), LogState()
        with self._explained():
            for event in contents.events:
                try:
                    state.apply(event)
                except (ValueError, IndexError):
                    raise Unreadable(f"event {event.seq} hides what was not shown") from None
        return contents

    def read_after(
        self, cursor: Cursor | None, *, salvage: bool = False, skip: Container[str] = ()
    ) -> Contents:
        """What was stored since `cursor`, at the cost of that alone, less the types in `skip`."""
        with self._explained():
            fetched = self._fetch(cursor.position if cursor else 0)
            lines = fetched.lines
            if cursor is None:
                first, _, lines = lines.partition(b"\n")
                cursor = Cursor(_decode_header(first), 0, 0)
            found, next_seq = _decode_events(lines, cursor.next_seq, skip)
            cursor = Cursor(cursor.header, fetched.position, next_seq)
            if salvage:
                found += _decode_events(fetched.salvaged, next_seq, skip)[0]
            return Contents(cursor.header, found, cursor, fetched.torn_bytes)

    def read_on(self, cursor: Cursor | None, *, salvage: bool = False) -> Contents:
        """For a live log, in which a batch whose sync failed is taken back, and stored anew."""
        if cursor is None:
            return self.read_after(None, salvage=salvage)
        try:
            return self.read_after(cursor, salvage=salvage)
        except HarnessError:
            whole = self.read_after(None, salvage=salvage)
        further = whole.cursor if whole.cursor.next_seq >= cursor.next_seq else cursor
        return Contents(whole.header, whole.events[cursor.next_seq :], further, whole.torn_bytes)

    def follow(self, cursor: Cursor | None = None) -> Iterator[list[Event]]:
        """Each step gives the new events, maybe none, without waiting. Ends with the writer."""
        live = True
        while live:
            live = self.is_live()
            news = self.read_on(cursor, salvage=not live)
            yield news.events
            cursor = news.cursor

    def is_live(self) -> bool:
        """Whether some process has it open for writing."""
        try:
            with open(self._lock_path, "rb", buffering=0) as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def resume(self) -> Past:
        """Locks the log and repairs a torn tail. The session that opens with it closes it."""
        with self._explained(), ExitStack() as undo:
            undo.callback(os.close, fd := self._lock())
            contents = self.read()
            writer = self._writer(fd, contents)
            undo.pop_all()
            return Past(contents.header, contents.events, writer)

    def delete(self, before_ns: float = math.inf) -> bool:
        """Only if it last changed before then, as seen with its lock held."""
        with self._explained("prune"), open(self._lock(), "rb"):
            return self._remove(before_ns)

    @abstractmethod
    def is_gone(self) -> bool:
        """Whether it has been deleted since it was found, as by a `prune` beside us."""

    @abstractmethod
    def _fetch(self, position: int) -> Fetched: ...

    @abstractmethod
    def _writer(self, locked_fd: int, contents: Contents) -> Writer: ...

    @abstractmethod
    def _remove(self, before_ns: float) -> bool: ...

    def _open_lock(self) -> int:
        return os.open(self._lock_path, os.O_RDWR)

    def _lock(self) -> int:
        fd = self._open_lock()
        for attempt in range(_LOCK_ATTEMPTS):
            time.sleep(POLL_SECONDS if attempt else 0)
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            return fd
        os.close(fd)
        problem = f"another process is writing the session in {self.location}"
        raise HarnessError("busy", f"{problem}; close it there, or use --fork", retryable=True)

    @contextmanager
    def _explained(self, action: str = "open") -> Iterator[None]:
        try:
            yield
        except (OSError, Unreadable) as error:
            problem = getattr(error, "strerror", None) or error
            raise HarnessError("storage", f"cannot {action} {self.location}: {problem}") from None


class _Version(msgspec.Struct):
    version: int


class _Envelope(Event, frozen=True, gc=False):
    data: msgspec.Raw


_ENVELOPE = msgspec.json.Decoder(_Envelope)
_decoder_for = cache(msgspec.json.Decoder)
_SURFACE_OPS: dict[str, type] = {
    events.UserMessage.TYPE: str,
    events.AssistantMessage.TYPE: str,
    events.ToolResult.TYPE: str,
    events.SurfaceReplace.TYPE: events.Replace,
}


def _decode_header(line: bytes) -> Header:
    try:
        if (version := msgspec.json.decode(line, type=_Version).version) > events.FORMAT_VERSION:
            problem = (
                f"it has format version {version}, and this release reads {events.FORMAT_VERSION}"
            )
            raise Unreadable(problem, _UPGRADE)
        return msgspec.json.decode(line, type=Header)
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"it does not begin with a session's header ({error})") from None


def _decode_events(lines: bytes, seq: int, skip: Container[str]) -> tuple[list[Event], int]:
    """The events from `seq` on, and the seq that comes next."""
    found: list[Event] = []
    try:
        for line in io.BytesIO(lines):
            raw = _ENVELOPE.decode(line)
            shape, op = events.CORE_EVENTS.get(raw.type), raw.surface_op
            if shape is None and not raw.ignorable:
                problem = f"event {seq} has the unknown type {raw.type[:80]!r} and is not ignorable"
                raise Unreadable(problem, _UPGRADE)
            if raw.seq != seq or not isinstance(op, _SURFACE_OPS.get(raw.type, NoneType)):
                raise ValueError("its seq or its surfaceOp is wrong")
            if raw.type not in skip:
                data = _decoder_for(shape or dict).decode(raw.data)
                found.append(
                    Event(seq, raw.type, raw.time, data, op, raw.source_event_seqs, raw.ignorable)
                )
            seq += 1
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"event {seq} is damaged ({error})") from None
    return found, seq
