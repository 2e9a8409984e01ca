"""`outputSchema`: the final message must be JSON that matches, which comes back as `output`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from harness_core.api import TURN_OPTIONS, Plugin, Scope, Turn, TurnOption
from harness_core.plugins.turns.requiring import require

if TYPE_CHECKING:
    from harness_core.plugins.turns.conditions import Trial

MAX_SCHEMA_CHARACTERS = 100_000


def _within_limit(schema: dict[str, Any]) -> None:
    if len(compact(schema)) > MAX_SCHEMA_CHARACTERS:
        raise ValueError(f"it is over {MAX_SCHEMA_CHARACTERS} characters long; ask for less")


OUTPUT_SCHEMA: TurnOption[dict[str, Any]] = TurnOption(
    "outputSchema", dict[str, Any], _within_limit
)


def compact(schema: dict[str, Any]) -> str:
    return json.dumps(schema, ensure_ascii=False, separators=(",", ":"))


def apply(scope: Scope, config: object) -> None:
    async def begin(turn: Turn) -> Trial | None:
        if (schema := turn.option(OUTPUT_SCHEMA)) is None:
            return None
        from harness_core.plugins.turns.output_schema import judging

        return await judging.begin(scope, turn, schema)

    scope.add(TURN_OPTIONS, OUTPUT_SCHEMA)
    require(scope, begin)


PLUGIN = Plugin(apply)
