"""One way for every call: validate, pre-execute, guards, approval, log, execute, post-execute."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from harness_core.agent.seams import APPROVAL, EXECUTE_TOOL, GUARDS, POST_TOOL, PRE_TOOL
from harness_core.agent.tool import Call, Decision, Outcome, Result, Tool, ToolError
from harness_core.diagnostics import logger
from harness_core.errors import HarnessError
from harness_core.log.events import Denial, ToolResult, ToolStart
from harness_core.log.messages import Message, ToolCall
from harness_core.text import clip, parse_json, storable, well_formed
from sandbox import SandboxBroken, SandboxUnavailable

if TYPE_CHECKING:
    from harness_core.agent.turn import Turn

MAX_OVERLAP = 10
MAX_RESULT_CHARACTERS = 128_000


class Refused(msgspec.Struct, frozen=True):
    """A call that will not run, and what the model is told in its place."""

    result: Result


async def run_tools(turn: Turn, requested: Sequence[ToolCall]) -> None:
    """Only tool bodies overlap: decisions and results keep the model's order."""
    for batch in _batches(turn, [_with_our_name(turn, each) for each in requested]):
        turn.stop_if_interrupted()
        admitted = [await _admit(turn, each) for each in batch]
        for each, call in zip(batch, admitted, strict=True):
            arguments = call.raw if isinstance(call, Call) and call.rewritten else None
            turn.session.log.append(ToolStart(each.id, each.name, arguments))
        await turn.session.log.flush()
        if len(batch) == 1:
            await _finish(turn, batch[0], admitted[0], await _execute(admitted[0]))
        else:
            await _overlap(turn, batch, admitted)


def _with_our_name(turn: Turn, requested: ToolCall) -> ToolCall:
    if requested.name in turn.session.tools:
        return requested
    from harness_core.synonyms import tool_name

    return msgspec.structs.replace(requested, name=tool_name(requested.name, turn.session.tools))


def _batches(turn: Turn, requested: Sequence[ToolCall]) -> Iterator[list[ToolCall]]:
    tools = turn.session.tools
    for overlaps, group in groupby(requested, lambda c: c.name in tools and tools[c.name].overlaps):
        calls, size = list(group), MAX_OVERLAP if overlaps else 1
        yield from (calls[start : start + size] for start in range(0, len(calls), size))


async def _overlap(turn: Turn, batch: list[ToolCall], admitted: list[Call[Any] | Refused]) -> None:
    bodies = [asyncio.create_task(_execute(call)) for call in admitted]
    try:
        for requested, call, body in zip(batch, admitted, bodies, strict=True):
            await _finish(turn, requested, call, await asyncio.shield(body))
    finally:
        for body in bodies:
            body.cancel()
        await asyncio.gather(*bodies, return_exceptions=True)


async def _admit(turn: Turn, requested: ToolCall) -> Call[Any] | Refused:
    scope = turn.scope
    try:
        tool = _tool_named(turn, requested.name)
        call = _validated(turn, requested.id, tool, _raw_arguments(requested))
        decision = await scope.run(PRE_TOOL, call, _allow)
        if decision.verdict == "deny":
            return _denied(call, "hook", decision.reason)
        if decision.arguments is not None:
            call = _validated(turn, requested.id, tool, storable(decision.arguments))
            call = msgspec.structs.replace(call, rewritten=True)
        for guard in scope.all(GUARDS):
            if reason := guard(call):
                return _denied(call, "guard", reason)
        reasons = [tool.asks(call)]
        if decision.verdict == "ask":
            reasons.append(decision.reason or "a hook asks for confirmation")
        if not any(reasons):
            return call
        answer = await scope.get(APPROVAL)(call, "; ".join(filter(None, reasons)))
        if not answer.granted:
            return _denied(call, "parent", answer.reason)
        return msgspec.structs.replace(call, approved=True)
    except ToolError as error:
        return Refused(_failed(error))


def _tool_named(turn: Turn, name: str) -> Tool[Any]:
    tools = turn.session.tools
    if name not in tools:
        fix = f"the tools are: {', '.join(tools)}" if tools else "answer without tools"
        raise ToolError("UNKNOWN_TOOL", f"there is no tool {clip(name, 100)!r}", fix)
    return tools[name]


def _raw_arguments(requested: ToolCall) -> dict[str, Any]:
    fix = "send the call again with one JSON object as its arguments"
    try:
        raw = parse_json(requested.arguments.strip() or "{}")
    except ValueError as error:
        raise ToolError("BAD_ARGUMENTS", f"the arguments are not JSON ({error})", fix) from None
    if not isinstance(raw, dict):
        raise ToolError("BAD_ARGUMENTS", "the arguments are not an object", fix)
    return raw


def _validated(turn: Turn, call_id: str, tool: Tool[Any], raw: dict[str, Any]) -> Call[Any]:
    try:
        with suppress(ValueError):
            return Call(call_id, tool, tool.parse(raw), raw, turn)
        from harness_core import synonyms

        raw = synonyms.arguments(raw, tool.schema.parameters.get("properties", {}))
        return Call(call_id, tool, tool.parse(raw), raw, turn)
    except ValueError as error:
        listed = tool.schema_for(turn.session).parameters.get("properties", ())
        fix = f"{tool.name} takes: {', '.join(listed)}"
        raise ToolError("BAD_ARGUMENTS", f"bad arguments: {error}", fix) from None


def _denied(call: Call[Any], by: Literal["hook", "guard", "parent"], reason: str) -> Refused:
    call.turn.deny(Denial(by, clip(reason, 2_000), call.tool.name, call.id))
    text = f"This call was refused and did not run: {reason}. Find another way, or say so."
    return Refused(Result(text, is_error=True, code="DENIED"))


async def _execute(call: Call[Any] | Refused) -> Result:
    if isinstance(call, Refused):
        return call.result
    call.turn.note_effects()
    try:
        return await call.turn.scope.run(EXECUTE_TOOL, call, _run_body)
    except ToolError as error:
        return _failed(error)
    except (HarnessError, SandboxBroken, SandboxUnavailable):
        raise
    except (Exception, SystemExit) as error:  # a tool may wrap a library that exits
        logger().exception("a tool failed", tool=call.tool.name)
        problem = f"{call.tool.name} failed with {type(error).__name__}: {error}"
        return _failed(ToolError("TOOL_FAILED", problem, "try another way"))


async def _finish(turn: Turn, asked: ToolCall, call: Call[Any] | Refused, result: Result) -> None:
    try:
        if isinstance(call, Call):
            result = await turn.scope.run(POST_TOOL, Outcome(call, result), _keep)
    finally:  # the call has run, so its result is logged even if the turn ends here
        text = well_formed(clip(result.text, MAX_RESULT_CHARACTERS))
        shown = text if text.strip() else "(no output)"
        message = Message(
            "tool",
            shown,
            call_id=asked.id,
            is_error=result.is_error,
            images=result.images,
            kept_as=result.kept_as,
        )
        details = result.details and storable(result.details)
        turn.session.log.append(ToolResult(message, result.code, details))


def _failed(error: ToolError) -> Result:
    return Result(f"Error: {error}", is_error=True, code=error.code)


async def _allow(call: Call[Any]) -> Decision:
    return Decision()


async def _run_body(call: Call[Any]) -> Result:
    result = await call.tool.run(call)
    return Result(result) if isinstance(result, str) else result


async def _keep(outcome: Outcome) -> Result:
    return outcome.result
