"""A search from the model's arguments to its answer, which never hides what was not searched."""

import asyncio
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from harness_core.api import SANDBOX, Call, Glob, ToolError, clip
from harness_core.tools import disk
from harness_core.tools.bash import with_notes
from harness_core.tools.search import Find, Grep
from harness_core.tools.search_hits import Found, Hit, collect
from harness_core.tools.search_programs import DEPENDENCIES, Query
from sandbox import Sandbox

SECONDS = 30
_SKIPPED_SECONDS = 1
_CR_FILE_BYTES = 32 << 20


async def glob(call: Call[Find]) -> str:
    files = await _files(call, call.arguments.path, call.arguments.pattern)
    return await _answer(call.session.scope.get(SANDBOX), files)


async def grep(call: Call[Grep]) -> str:
    asked = call.arguments
    if re.search(r"[\0\n]", asked.pattern):
        raise ToolError("BAD_ARGUMENTS", "the pattern holds a newline or NUL", "match one line")
    if "*" in asked.path and len(asked.path) <= 1_000 and not asked.glob:  # as a shell takes it
        asked = replace(asked, path="", glob=asked.path)
    query = replace(
        await _files(call, asked.path, asked.glob or "*"),
        pattern=asked.pattern,
        mode=asked.output_mode,
        ignore_case=asked.ignore_case,
        before=asked.before or asked.context,
        after=asked.after or asked.context,
    )
    return await _answer(call.session.scope.get(SANDBOX), query)


async def _files(call: Call[Any], path: str, pattern: str) -> Query:
    """The query that lists the files in `path` that match the glob `pattern`."""
    sandbox, cwd = call.session.scope.get(SANDBOX), os.path.realpath(call.session.cwd)
    chosen = Glob(pattern)
    name = os.path.join(path, chosen.folder) if chosen.folder else path
    with disk.explained(call, sandbox, "searching", name):
        folder, file = await _place(sandbox, call.locate(name), name)
    asked = os.path.join(os.path.relpath(folder, cwd), "" if chosen.inverted else pattern)
    named = any(word in asked for word in ("venv", *DEPENDENCIES))
    skipped = () if named else DEPENDENCIES
    return Query(cwd, folder, file, chosen, skipped, limit=call.arguments.limit)


async def _answer(sandbox: Sandbox, query: Query) -> str:
    found, note = await _find(sandbox, query)
    if not found.hits and (meant := _other_reading(query.pattern, found)):
        second, second_note = await _find(sandbox, replace(query, pattern=meant))
        if second.hits:
            notes = [f"the pattern was read as {clip(meant, 200)}", second_note]
            found, note = second, "; ".join(filter(None, notes))
    if found.problem and not found.hits:
        fix = r"fix that (in a pattern, a plain ( is \( ), or search another path"
        raise ToolError("SEARCH_FAILED", f"no match, but the search failed: {found.problem}", fix)
    prefix = _shown_folder(query.folder, query.cwd, sandbox.tmpdir)
    if not (found.hits or note):
        skipped = None if query.file else await _skipped(sandbox, query, prefix)
        hint = "a match must lie within one line" if r"\n" in (query.pattern or "") else None
        return with_notes("No matches.", hint, skipped)
    failed = found.problem and f"some files could not be searched: {found.problem}"
    return with_notes("\n".join(_lines(found.hits, prefix, query)), note, failed)


def _other_reading(pattern: str | None, found: Found) -> str | None:
    r"""A pattern that failed, as plain grep takes it: `a\|b` is a choice, and `f(` is text."""
    if pattern is None or not (found.problem or r"\|" in pattern):
        return None
    swapped = {r"\|": "|", "(": r"\(", ")": r"\)", "{": r"\{", "}": r"\}"}
    if r"\|" in pattern:  # without one, the model surely means `\(` as text
        swapped |= {r"\(": "(", r"\)": ")"}
    meant = re.sub(r"\\?.", lambda part: swapped.get(part[0], part[0]), pattern)
    return None if meant == pattern else meant


