"""`outputSchema`: the final message must hold JSON that matches, which comes back as `output`."""

import asyncio
import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, cast

from harness_core.api import (
    TURN,
    TURN_OPTIONS,
    Next,
    Plugin,
    Scope,
    StopReason,
    Turn,
    TurnOption,
    clip,
    parse_json,
)
from harness_core.plugins.turns.conditions import Judge, Unmet, require

MAX_SCHEMA_CHARACTERS = 100_000

_VALIDATORS = asyncio.Semaphore(8)  # processes at once
_FENCE = r"(?ms)^ *```+([^`\n]*)\n(.*?)^ *```"
_OPENING = r'\{|\[\s*(?:[\[\]{"\d-]|true|false|null)'
_TOKEN = r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]'


def _vet(schema: dict[str, Any]) -> None:
    if len(_compact(schema)) > MAX_SCHEMA_CHARACTERS:
        raise ValueError(f"it is over {MAX_SCHEMA_CHARACTERS} characters long; ask for less")
    from harness_core.plugins.turns.schemas import vet

    try:
        vet(schema)
    except ValueError as error:
        raise ValueError(clip(str(error), 500)) from None


OUTPUT_SCHEMA: TurnOption[dict[str, Any]] = TurnOption("outputSchema", dict[str, Any], _vet)


async def _begin(turn: Turn) -> Judge | None:
    if (schema := turn.option(OUTPUT_SCHEMA)) is None:
        return None
    request = (
        "Your final message must be one JSON value and nothing else, matching this JSON Schema:\n"
        + _compact(schema)
    )
    turn.tell("output-schema", request)

    async def judge() -> Unmet | None:
        # An empty reply commits no message, and an earlier one is not this answer.
        last = turn.session.log.state.surface[-1].message if turn.steps else None
        text = last.content if last and last.role == "assistant" else ""
        try:
            turn.plugin_fields["output"] = await _answer_in(text, schema)
        except ValueError as error:
            fix = "loosen the schema, explain it in the prompt, or use a stronger model"
            return Unmet(f"the final message {error}", request, fix)
        return None

    return judge


async def _only_on_success(turn: Turn, proceed: Next[Turn, StopReason]) -> StopReason:
    stop = None
    try:
        stop = await proceed(turn)
        return stop
    finally:
        if stop != "end_turn":
            turn.plugin_fields.pop("output", None)


async def _answer_in(text: str, schema: dict[str, Any]) -> Any:
    """The longest JSON in the text, if it matches and no other does. Never a guess."""
    longest, *others = sorted(_candidates(text), key=len, reverse=True) or [text]
    try:
        answer = parse_json(longest)
    except ValueError as error:
        raise ValueError(f"is not JSON ({error})") from None
    rivals = [value for other in others for value in _parsed(other) if value != answer]
    wrong, *of_rivals = await _mismatches(schema, [answer, *rivals])
    if wrong:
        reasons = "; ".join(clip(reason, 300) for reason in wrong)
        raise ValueError(f"does not match the schema: {reasons}")
    if not all(of_rivals):
        raise ValueError("holds several values that match the schema")
    return answer


def _candidates(text: str) -> list[str]:
    if _parsed(text):
        return [text]
    fenced = [
        body
        for label, body in re.findall(_FENCE, text)
        if label.strip().lower() == "json" or (not label.strip() and _parsed(body))
    ]
    return fenced or list(_bracketed(text))


def _bracketed(text: str) -> Iterator[str]:
    """The outermost objects and arrays, so that a part of a broken one is not taken for it."""
    openings, tokens, end = re.compile(_OPENING), re.compile(_TOKEN), 0
    while opening := openings.search(text, end):
        depth, end = 0, len(text)
        for token in tokens.finditer(text, opening.start()):
            depth += (token[0] in "[{") - (token[0] in "]}")
            if depth == 0:
                end = token.end()
                break
        yield text[opening.start() : end]


def _parsed(text: str) -> list[Any]:
    try:
        return [parse_json(text)]
    except ValueError:
        return []


async def _mismatches(schema: dict[str, Any], values: list[Any]) -> list[list[str]]:
    from harness_core.plugins.turns import schemas

    if not re.search(r'"(pattern|patternProperties|uniqueItems|\$\w*[Rr]ef)":', _compact(schema)):
        return await asyncio.to_thread(schemas.mismatches, schema, values)
    # These keywords can take any time at all, and only a process can be stopped in a regex.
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
    scope.add(TURN, _only_on_success)
    require(scope, "output-schema", "output_invalid", _begin)


PLUGIN = Plugin(apply)
