"""A log as JSON lines in checksummed zstd frames: the header in the first, then one per batch."""

import fcntl
import os
import re
from collections.abc import Sequence

import msgspec
import zstandard

from harness_core.log.events import Event, Header

FILE_NAME = "session.jsonl.zstd"

_ENCODER = msgspec.json.Encoder()


class JsonlStore:
    def __init__(self, home: str) -> None:
        self._root = os.path.join(home, "sessions")

    def create(self, header: Header) -> "JsonlWriter":
        project = re.sub(r"[^A-Za-z0-9._]+", "-", header.cwd).strip("-")[-120:]
        path = os.path.join(self._root, f"--{project}--", header.id, FILE_NAME)
        return JsonlWriter(path, header)


class JsonlWriter:
    def __init__(self, path: str, header: Header) -> None:
        self.location = path
        self._header = header
        self._fd: int | None = None
        self._length = 0

    def append(self, events: Sequence[Event]) -> None:
        if self._fd is None:
            self._create(_frame([self._header]) + _frame(events))
        else:
            self._write(self._fd, _frame(events))

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None

    def _write(self, fd: int, data: bytes) -> None:
        try:
            written = 0
            while written < len(data):
                written += os.pwrite(fd, data[written:], self._length + written)
            os.fsync(fd)
        except OSError:
            os.ftruncate(fd, self._length)
            raise
        self._length += len(data)

    def _create(self, data: bytes) -> None:
        """The log appears whole and locked, and never in the place of another."""
        folder = os.path.dirname(self.location)
        _make_private_folder(folder)
        draft = f"{self.location}.new"
        fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX)
            self._write(fd, data)
            os.link(draft, self.location)
        except OSError:
            os.close(fd)
            self._length = 0
            raise
        finally:
            os.unlink(draft)
        self._fd = fd
        _sync_folder(folder)


def _frame(records: Sequence[Header | Event]) -> bytes:
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
    return compressor.compress(_ENCODER.encode_lines(records))


def _make_private_folder(path: str) -> None:
    if not os.path.isdir(path):
        parent = os.path.dirname(path)
        _make_private_folder(parent)
        os.makedirs(path, 0o700, exist_ok=True)
        _sync_folder(parent)


def _sync_folder(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
