"""`check` and `protect`: a turn ends well only if the parent's own test passes, unchanged."""

from __future__ import annotations

from typing import TYPE_CHECKING

from harness_core.api import HOME, SANDBOX, TURN_OPTIONS, Plugin, Scope, Turn
from harness_core.plugins.turns.options import ALLOW_ADDING, CHECK, PROTECT
from harness_core.plugins.turns.requiring import require

if TYPE_CHECKING:
    from harness_core.plugins.turns.conditions import Trial


async def _begin(turn: Turn) -> Trial | None:
    if not (turn.option(CHECK) or turn.option(PROTECT)):
        return None
    from harness_core.plugins.turns import checking

    return await checking.begin(turn)


def apply(scope: Scope, config: object) -> None:
    for option in (CHECK, PROTECT, ALLOW_ADDING):
        scope.add(TURN_OPTIONS, option)
    require(scope, _begin)


PLUGIN = Plugin(apply, needs=(HOME, SANDBOX))
