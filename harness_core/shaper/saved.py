"""Copies of long output, in the session's temp folder, from which the model gets what it missed.

Sessions share the disk, so each has a fixed amount of room. One output may take half of it, and
the oldest copies are removed to make that half free for a new one.
"""

import asyncio
import os
import re
import zlib
from contextlib import closing, suppress
from itertools import takewhile

from harness_core.agent.seams import SANDBOX
from harness_core.agent.session import Session
from harness_core.kernel import Key
from sandbox import Sandbox, SandboxBroken

SESSION_BYTES = 128 << 20
SHARE_OF_FREE_SPACE = 8  # where the disk is small, a session's room is this fraction of it
_NAMED_COPY = r"\$TMPDIR/output-(\d{1,9})\.txt"


class _Shelf:
    """One session's copies."""

    def __init__(self, session: Session) -> None:
        self.copies: list[SavedOutput] = []  # oldest first
        self.room = SESSION_BYTES
        self.used = 0
        # After a resume or a fork, old results name copies that are gone. No name is used again.
        texts = (node.message.content for node in session.log.state.surface)
        named = (number for text in texts for number in re.findall(_NAMED_COPY, text))
        self.last_number = max(map(int, named), default=0)


_SHELF: Key[_Shelf] = Key("saved-output")


async def save_text(session: Session, text: str) -> str | None:
    """Keep a copy while the session lives. Returns its path for the model, or None on failure."""
    with closing(SavedOutput(session)) as saved:
        saved.add(text if text.endswith("\n") else f"{text}\n")
        return await saved.finish()


class SavedOutput:
    def __init__(self, session: Session) -> None:
        self._shelf = shelf = session.scope.get_or_make(_SHELF, lambda: _Shelf(session))
        shelf.last_number += 1
        self._name = f"output-{shelf.last_number}.txt"
        self._sandbox = session.scope.find(SANDBOX)
        self._fd: int | None = None
        self._waiting: list[str] = []  # what came before the file was open
        self._size = self._checksum = 0
        self.lines = 0
        self.complete = True
        self._opening = asyncio.create_task(self._open())

    def add(self, lines: str) -> None:
        if self._opening.done():
            self._write(lines)
        else:
            self._waiting.append(lines)

    async def finish(self) -> str | None:
        """The path as the model should write it, or None if nothing could be saved."""
        await self._opening
        if not (self.lines and self._sandbox and self in self._shelf.copies):
            return None
        self.close()
        # Equal output gets an equal result, or a model that goes in circles would not be noticed.
        for earlier in list(takewhile(lambda copy: copy is not self, self._shelf.copies)):
            if await earlier._holds_the_same(self, self._sandbox):
                await self._remove(self._sandbox)
                return f"$TMPDIR/{earlier._name}"
        return f"$TMPDIR/{self._name}"

    def close(self) -> None:
        self._opening.cancel()
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None

    async def _holds_the_same(self, other: "SavedOutput", sandbox: Sandbox) -> bool:
        if self._fd is None and (self._size, self._checksum) == (other._size, other._checksum):
            with suppress(OSError):  # a command may have removed it
                return (await sandbox.stat(f"{sandbox.tmpdir}/{self._name}")).st_size == self._size
        return False

    async def _open(self) -> None:
        shelf, sandbox = self._shelf, self._sandbox
        if sandbox is None:
            return
        with suppress(OSError, SandboxBroken):  # the excerpt is still worth having
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            self._fd = await sandbox.open(f"{sandbox.tmpdir}/{self._name}", flags, 0o600)
            disk = os.fstatvfs(self._fd)
            free = disk.f_bavail * disk.f_frsize + shelf.used
            shelf.room = min(SESSION_BYTES, free // SHARE_OF_FREE_SPACE)
            while shelf.used > shelf.room // 2:
                await shelf.copies[0]._remove(sandbox)
        shelf.copies.append(self)
        while self._waiting:
            self._write(self._waiting.pop(0))

    def _write(self, lines: str) -> None:
        shelf = self._shelf
        if self.complete and self._fd is not None:
            data = lines.encode(errors="replace")
            if len(data) <= min(shelf.room // 2 - self._size, shelf.room - shelf.used):
                self._size += len(data)
                shelf.used += len(data)
                with suppress(OSError):
                    if os.write(self._fd, data) == len(data):
                        self._checksum = zlib.crc32(data, self._checksum)
                        self.lines += data.count(b"\n")
                        return
        self.complete = False

    async def _remove(self, sandbox: Sandbox) -> None:
        self.close()  # a job may still be writing it, and an open file keeps its space
        if self in self._shelf.copies:
            self._shelf.copies.remove(self)
            self._shelf.used -= self._size
        with suppress(OSError):  # a command may have removed it
            await sandbox.remove(f"{sandbox.tmpdir}/{self._name}")
