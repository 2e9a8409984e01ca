"""What `write` and `edit` do.

Neither destroys text that the model has not seen: `edit` replaces only text that it quotes, and
`write` only a file that it has been shown whole.
"""

import asyncio
import os
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from harness_core.api import Call, Result, Session, ToolError
from harness_core.tools import disk, edits
from harness_core.tools.diffs import unified_diff
from harness_core.tools.escalation import sandbox_for
from harness_core.tools.files import Edit, Write
from harness_core.tools.reading import READ_BYTES, Seen, seen_by, version_of
from sandbox import Sandbox

MAX_FILE_BYTES = 32 << 20
_RECENT_MESSAGES = 200

# Shared by all sessions, since subagents work in one folder at once.
_LOCKS: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


async def write(call: Call[Write]) -> Result:
    name, content = call.arguments.file_path, call.arguments.content

    def rewrite(data: bytes | None) -> tuple[bytes, str]:
        new = edits.rewritten(data or b"", content)
        kept = "" if new == content.encode() else ", keeping its line ends and any BOM"
        return new, f"{'Created' if data is None else 'Replaced'} {name}{kept}."

    return await _change(call, rewrite, whole=True)


async def edit(call: Call[Edit]) -> Result:
    asked = call.arguments
    if asked.old_string == asked.new_string:
        raise ToolError("BAD_ARGUMENTS", "new_string equals old_string", "say what should change")

    def replace(data: bytes | None) -> tuple[bytes, str]:
        if data is None:
            problem = f"{asked.file_path} does not exist"
            raise ToolError("FS_NOT_FOUND", problem, "check the path, or create it with write")
        new, count = edits.edited(data, asked.old_string, asked.new_string, asked.replace_all)
        return new, f"Edited {asked.file_path}{f' in {count} places' if count > 1 else ''}."

    return await _change(call, replace, whole=False)


async def _change(
    call: Call[Any], make: Callable[[bytes | None], tuple[bytes, str]], *, whole: bool
) -> Result:
    """`make` runs in a thread. It gets the file's bytes, if any, and gives new ones and a reply."""
    name, files = call.arguments.file_path, seen_by(call.session)
    path = call.locate(name)

    def prepare(old: bytes | None) -> tuple[bytes, Result]:
        new, reply = make(old)
        diff = unified_diff(name, old or b"", new)
        return new, Result(reply, details={"path": disk.printable(real), "diff": diff})

    async with sandbox_for(call) as sandbox:
        with disk.explained(call, sandbox, "writing", name):
            real = os.path.realpath(path)
            async with _LOCKS.setdefault(real, asyncio.Lock()):
                old, version = await _load(sandbox, path, name)
                unseen = old and _why_unseen(call, old, version, files.get(real))
                if whole and unseen:
                    raise unseen
                new, result = await disk.in_thread(prepare, old)
                version = version_of(await sandbox.write_file(path, new))
                if unseen:
                    files.pop(real, None)
                else:
                    files[real] = Seen(version, is_own=True)
    return result


async def _load(sandbox: Sandbox, path: str, name: str) -> tuple[bytes | None, tuple[int, ...]]:
    """The file's bytes, if it exists, and its version."""
    try:
        async with disk.open_text(sandbox, path, name) as fd:
            status = os.fstat(fd)
            if status.st_size > MAX_FILE_BYTES:
                problem = f"{name} is over {MAX_FILE_BYTES >> 20} MiB"
                raise ToolError("FS_TOO_LARGE", problem, "change it with bash")
            return b"".join([chunk async for chunk in disk.file_chunks(fd)]), version_of(status)
    except FileNotFoundError:
        return None, ()


def _why_unseen(
    call: Call[Any], data: bytes, version: tuple[int, ...], seen: Seen | None
) -> ToolError | None:
    """Why the file may not be replaced whole, if the model has not seen all of it as it is now."""
    name = call.arguments.file_path
    if seen is None:
        refusal = ToolError("FS_NOT_READ", f"you have not read {name}", "read it first")
    elif seen.version != version:
        refusal = ToolError("FS_STALE", f"{name} changed since you read it", "read it again")
    elif seen.is_own:
        return None
    elif seen.has_cut_line:
        fix = "use edit, or remove it with bash first"
        refusal = ToolError("FS_NOT_READ", f"{name} has lines too long to be read", fix)
    elif line := seen.first_unseen(call.session):
        fix = f"use edit, or first read the rest from offset={line}"
        refusal = ToolError("FS_NOT_READ", f"you have read only part of {name}", fix)
    else:
        return None
    return None if _was_printed(call.session, data) else refusal


def _was_printed(session: Session, data: bytes) -> bool:
    """Whether a recent result holds the file's every line, as that of `cat` does."""
    if len(data) > READ_BYTES:
        return False
    text = data.decode(errors="replace").replace("\r\n", "\n").removesuffix("\n")
    recent = (node.message for node in session.log.state.surface[-_RECENT_MESSAGES:])
    results = (message.content for message in recent if message.role == "tool")
    return any(f"\n{text}\n" in f"\n{result}\n" for result in results)
