"""`setup`: the parent's command, run before the model, in the sandbox but with the network."""

from harness_core.api import SANDBOX, TURN, TURN_OPTIONS, Next, Plugin, Scope, StopReason, Turn
from harness_core.plugins.turns.options import SETUP


async def _set_up(turn: Turn, proceed: Next[Turn, StopReason]) -> StopReason:
    if command := turn.option(SETUP):
        from harness_core.plugins.turns.commands import run_setup

        await run_setup(turn, command)
    return await proceed(turn)


def apply(scope: Scope, config: object) -> None:
    scope.add(TURN_OPTIONS, SETUP)
    scope.add(TURN, _set_up)


PLUGIN = Plugin(apply, needs=(SANDBOX,))
