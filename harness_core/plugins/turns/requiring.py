"""Attaches a condition to the turns whose prompt sets it. `conditions` judges them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from harness_core.api import TURN, TURN_STOPPING, Key, Next, Scope, StopReason, Turn

if TYPE_CHECKING:
    from harness_core.plugins.turns.conditions import Trial


def require(scope: Scope, begin: Callable[[Turn], Awaitable[Trial | None]]) -> None:
    """`begin` runs as a turn starts, and returns its trial if the prompt set this condition.

    It is judged after all that was added later, Stop hooks included, has agreed to stop.
    """
    trial_key: Key[Trial] = Key("trial")

    async def around_turn(turn: Turn, proceed: Next[Turn, StopReason]) -> StopReason:
        if (trial := await begin(turn)) is None:
            return await proceed(turn)
        turn.scope.provide(trial_key, trial)
        return await trial.around_turn(turn, proceed)

    async def on_stopping(turn: Turn, proceed: Next[Turn, StopReason | None]) -> StopReason | None:
        trial = turn.scope.find(trial_key)
        return await (trial.on_stopping(turn, proceed) if trial else proceed(turn))

    scope.add(TURN, around_turn)
    scope.add(TURN_STOPPING, on_stopping)
