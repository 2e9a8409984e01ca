"""`reportChanges`, `reportDiff`, `revertOnFailure` and `attempts`: the turn as a transaction."""

from harness_core.api import (
    HOME,
    SANDBOX,
    TURN,
    TURN_OPTIONS,
    Next,
    Plugin,
    Scope,
    StopReason,
    Turn,
)
from harness_core.plugins.turns import options


async def _transact(turn: Turn, proceed: Next[Turn, StopReason]) -> StopReason:
    if any(map(turn.option, options.OF_CHANGES)) or options.revert_was_cut_short(turn):
        from harness_core.plugins.turns.workspace.transaction import transaction_of

        await transaction_of(turn)
    return await proceed(turn)


def apply(scope: Scope, config: object) -> None:
    for option in options.OF_CHANGES:
        scope.add(TURN_OPTIONS, option)
    scope.add(TURN, _transact)


PLUGIN = Plugin(apply, needs=(HOME, SANDBOX))
