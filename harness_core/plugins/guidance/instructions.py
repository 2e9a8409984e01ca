"""Gives the model the project's instructions, from the files that Codex and Claude Code read.

Those from the repository's root down to cwd go in the system prompt. Those of any other folder,
and rules for certain paths, come as a message once the model has named such a path in a call.
"""

import os
import re
from typing import TYPE_CHECKING

from harness_core.api import (
    MODEL,
    POST_TOOL,
    PRE_STEP,
    SANDBOX,
    SESSION_START,
    Key,
    Next,
    Outcome,
    Plugin,
    Result,
    Scope,
    Session,
    StopReason,
    Turn,
)
from harness_core.plugins.guidance import folders_to_root, spellings
from sandbox import parents, within

if TYPE_CHECKING:
    from harness_core.plugins.guidance.instruction_files import Instructions

# Of each group, a folder's first file that holds any text counts.
NAMES = (
    ("AGENTS.override.md", *spellings("AGENTS.md")),
    tuple(spellings("CLAUDE.md")),
    (".claude/CLAUDE.md",),
    (".claude/rules",),
    ("CLAUDE.local.md",),
)
OTHER_PEOPLES = {".git", "node_modules", "site-packages"}  # folders that do not instruct us
MAX_PATHS = 100  # looked at in one call

_WORD = re.compile(r"[\w.@+/-]+")  # of a command: it may be a path
_BY_FOLDER: Key[dict[str, list["Instructions"]]] = Key("instructions", inherited=True)
_NAMED: Key[list[str]] = Key("named-paths")  # by the calls of the turn's last step


async def _read(session: Session, folders: list[str]) -> list["Instructions"]:
    """Each folder is read once, so an edit in mid-session changes no prompt."""
    by_folder = session.scope.get_or_make(_BY_FOLDER, dict)
    for folder in folders:
        if folder not in by_folder:
            by_folder[folder] = await _read_folder(session, folder)
    return [each for folder in folders for each in by_folder[folder]]


async def _read_folder(session: Session, folder: str) -> list["Instructions"]:
    groups = [[f"{folder}/{name}" for name in group] for group in NAMES]
    present = [[path for path in group if os.access(path, os.F_OK)] for group in groups]
    if not any(present):  # the usual case, which must not start a keeper
        return []
    from harness_core.plugins.guidance.instruction_files import FolderReader

    return await FolderReader(session.scope.get(SANDBOX), folder).read(present)


async def _for_prompt(session: Session) -> list["Instructions"]:
    found = await _read(session, folders_to_root(session)[::-1])
    return [each for each in found if not each.globs]


async def _for_path(session: Session, path: str) -> list["Instructions"]:
    top = folders_to_root(session)[-1]
    if not within(path, top) or OTHER_PEOPLES & set(path.removeprefix(top).split("/")):
        return []
    above = [folder for folder in parents(path) if within(folder, top)][::-1]
    found = await _read(session, [*above, path] if os.path.isdir(path) else above)
    return [each for each in found if each.applies_to(path)]


async def _add_to_prompt(session: Session) -> None:
    if found := await _for_prompt(session):
        from harness_core.plugins.guidance.instruction_files import add_to_prompt

        add_to_prompt(session, found)


async def _note_paths(outcome: Outcome, proceed: Next[Outcome, Result]) -> Result:
    call = outcome.call
    named = [call.raw.get("file_path"), call.raw.get("path")]
    if isinstance(command := call.raw.get("command"), str):
        named += _WORD.findall(command[: 40 * MAX_PATHS])[:MAX_PATHS]
    paths = (os.path.join(call.session.cwd, name) for name in named if isinstance(name, str))
    call.turn.scope.get_or_make(_NAMED, list).extend(filter(os.path.exists, dict.fromkeys(paths)))
    return await proceed(outcome)


async def _tell_more(turn: Turn, proceed: Next[Turn, StopReason | None]) -> StopReason | None:
    named, found = turn.scope.find(_NAMED), []
    while named:
        found += await _for_path(turn.session, os.path.realpath(named.pop(0)))
    if found:
        from harness_core.plugins.guidance.instruction_files import tell

        tell(turn, found, known=await _for_prompt(turn.session))
    return await proceed(turn)


def apply(scope: Scope, config: object) -> None:
    scope.add(SESSION_START, _add_to_prompt)
    scope.add(POST_TOOL, _note_paths)
    scope.add(PRE_STEP, _tell_more)


PLUGIN = Plugin(apply, needs=(MODEL, SANDBOX))
