"""`reportChanges`: the files that a turn added, changed or removed, by whatever means."""

import asyncio

from harness_core.api import (
    HOME,
    TURN,
    TURN_OPTIONS,
    Next,
    Plugin,
    Scope,
    StopReason,
    Turn,
    TurnOption,
    well_formed,
)

REPORT_CHANGES: TurnOption[bool] = TurnOption("reportChanges", bool)


async def _report(turn: Turn, proceed: Next[Turn, StopReason]) -> StopReason:
    if not turn.option(REPORT_CHANGES):
        return await proceed(turn)
    from harness_core.plugins.turns.snapshot import Snapshot, source_of

    turn.plugin_fields["changedFiles"] = []
    before = await Snapshot(turn.session).take()
    try:
        return await proceed(turn)
    finally:
        comparing = asyncio.create_task(before.changes())
        try:
            await asyncio.shield(comparing)
        finally:  # a turn is interrupted once at most, so this wait is safe
            changed = [well_formed(path) for path in await comparing if not source_of(path)]
            turn.plugin_fields["changedFiles"] = changed


def apply(scope: Scope, config: object) -> None:
    scope.add(TURN_OPTIONS, REPORT_CHANGES)
    scope.add(TURN, _report)


PLUGIN = Plugin(apply, needs=(HOME,))