async def _find(sandbox: Sandbox, query: Query) -> tuple[Found, str | None]:
    """The hits, and a note if they are not all."""
    found = Found(query)
    try:
        async with asyncio.timeout(SECONDS):
            await collect(sandbox, query, found)
            if found.stopped:  # which hits fall within the cap must not depend on a race
                first = Found(query)
                await collect(sandbox, replace(query, in_order=True), first)
                found = first
            if query.mode == "content":
                await _search_cr_files(sandbox, query, found)
    except TimeoutError:
        return found, f"stopped after {SECONDS} s; narrow the path"
    if found.stopped:
        return found, "there are more; narrow the pattern or the path"
    if found.total > found.limit and query.mode != "content":
        return found, f"the first {found.limit} of {found.total}; narrow the pattern or the path"
    return found, None


async def _search_cr_files(sandbox: Sandbox, query: Query, found: Found) -> None:
    """Both programs take a file whose lines end in CR for one line, so search a copy with LF."""
    suspects = [hit.names for hit in found.hits if hit.line == 1 and "\r" in hit.text]
    for names in suspects or ([[query.file]] if query.file and not found.hits else []):
        copy = f".search-{os.urandom(6).hex()}"
        with suppress(OSError):
            path = os.path.join(query.folder, *names)
            async with disk.open_regular(sandbox, path, path) as fd:
                if disk.line_end(os.pread(fd, 1 << 16, 0)) != b"\r":
                    continue
            data = await sandbox.read_file(path, _CR_FILE_BYTES)
            await sandbox.write_file(f"{sandbox.tmpdir}/{copy}", data.replace(b"\r", b"\n"))
            in_copy = Found(query)
            on_copy = replace(query, folder=sandbox.tmpdir, file=copy, glob=Glob("*"))
            await collect(sandbox, on_copy, in_copy)
            found.replace_file(names, in_copy)
            await sandbox.remove(f"{sandbox.tmpdir}/{copy}")


async def _skipped(sandbox: Sandbox, query: Query, prefix: str) -> str | None:
    """After no match: whether there is one in what a search leaves out."""
    query = replace(query, mode="files_with_matches", limit=3, everything=True)
    found, how = Found(query), "to search there, give the folder or file as path"
    try:
        async with asyncio.timeout(_SKIPPED_SECONDS):
            await collect(sandbox, query, found)
    except TimeoutError:
        return f"ignored files, installed dependencies and links were skipped; {how}"
    if not found.hits:
        return None
    paths = ", ".join(clip(path, 200) for path in _lines(found.hits, prefix, query))
    more = f" and {found.total - found.limit} more" if found.total > found.limit else ""
    return f"skipped as ignored, installed or linked, but matching: {paths}{more}; {how}"


async def _place(sandbox: Sandbox, path: str, name: str) -> tuple[str, str | None]:
    """The folder to search in, and the file if only one is meant."""
    if stat.S_ISDIR((await sandbox.stat(path)).st_mode):
        os.close(await sandbox.open(path, os.O_RDONLY | os.O_DIRECTORY))  # a denial shows here
        return os.path.realpath(path), None
    async with disk.open_text(sandbox, path, name):
        return os.path.split(os.path.realpath(path))


def _shown_folder(folder: str, cwd: str, tmpdir: str) -> str:
    folder = os.path.join(folder, "")
    for known, shown in ((os.path.join(cwd, ""), ""), (f"{tmpdir}/", "$TMPDIR/")):
        if folder.startswith(known):
            return shown + folder.removeprefix(known)
    return folder


def _lines(hits: list[Hit], prefix: str, query: Query) -> Iterator[str]:
    """As grep prints them, except that a line of context does not repeat its path."""
    previous = None
    for hit in hits:
        path = disk.printable(prefix + "/".join(hit.names))
        if query.mode != "content":
            yield f"{path}:{hit.line}" if query.mode == "count" else path
            continue
        if (query.before or query.after) and previous not in (None, (path, hit.line - 1)):
            yield "--"
        previous = path, hit.line
        yield f"{path}:{hit.line}:{hit.text}" if hit.matches else f"{hit.line}-{hit.text}"
