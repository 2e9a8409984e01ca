"""Runs a search program in the sandbox, and reads its records in bounded memory."""

import asyncio
import os
import re
import time
from collections.abc import AsyncIterator
from typing import NamedTuple

from harness_core.api import ToolError, clip
from harness_core.tools import disk
from harness_core.tools.search_programs import MISSING, Query, commands
from sandbox import Process, Sandbox

MAX_PATHS = 100
MAX_MATCHES = 250
MAX_CHARACTERS = 24_000
_WIDTH = 500  # of a line, in characters
_LEAD_BYTES = 150  # shown before a match that lies far into its line
_BUSY_SECONDS = 0.003

# A path, then a line's number (or a count), a column if the line matches, and the text.
_RECORD = re.compile(rb"([^\0]*)\0(\d+)(?:([:\0])(\d+)\3|[-\0]|\r?\Z)(.*)", re.DOTALL)
_NO_RECORD = re.compile(rb"--\r?|.*\(found \"\\0\" byte around offset \d+\)\r?")


class Hit(NamedTuple):
    names: list[str]  # the parts of its path
    line: int = 0  # or the count of a file's matching lines
    text: str = ""
    matches: bool = True  # or else it is context


class Found:
    """Lines are taken until there are enough. Files are all counted, and the first ones kept."""

    def __init__(self, query: Query) -> None:
        self._of_lines = query.mode == "content"
        most = MAX_MATCHES if self._of_lines else MAX_PATHS
        self.limit = min(query.limit or most, 10 * most)
        self.total = 0
        self.stopped = False
        self.problem = ""
        self._hits: list[Hit] = []
        self._size = 0

    @property
    def hits(self) -> list[Hit]:
        self._hits.sort()
        return self._hits if self._of_lines else self._hits[: self.limit]

    def add(self, hit: Hit) -> None:
        self.total += hit.matches
        if self._of_lines:
            self._size += hit.matches * sum(map(len, hit.names)) + len(hit.text) + 8
            self.stopped |= self.total > self.limit or self._size > MAX_CHARACTERS
        elif len(self._hits) > 2 * self.limit:
            self._hits = self.hits
        if not self.stopped:
            self._hits.append(hit)

    def replace_file(self, names: list[str], other: "Found") -> None:
        """Take the hits of `other` as those of this file."""
        hits = [hit for hit in self._hits if hit.names != names]
        hits += [hit._replace(names=names) for hit in other.hits]
        were_more = self.stopped or other.stopped
        self._hits, self._size, self.total, self.stopped = [], 0, 0, False
        for hit in sorted(hits):
            self.add(hit)
        self.stopped |= were_more


async def collect(sandbox: Sandbox, query: Query, found: Found) -> None:
    for argv in commands(query):
        process = await sandbox.spawn(argv, env={"LC_ALL": "C.UTF-8"})
        complaint = asyncio.create_task(process.stderr.read())
        try:
            async for hit in _hits(process, query):
                found.add(hit)
                if found.stopped:
                    return
            status, problem = await process.wait(), (await complaint).decode(errors="replace")
        finally:
            complaint.cancel()
            if not process.finished:
                await process.kill()
        if status not in MISSING:
            ending = "" if status in (0, 1) else f"it ended with status {status}"
            found.problem = clip(re.sub(r"~{9,}\n|\n(?=\n)", "", problem).strip(), 600) or ending
            return
    raise ToolError("SEARCH_FAILED", "neither ripgrep nor git is installed", "search with bash")


async def _hits(process: Process, query: Query) -> AsyncIterator[Hit]:
    only_paths = query.mode == "files_with_matches"
    unfinished = b""  # the start of a path that holds a newline
    rested = time.monotonic()
    async for record in _records(process, b"\0" if only_paths else b"\n"):
        if time.monotonic() - rested > _BUSY_SECONDS:  # let other sessions have the loop
            await asyncio.sleep(0.001)
            rested = time.monotonic()
        fields = None if only_paths else _RECORD.match(_narrowed(unfinished + record))
        if not (only_paths or fields):
            unfinished = b"" if _NO_RECORD.fullmatch(record) else unfinished + record + b"\n"
            continue
        unfinished, path = b"", os.fsdecode(fields[1] if fields else record).removeprefix("./")
        if not query.glob.matches(path):
            continue
        if fields:
            matches = bool(fields[4]) or query.mode == "count"
            yield Hit(path.split("/"), int(fields[2]), disk.shown_line(fields[5], _WIDTH), matches)
        else:
            yield Hit(path.split("/"))


async def _records(process: Process, end: bytes) -> AsyncIterator[bytes]:
    partial = b""
    async for chunk in disk.stream_chunks(process.stdout):
        *records, partial = (partial + chunk).split(end)
        for record in records:
            yield record
        partial = _narrowed(partial)


def _narrowed(record: bytes) -> bytes:
    """The record of a long line with just the text around its match. It may be unfinished."""
    if len(record) <= _WIDTH or not (fields := _RECORD.match(record)):
        return record
    column, text = int(fields[4] or 0), fields[5]
    if len(text) <= _WIDTH or column <= 2 * _LEAD_BYTES:
        return record[: fields.start(5) + 5 * _WIDTH]
    dropped, mark = min(column - _LEAD_BYTES, len(text) - _WIDTH // 2), "…".encode()
    kept = text[dropped : dropped + 5 * _WIDTH]
    return b"%s\0%s:%d:%s%s" % (fields[1], fields[2], column - dropped + len(mark), mark, kept)
