"""One prompt on the client's side: what the agent says and asks during it, and its result."""

import json
from collections.abc import Awaitable, Callable, Mapping
from inspect import isawaitable
from typing import Any, TypeVar

import anyio

from acp_server.client.errors import ProtocolBreach, TimedOut, TurnFailed
from acp_server.client.functions import Function
from acp_server.client.link import Json, Link, Pending
from acp_server.client.peer import error_of, our_fields, read
from acp_server.client.values import Event, OnPermission, PermissionRequest, Result
from acp_server.wire import jsonrpc

T = TypeVar("T")

_REFUSALS = (
    jsonrpc.INVALID_REQUEST,
    jsonrpc.METHOD_NOT_FOUND,
    jsonrpc.INVALID_PARAMS,
    jsonrpc.UNKNOWN_SESSION,
)


class Turn:
    def __init__(
        self,
        link: Link,
        session_id: str,
        on_permission: OnPermission | None,
        functions: Mapping[str, Function],
    ) -> None:
        self.request: Pending | None = None  # once the prompt is sent
        self.stopped = False
        self.callback_error: Exception | None = None
        self.events: list[Event] = []
        self._link, self._session_id = link, session_id
        self._on_permission, self._functions = on_permission, functions
        self._chunks: list[str] = []  # the last run of text with one id and no tool call within it
        self._message_id: object = None
        self._callbacks: set[anyio.CancelScope] = set()

    def stop(self) -> None:
        """End the callbacks that still run, and cancel the prompt if it is in flight."""
        self.stopped = True
        for scope in self._callbacks:
            scope.cancel()
        if self.request and not self.request.settled.is_set():
            self._link.send(method="session/cancel", params={"sessionId": self._session_id})

    async def answered(self) -> None:
        if self.request:
            await self.request.settled.wait()

    def take_update(self, update: Json) -> None:
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                if self._message_id != update.get("messageId"):
                    self._chunks, self._message_id = [], update.get("messageId")
                self._chunks.append(text)
            case {"sessionUpdate": "tool_call"}:
                self._message_id = object()

    async def allows(self, request: PermissionRequest) -> bool | None:
        """None if the turn stops first. What the callback raises, `prompt` raises."""

        async def ask() -> bool:
            answer = self._on_permission(request) if self._on_permission else False
            answer = await answer if isawaitable(answer) else answer
            if answer and answer is not True:  # "reject_once" must not pass for a yes
                raise TypeError(f"on_permission returned {answer!r}; return True or False")
            return bool(answer)

        try:
            return await self._unless_stopped(ask)
        except Exception as error:
            self.callback_error = error
            self.stop()
            return None

    async def call_function(self, name: str, arguments: Json) -> Json | None:
        """None if the turn stops first."""
        function = self._functions.get(name)
        return await self._unless_stopped(function.call, arguments) if function else None

    async def _unless_stopped(self, callback: Callable[..., Awaitable[T]], *given: Any) -> T | None:
        if self.stopped:
            return None
        with anyio.CancelScope() as scope:
            self._callbacks.add(scope)
            try:
                return await callback(*given)
            finally:
                self._callbacks.discard(scope)
        return None

    def outcome(self, response: Json, output: Any) -> Result[Any]:
        """Raises unless the turn has a stop reason. `output` is as it was given to `prompt`."""
        match response:
            case {"error": error}:
                failure, fields = error_of(error)
                if failure.code in _REFUSALS and "steps" not in fields:
                    raise failure
                failure.result = self.result(fields)
                kind = TimedOut if failure.kind == "timeout" else TurnFailed
                raise kind(str(failure), **vars(failure))
            case {"result": {"stopReason": str(stop), **answer}}:
                standard = {"stopReason": stop, "usage": answer.get("usage")}
                return _with_output(self.result(standard | our_fields(answer)), output)
        raise ProtocolBreach("the agent answered a prompt without a stopReason")

    def result(self, fields: Json) -> Result[Any]:
        """What was too long for the response comes from the updates and the log."""
        omitted, found = fields.get("omitted", ()), dict[str, object]()
        is_ours = "steps" in fields  # then the chunks may be those of an attempt that was undone
        if not is_ours or "finalMessage" in omitted:
            found["finalMessage"] = "".join(self._chunks)
        for event in self.events:
            if event.type == "workspace/changes" and "changedFiles" in omitted:
                found["changedFiles"] = event.data["files"]
        missing = [name for name in omitted if name not in found]
        ours = {"sessionId": self._session_id, "events": self.events, "omitted": missing}
        return read(fields | found | ours, Result, "result")


def _with_output(result: Result[Any], output: Any) -> Result[Any]:
    if not (result.ok and hasattr(output, "model_validate_json")):
        return result
    try:
        value = output.model_validate_json(json.dumps(result.output))
    except ValueError as error:  # from a validator that a schema cannot express
        problem = f"the output matches the schema, but {output.__name__} rejects it: {error}"
        raise TurnFailed(problem, kind="output_invalid", result=result) from error
    return result.model_copy(update={"output": value})
