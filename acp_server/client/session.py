"""One session of an agent: its prompts, the permissions that they need, and its log."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator
from contextlib import suppress
from inspect import isawaitable
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

import anyio
from anyio import to_thread
from msgspec.structs import replace

from acp_server.client.errors import (
    ClientError,
    ProtocolBreach,
    RequestRefused,
    TimedOut,
    TurnFailed,
)
from acp_server.client.link import Pending
from acp_server.client.values import (
    Json,
    M,
    OnPermission,
    OutputModel,
    PermissionRequest,
    PromptOptions,
    Result,
    error_of,
    our_fields,
    read,
)
from acp_server.wire.jsonrpc import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    UNKNOWN_SESSION,
)
from harness_core.errors import HarnessError
from harness_core.log.events import Event
from harness_core.store.catalog import open_log
from harness_core.store.stored import POLL_SECONDS, Cursor

if TYPE_CHECKING:
    from acp_server.client.agent import Agent

GRACE_SECONDS = 3  # for an agent to end a turn that is overdue or cancelled

_WIRE_NAMES = {
    "report_changes": "reportChanges",
    "max_steps": "maxSteps",
    "max_tokens": "maxTokens",
}
_REFUSALS = (INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS, UNKNOWN_SESSION)


class Session:
    """Use `Agent.new_session`. `log` and `sandbox` are None for other agents."""

    def __init__(self, agent: Agent, id: str, fields: Json, on_permission: OnPermission | None):
        self.id = id
        self.log: str | None = fields.get("log")
        self.sandbox: Json | None = fields.get("sandbox")
        self._agent = agent
        self._on_permission = on_permission
        self._prompt: Pending | None = None
        self._message: list[str] = []
        self._message_id: object = None
        self._cancelled = False
        self._asking: set[anyio.CancelScope] = set()
        self._callback_error: Exception | None = None
        self._cursor: Cursor | None = None
        self._closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        with anyio.move_on_after(GRACE_SECONDS, shield=True), suppress(ClientError):
            await self.aclose()

    @overload
    async def prompt(
        self, text: str, *, output: type[M], **options: Unpack[PromptOptions]
    ) -> Result[M]: ...

    @overload
    async def prompt(
        self, text: str, *, output: Json | None = None, **options: Unpack[PromptOptions]
    ) -> Result[Any]: ...

    async def prompt(
        self,
        text: str,
        *,
        output: type[OutputModel] | Json | None = None,
        **options: Unpack[PromptOptions],
    ) -> Result[Any]:
        """`output` is a pydantic model or a JSON Schema. Cancelling this call cancels the turn."""
        if self._prompt and not self._prompt.settled.is_set():
            problem = "this session is busy with a prompt; wait for it, or open another session"
            raise RequestRefused(problem, kind="busy", retryable=True)
        deadline = timeout = options.pop("timeout", None)
        fields: Json = {_WIRE_NAMES.get(name, name): value for name, value in options.items()}
        fields["outputSchema"] = _schema_of(output)
        if timeout is not None and "timeoutSeconds" in self._agent.offers("session/prompt"):
            fields["timeoutSeconds"], deadline = timeout, timeout + GRACE_SECONDS
        params = {"sessionId": self.id, "prompt": [{"type": "text", "text": text}]}
        self._message, self._cancelled, self._callback_error = [], False, None
        self._prompt = pending = self._agent.start("session/prompt", params, fields)
        try:
            with anyio.move_on_after(deadline) as waiting:
                response = await pending.response()
        finally:
            self._stop_asking()
            if not pending.settled.is_set():
                self.cancel()
                with anyio.move_on_after(GRACE_SECONDS, shield=True):
                    await pending.settled.wait()
        if self._callback_error:
            raise self._callback_error
        if waiting.cancelled_caught:
            problem = f"the turn was cancelled at its timeout of {timeout:g} s; allow more time"
            raise TimedOut(problem, kind="timeout", result=await self._result({}))
        return await self._outcome(response, output)

    def cancel(self) -> None:
        """The prompt in flight, if any, returns with the stop reason `cancelled`."""
        self._cancelled = True
        self._agent.link.send(method="session/cancel", params={"sessionId": self.id})
        self._stop_asking()

    async def aclose(self) -> None:
        """End its commands and free its resources. Leaving `connect` does so for all sessions."""
        if self._agent.sessions.pop(self.id, None):
            self.cancel()
            try:
                if self._agent.closes_sessions:
                    await self._agent.call("session/close", {"sessionId": self.id})
            finally:
                self._closed = True

    async def follow(self) -> AsyncIterator[Event]:
        """Every event of the log, old and new, until the session is closed."""
        if self.log is None:
            raise RequestRefused("this agent names no log; only acp-harness keeps one")
        log = open_log(self.log, self.id)
        while not await to_thread.run_sync(log.is_live):  # it is created at the first prompt
            if self._closed or self._agent.link.failure:
                if self._prompt is None:
                    return
                break
            await anyio.sleep(POLL_SECONDS)
        batches = log.follow()
        try:
            while (events := await to_thread.run_sync(lambda: next(batches, None))) is not None:
                for event in events:
                    yield event
                await anyio.sleep(POLL_SECONDS)
        except HarnessError as error:
            raise ClientError(str(error), kind=error.kind) from None

    def take_update(self, update: Json) -> None:
        """The final message is the last run of text with one id and no tool call within it."""
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                if self._message_id != update.get("messageId"):
                    self._message, self._message_id = [], update.get("messageId")
                self._message.append(text)
            case {"sessionUpdate": "tool_call"}:
                self._message_id = object()

    async def allows(self, request: PermissionRequest) -> bool | None:
        """None if the turn was cancelled first. What the callback raises, `prompt` raises."""
        if self._cancelled:
            return None
        with anyio.CancelScope() as scope:
            self._asking.add(scope)
            try:
                answer = self._on_permission(request) if self._on_permission else False
                answer = await answer if isawaitable(answer) else answer
                if answer and answer is not True:  # "reject_once" must not pass for a yes
                    raise TypeError(f"on_permission returned {answer!r}; return True or False")
                return bool(answer)
            except Exception as error:
                self._callback_error = error
                self.cancel()
            finally:
                self._asking.discard(scope)
        return None

    def _stop_asking(self) -> None:
        for scope in self._asking:
            scope.cancel()

    async def _outcome(self, response: Json, output: object) -> Result[Any]:
        if "error" in response:
            failure, fields = error_of(response)
            if failure.code in _REFUSALS and "steps" not in fields:
                raise failure
            failure.result = await self._result(fields)
            kind = TimedOut if failure.kind == "timeout" else TurnFailed
            raise kind(str(failure), **vars(failure))
        match response.get("result"):
            case {"stopReason": str(stop)} as answer:
                result = await self._result(our_fields(answer) | {"stopReason": stop})
            case _:
                raise ProtocolBreach("the agent answered a prompt without a stopReason")
        if not (result.ok and isinstance(output, type)):
            return result
        model: type[OutputModel] = output
        try:
            return replace(result, output=model.model_validate_json(json.dumps(result.output)))
        except ValueError as error:  # from a validator that a schema cannot express
            problem = f"the output matches the schema, but {model.__name__} rejects it: {error}"
            raise TurnFailed(problem, kind="output_invalid", result=result) from error

    async def _result(self, fields: Json) -> Result[Any]:
        result: Result[Any] = read(fields, Result, "result")
        message = "".join(self._message)  # whole, even if too long for the response
        events = await to_thread.run_sync(self._new_events) if self.log else []
        return replace(result, session_id=self.id, final_message=message, events=events)

    def _new_events(self) -> list[Event]:
        try:
            news = open_log(str(self.log), self.id).read_after(self._cursor)
        except HarnessError:  # on another machine, or never stored: the result still counts
            return []
        self._cursor = news.cursor
        return news.events


def _schema_of(output: Any) -> Json | None:
    if output is None or isinstance(output, dict):
        return output
    if isinstance(output, type) and hasattr(output, "model_json_schema"):
        return dict(output.model_json_schema())
    problem = "output is neither a pydantic model class nor a JSON Schema"
    raise RequestRefused(f"{problem}; for a list, use pydantic.RootModel", kind="invalid")
