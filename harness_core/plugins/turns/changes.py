"""`reportChanges`: the files that a turn added, changed or removed, by whatever means."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import TYPE_CHECKING

from harness_core.api import (
    HOME,
    SANDBOX,
    TURN,
    TURN_OPTIONS,
    HarnessError,
    Next,
    Plugin,
    Scope,
    Session,
    StopReason,
    Turn,
    TurnOption,
    well_formed,
)
from harness_core.plugins.turns.conditions import to_its_end
from sandbox import SandboxBroken

if TYPE_CHECKING:
    from harness_core.plugins.turns.snapshot import Snapshot

SHORT_LIST = 100  # past this, a build's output would crowd out the files that matter
GIT_SECONDS = 2

REPORT_CHANGES: TurnOption[bool] = TurnOption("reportChanges", bool)


async def _report(turn: Turn, proceed: Next[Turn, StopReason]) -> StopReason:
    if not turn.option(REPORT_CHANGES):
        return await proceed(turn)
    from harness_core.plugins.turns.snapshot import Snapshot

    turn.plugin_fields["changedFiles"] = []
    before = await Snapshot(turn.session).take()
    try:
        return await proceed(turn)
    finally:
        await to_its_end(_list_changes(turn, before))


async def _list_changes(turn: Turn, before: Snapshot) -> None:
    from harness_core.plugins.turns.snapshot import DEPENDENCIES

    paths = await before.changes()
    ignored = await _ignored_by_git(turn.session) if len(paths) > SHORT_LIST else set()

    def folded(path: str) -> str:
        folder = ""
        for name in path.split("/")[:-1]:
            folder += f"{name}/"
            if name in DEPENDENCIES or folder in ignored:
                return folder
        return path

    turn.plugin_fields["changedFiles"] = sorted({well_formed(folded(path)) for path in paths})


async def _ignored_by_git(session: Session) -> set[str]:
    """A folder that holds nothing else has a / at its end. Without git there are none."""
    git = ["git", "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    with suppress(OSError, SandboxBroken, HarnessError):
        await session.log.flush()
        done = await session.scope.get(SANDBOX).run(git, timeout=GIT_SECONDS, keep=1 << 20)
        return set(os.fsdecode(done.stdout).split("\0"))
    return set()


def apply(scope: Scope, config: object) -> None:
    scope.add(TURN_OPTIONS, REPORT_CHANGES)
    scope.add(TURN, _report)


PLUGIN = Plugin(apply, needs=(HOME, SANDBOX))
