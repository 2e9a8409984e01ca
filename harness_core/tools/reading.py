"""What `read` does, and the record of what a session has seen of each file."""

import os
import re
import stat
from collections.abc import AsyncIterator

from msgspec import Struct

from harness_core.api import (
    MAX_IMAGE_BYTES,
    SANDBOX,
    Call,
    Key,
    Result,
    Session,
    ToolError,
    image_from,
    image_kind,
)
from harness_core.tools import disk
from harness_core.tools.files import READ_LINES, Read
from sandbox import Sandbox

READ_BYTES = 51_200
_MORE = r"\n\[more follows; continue with offset=(\d+)\]$"


class Seen(Struct):
    """What the model has been shown of one version of a file."""

    version: tuple[int, ...]
    pages: dict[str, range] = {}  # of line numbers, by the id of the call
    last_line: int | None = None  # once a page has reached it
    has_cut_line: bool = False
    is_own: bool = False  # it wrote this version and knows all of it, whatever it has read since

    def first_unseen(self, session: Session) -> int | None:
        for node in session.log.state.surface:  # compaction may have cut a page short
            call_id, text = node.message.call_id or "", node.message.content
            if call_id in self.pages and (more := re.search(_MORE, text[-100:])):
                self.pages[call_id] = range(self.pages[call_id].start, int(more[1]))
        line = 1
        for page in sorted(self.pages.values(), key=lambda page: page.start):
            if page.start <= line:
                line = max(line, page.stop)
        return None if self.last_line is not None and line > self.last_line else line


_SEEN: Key[dict[str, Seen]] = Key("files-seen")


def seen_by(session: Session) -> dict[str, Seen]:
    """By real path."""
    return session.scope.get_or_make(_SEEN, dict)


def version_of(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


async def read(call: Call[Read]) -> Result | str:
    name = call.arguments.file_path
    sandbox, path = call.session.scope.get(SANDBOX), call.locate(name)
    with disk.explained(call, sandbox, "reading", name):
        status = await sandbox.stat(path)
        if stat.S_ISDIR(status.st_mode):
            return await _read_folder(call.arguments, sandbox, path)
        async with disk.open_regular(sandbox, path, name, status) as fd:
            start = os.pread(fd, READ_BYTES, 0)
            if image_kind(start):
                return _read_image(fd, name)
            disk.require_text(start, name)
            return await _read_text(call, fd, disk.line_end(start), os.path.realpath(path))


async def _read_text(call: Call[Read], fd: int, end: bytes, real_path: str) -> str:
    first, version = max(1, call.arguments.offset), version_of(os.fstat(fd))
    lines = disk.split_lines(disk.file_chunks(fd), end, skip=first - 1)
    page, more = await _page(lines, first, min(call.arguments.limit, READ_LINES))
    if not page and first > 1:
        problem = f"{call.arguments.file_path} has fewer than {first} lines"
        raise ToolError("FS_PAST_END", problem, "give a smaller offset")
    files, after = seen_by(call.session), first + len(page)
    if real_path not in files or files[real_path].version != version:
        files[real_path] = Seen(version)
    seen = files[real_path]
    seen.pages[call.id] = range(first, after)
    seen.has_cut_line |= any(line.endswith(disk.LINE_CUT) for line in page)
    if not more:
        seen.last_line = after - 1
    return "\n".join([*page, _more(after)] if more else page) or "[the file is empty]"


async def _page(lines: AsyncIterator[bytes], first: int, limit: int) -> tuple[list[str], bool]:
    """Numbered lines, and whether more follow."""
    shown: list[str] = []
    size = 0
    async for line in lines:
        text = f"{first + len(shown)}\t{disk.shown_line(line)}"
        size += len(text.encode()) + 1
        if len(shown) == limit or size > READ_BYTES:
            return shown, True
        shown.append(text)
    return shown, False


def _more(offset: int) -> str:
    return f"[more follows; continue with offset={offset}]"


async def _read_folder(asked: Read, sandbox: Sandbox, path: str) -> str:
    def listing(fd: int) -> list[str]:
        try:
            with os.scandir(fd) as entries:
                return sorted(each.name + _type_mark(each) for each in entries)
        finally:
            os.close(fd)

    names = await disk.in_thread(listing, await sandbox.open(path, os.O_RDONLY | os.O_DIRECTORY))
    start = max(1, asked.offset) - 1
    stop = start + min(asked.limit, READ_LINES // 4)
    page = [disk.printable(name) for name in names[start:stop]]
    if stop < len(names):
        page.append(_more(stop + 1))
    return "\n".join(page) or f"[the folder has {len(names)} entries]"


def _type_mark(entry: os.DirEntry[str]) -> str:
    """As `ls -F` has them."""
    return "@" if entry.is_symlink() else "/" if entry.is_dir() else ""


def _read_image(fd: int, name: str) -> Result:
    image = image_from(os.pread(fd, MAX_IMAGE_BYTES + 1, 0), name)
    return Result(f"[{image.media_type}, {image.width}x{image.height}]", images=(image,))
