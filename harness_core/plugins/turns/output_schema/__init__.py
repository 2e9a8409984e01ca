"""`outputSchema`: the final message must hold JSON that matches, which comes back as `output`."""

import asyncio
import json
import sys
from contextlib import suppress
from typing import Any, cast

from harness_core.api import TURN_OPTIONS, Plugin, Scope, Turn, TurnOption, clip, parse_json
from harness_core.plugins.turns.conditions import Judge, Unmet, require

MAX_SCHEMA_CHARACTERS = 100_000

_VALIDATORS = asyncio.Semaphore(8)  # processes at once


def _vet(schema: dict[str, Any]) -> None:
    if len(text := _compact(schema)) > MAX_SCHEMA_CHARACTERS:
        raise ValueError(f"it is over {MAX_SCHEMA_CHARACTERS} characters long; ask for less")
    from harness_core.plugins.turns.output_schema.schemas import survey

    try:
        survey(text)
    except ValueError as error:
        raise ValueError(clip(str(error), 500)) from None


OUTPUT_SCHEMA: TurnOption[dict[str, Any]] = TurnOption("outputSchema", dict[str, Any], _vet)


def _begin(turn: Turn) -> Judge | None:
    if (schema := turn.option(OUTPUT_SCHEMA)) is None:
        return None
    request = (
        "For this prompt, your final message must be one JSON value and nothing else, "
        f"matching this JSON Schema:\n{_compact(schema)}"
    )
    turn.tell("output-schema", request)

    async def judge() -> Unmet | None:
        # An empty reply commits no message, and an earlier one is not this answer.
        last = turn.session.log.state.surface[-1].message if turn.steps else None
        text = last.content if last and last.role == "assistant" else ""
        try:
            turn.success_fields["output"] = await _answer_in(text, schema)
        except ValueError as error:
            fix = "loosen the schema, explain it in the prompt, or use a stronger model"
            return Unmet(f"the final message {error}", request, fix)
        return None

    return judge


async def _answer_in(text: str, schema: dict[str, Any]) -> Any:
    """The likeliest JSON in the text, if it matches and no other does. Never a guess."""
    from harness_core.plugins.turns.output_schema import answers, schemas

    keys, quick = schemas.survey(_compact(schema))
    *others, likeliest = answers.offered(text, keys) or [text]
    try:
        answer = parse_json(likeliest)
    except ValueError as error:
        raise ValueError(f"is not JSON ({error})") from None
    if keys and answer == schema:  # it may well match itself
        raise ValueError("repeats the schema, and is no value of it")
    values = [value for other in others for value in answers.parsed(other)]
    values = [answer, *(value for value in values if value not in (answer, schema))]
    if quick:
        wrong, *of_rivals = await asyncio.to_thread(schemas.mismatches, schema, values)
    else:
        wrong, *of_rivals = await _mismatches_in_a_process(schema, values)
    if wrong:
        reasons = "; ".join(clip(reason, 300) for reason in wrong)
        raise ValueError(f"does not match the schema: {reasons}")
    if not all(of_rivals):
        raise ValueError("holds several values that match the schema")
    return answer


async def _mismatches_in_a_process(schema: dict[str, Any], values: list[Any]) -> list[list[str]]:
    """Some schemas can take any time at all, and only a process can be stopped in a regex."""
    from harness_core.plugins.turns.output_schema import schemas

    pipe = asyncio.subprocess.PIPE
    async with _VALIDATORS:
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-P", schemas.__file__, stdin=pipe, stdout=pipe, start_new_session=True
        )
        try:
            output, _ = await process.communicate(json.dumps([schema, values]).encode())
        finally:
            with suppress(ProcessLookupError):
                process.kill()
    if process.returncode:
        raise ValueError(f"could not be validated within {schemas.MAX_SECONDS} s")
    return cast("list[list[str]]", json.loads(output))


def _compact(schema: dict[str, Any]) -> str:
    return json.dumps(schema, ensure_ascii=False, separators=(",", ":"))


def apply(scope: Scope, config: object) -> None:
    scope.add(TURN_OPTIONS, OUTPUT_SCHEMA)
    require(scope, "output-schema", "output_invalid", _begin)


PLUGIN = Plugin(apply)
