"""Vets a turn's schema, tells the model of it, and judges the answer by it."""

from typing import Any

from harness_core.api import HarnessError, Key, Scope, Turn
from harness_core.plugins.turns.conditions import Trial, Unmet
from harness_core.plugins.turns.output_schema import compact
from harness_core.plugins.turns.output_schema.answers import answer_in
from harness_core.plugins.turns.output_schema.workers import Workers
from sandbox import in_thread

_WORKERS: Key[Workers] = Key("schema-workers")


async def begin(root: Scope, turn: Turn, schema: dict[str, Any]) -> Trial:
    if root.find(_WORKERS) is None:
        root.provide(_WORKERS, workers := Workers())
        root.effects.push_async_callback(workers.aclose)
    if problems := await root.get(_WORKERS).problems(schema):
        raise HarnessError("invalid", f"bad outputSchema: {problems[0]}")
    request = (
        "For this prompt, your final message must be one JSON value and nothing else, "
        f"matching this JSON Schema:\n{compact(schema)}"
    )
    turn.tell("output-schema", request)

    async def judge() -> Unmet | None:
        try:
            turn.success_fields["output"] = await _valid_answer(turn, schema)
        except ValueError as error:
            fix = "loosen the schema, explain it in the prompt, or use a stronger model"
            return Unmet(f"the final message {error}", request, fix)
        return None

    return Trial("output-schema", "output_invalid", judge)


async def _valid_answer(turn: Turn, schema: dict[str, Any]) -> Any:
    # An empty reply commits no message, and an earlier one is not this answer.
    last = turn.session.log.state.surface[-1].message if turn.steps else None
    answer = await in_thread(answer_in, last.content if last and last.role == "assistant" else "")
    if answer == schema and "properties" in schema:  # it may well match itself
        raise ValueError("repeats the schema, and is no value of it")
    if problems := await turn.scope.get(_WORKERS).problems(schema, answer):
        raise ValueError(f"does not match the schema: {'; '.join(problems)}")
    return answer
