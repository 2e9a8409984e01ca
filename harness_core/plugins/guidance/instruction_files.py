"""Reading one folder's instruction files with their imports, and giving them to the model."""

import os
import re
from contextlib import suppress

import msgspec

from harness_core.api import (
    MODEL,
    PROMPT,
    Glob,
    Session,
    ToolError,
    Turn,
    well_formed,
    without_code,
)
from harness_core.plugins.guidance import texts
from sandbox import Sandbox

MAX_INSTRUCTION_BYTES = 262_144
MIN_ROOM_BYTES = 65_536
MAX_FILES = 200  # and folders of rules, looked at for one folder
MAX_IMPORT_DEPTH = 4  # as in Claude Code
PREFACE = (
    "The project's own instructions follow. A later file outranks an earlier one, and the user "
    "outranks them all."
)
LATER_PREFACE = "The project has more instructions for the files that you are now working on."

_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
# It begins a word, which may be in **emphasis** or be the text of a [link](…).
_IMPORT = re.compile(r"(?<![^\s*\[])@((?:\\ |(?!\]\()[^\s#*])+)")
_GLOB_IN_LIST = re.compile(r"(?:\{[^{}]*\}|[^,])+")  # a comma between braces separates nothing


class Instructions(msgspec.Struct, frozen=True):
    """A file's text. It holds in `folder`: everywhere, or for the paths that `globs` match."""

    path: str
    text: str
    folder: str
    globs: tuple[Glob, ...]

    def applies_to(self, path: str) -> bool:
        inside = os.path.relpath(path, self.folder)
        return not self.globs or any(
            inside.startswith(glob.folder) and glob.matches(inside.removeprefix(glob.folder))
            for glob in self.globs
        )


class RuleSettings(msgspec.Struct, frozen=True):
    paths: str | list[str] = ""


class FolderReader:
    def __init__(self, sandbox: Sandbox, folder: str) -> None:
        self._sandbox, self._folder = sandbox, folder
        self._found: list[Instructions] = []
        self._seen: set[str] = set()

    async def read(self, groups: list[list[str]]) -> list[Instructions]:
        """Of each group of paths, the first that has any text."""
        for group in groups:
            for path in group:
                if await (self._add_rules if path.endswith("/rules") else self._add_file)(path):
                    break
        return self._found

    async def _add_file(self, path: str, globs: tuple[Glob, ...] = (), depth: int = 0) -> bool:
        text = await self._text_of(path)
        await self._add_text(path, text, globs, depth)
        return bool(text)

    async def _add_rules(self, path: str) -> bool:
        """A rule, or a folder of them at any depth."""
        if os.path.isdir(path) and self._is_new(path):
            try:
                for name in sorted(await self._sandbox.listdir(path)):
                    await self._add_rules(f"{path}/{name}")
            except OSError as error:
                texts.warn_skipped(path, error)
        elif path.lower().endswith(".md"):
            settings, body = texts.split_front_matter(await self._text_of(path))
            await self._add_text(path, body, await _globs_in(settings), 0)
        return True

    async def _add_text(self, path: str, text: str, globs: tuple[Glob, ...], depth: int) -> None:
        if text:
            self._found.append(Instructions(path, text, self._folder, globs))
        if depth == MAX_IMPORT_DEPTH:
            return
        for name in _IMPORT.findall(_COMMENT.sub("", without_code(text)))[:MAX_FILES]:
            name = os.path.expanduser(name.replace("\\ ", " ").rstrip(".,;:!?)"))
            imported = os.path.normpath(os.path.join(os.path.dirname(path), name))
            if os.path.isfile(imported):  # else it is a handle, say, or an npm scope
                await self._add_file(imported, globs, depth + 1)

    async def _text_of(self, path: str) -> str:
        """Nothing, for a file that was read before or cannot be."""
        try:
            if self._is_new(path):
                return (await texts.read_text(self._sandbox, path, MAX_INSTRUCTION_BYTES)).strip()
        except OSError as error:
            texts.warn_skipped(path, error)
        return ""

    def _is_new(self, path: str) -> bool:
        if (real := os.path.realpath(path)) in self._seen:
            return False
        self._seen.add(real)
        if len(self._seen) == MAX_FILES + 1:
            texts.warn_skipped(path, ValueError(f"only {MAX_FILES} files are read for one folder"))
        return len(self._seen) <= MAX_FILES


async def _globs_in(settings: str | None) -> tuple[Glob, ...]:
    """A rule whose paths cannot be read has none, and so holds everywhere."""
    with suppress(ValueError, ToolError):
        paths = (await texts.parse_front_matter(settings, RuleSettings)).paths if settings else []
        patterns = _GLOB_IN_LIST.findall(paths) if isinstance(paths, str) else paths
        return tuple(Glob(each.strip().removeprefix("./")) for each in patterns if each.strip())
    return ()


def add_to_prompt(session: Session, files: list[Instructions]) -> None:
    blocks = _blocks(session, files, known=[])
    session.scope.add(PROMPT, "\n\n".join([PREFACE, *blocks.values()]))


def tell(turn: Turn, files: list[Instructions], known: list[Instructions]) -> None:
    for path, block in _blocks(turn.session, files, known).items():
        # Asking the surface stays right after a resume, a summary or a failed attempt.
        if not any(node.message.kept_as == path for node in turn.session.log.state.surface):
            turn.tell("instructions", f"{LATER_PREFACE}\n\n{block}", kept_as=path)


def _blocks(
    session: Session, files: list[Instructions], known: list[Instructions]
) -> dict[str, str]:
    """Each text once, by its path. Over the limit, the earliest files are the ones cut."""
    seen = {each.text for each in known}
    # A byte for each token of the window is a quarter of it.
    room = min(MAX_INSTRUCTION_BYTES, max(MIN_ROOM_BYTES, session.scope.get(MODEL).context_window))
    blocks = {}
    for file in reversed(files):
        if file.text not in seen:
            seen.add(file.text)
            path, data = well_formed(file.path), file.text.encode(errors="replace")
            text = texts.cut(data, max(room, 0), path)
            blocks[path] = f'<instructions file="{path}">\n{text}\n</instructions>'
            room -= len(data)
    return dict(reversed(blocks.items()))
