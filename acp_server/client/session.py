"""One session of an agent: its prompts, one after another, and their events."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from functools import partial
from inspect import isawaitable
from typing import Any, Self, Unpack, overload

import anyio
from pydantic.alias_generators import to_camel

from acp_server.client.errors import ClientError, RequestRefused, TimedOut
from acp_server.client.functions import Function
from acp_server.client.link import Json, Pending
from acp_server.client.log import Log
from acp_server.client.peer import Peer, our_fields, read
from acp_server.client.turn import Turn
from acp_server.client.values import Event, M, OnEvent, OnPermission, PromptOptions, Result

GRACE_SECONDS = 3  # for an agent to end a turn that is overdue or cancelled


class Session:
    """Use `Agent.new_session`. `log` and `sandbox` are None for other agents."""

    def __init__(
        self,
        peer: Peer,
        id: str,
        opened: Json,
        on_permission: OnPermission | None,
        functions: Mapping[str, Function],
    ) -> None:
        fields = our_fields(opened)
        self.id = id
        self.log: str | None = fields.get("log")
        self.sandbox: Json | None = fields.get("sandbox")
        self.config_options = read(opened.get("configOptions") or [], list[Json], "configOptions")
        self.on_closed: Callable[[], object] = lambda: None
        self.reader = (
            Log(peer.link, id, self.log, fields.get("pastEvents", 0)) if self.log else None
        )
        self.turn: Turn | None = None  # the last that was sent, which the agent's frames are about
        self._newest: Turn | None = None  # it may be waiting for a cancelled one to end
        self._new_turn = partial(Turn, peer.link, id, on_permission, functions)
        self._peer = peer
        self._in_order = anyio.Lock(fast_acquire=True)
        self._closing = False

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

    async def prompt(self, text: str, *, output: Any = None, **options: Any) -> Result[Any]:
        """`output` is a pydantic model or a JSON Schema. Cancelling this call cancels the turn."""
        if self._newest and not self._newest.stopped:
            problem = "this session is busy with a prompt; wait for it, or open another session"
            raise RequestRefused(problem, kind="busy", retryable=True)
        self._newest = turn = self._new_turn()
        try:
            async with self._in_order:
                response = await self._exchange(turn, text, _schema_of(output), **options)
                return turn.outcome(response, output)
        finally:
            turn.stop()

    def cancel(self) -> None:
        """The prompt in flight, if any, returns with the stop reason `cancelled`."""
        if self._newest:
            self._newest.stop()

    async def steer(self, text: str) -> bool:
        """Give the running turn a message for its next step. False if none is running."""
        params = self._prompt_params(text)
        params["_meta"] = {"steering": {"idleBehavior": "promptRequired"}}
        return (await self._peer.call("_session/steering", params)).get("outcome") == "injected"

    async def configure(
        self, *, model: str | None = None, reasoning_effort: str | None = None
    ) -> None:
        """Choose for the turns to come. It is refused while one is running."""
        for category, value in {"model": model, "thought_level": reasoning_effort}.items():
            if value is None:
                continue
            ids = [each["id"] for each in self.config_options if each.get("category") == category]
            if not ids:
                problem = f"this agent has no config option for the {category}"
                raise RequestRefused(problem, kind="invalid")
            params = {"sessionId": self.id, "configId": ids[0], "value": value}
            answer = await self._peer.call("session/set_config_option", params)
            self.config_options = read(answer.get("configOptions"), list[Json], "configOptions")

    def follow(self) -> AsyncIterator[Event]:
        """Every event of the log, old and new, until the session is closed."""
        return self._log().follow()

    async def aclose(self) -> None:
        """End its commands and free its resources. Leaving `connect` does so for all sessions."""
        if self._closing:
            return
        self._closing = True
        self.cancel()
        try:
            if self._peer.can("close"):
                await self._peer.call("session/close", {"sessionId": self.id})
        finally:
            self.on_closed()
            if self.reader:
                self.reader.close()

    async def _exchange(
        self,
        turn: Turn,
        text: str,
        schema: Json | None,
        /,
        on_event: OnEvent | None = None,
        timeout: float | None = None,
        **options: object,
    ) -> Json:
        """Send the prompt, and return its response."""
        fields = {to_camel(name): value for name, value in options.items()}
        if fields.get("outputSchema") is not None:
            raise RequestRefused("give the schema as output=", kind="invalid")
        fields["outputSchema"], deadline = schema, timeout
        if timeout is not None and "timeoutSeconds" in self._peer.offers("session/prompt"):
            fields["timeoutSeconds"], deadline = timeout, timeout + GRACE_SECONDS
        if on_event:
            self._log().watch()
        try:
            with anyio.move_on_after(deadline):
                if self.turn:  # its caller may have given up on it
                    await self.turn.answered()
                turn.request = self._peer.start("session/prompt", self._prompt_params(text), fields)
                self.turn = turn
                if turn.stopped:  # while it waited, so the agent has not heard
                    turn.stop()
                if on_event:
                    await self._relay_events(turn, on_event, turn.request)
                await turn.answered()
            in_time = turn.request and turn.request.settled.is_set()
        finally:
            turn.stop()
            with anyio.move_on_after(GRACE_SECONDS, shield=True):
                await turn.answered()
        await self._take_events(turn, on_event)
        if turn.callback_error:
            raise turn.callback_error
        if not (turn.request and in_time):
            problem = f"the turn was cancelled at its timeout of {timeout:g} s; allow more time"
            raise TimedOut(problem, kind="timeout", result=turn.result({}))
        return await turn.request.response()

    async def _relay_events(self, turn: Turn, on_event: OnEvent, pending: Pending) -> None:
        log = self._log()
        pending.on_settled = log.wake
        while not pending.settled.is_set():
            changed = log.changed
            await self._take_events(turn, on_event)
            await changed.wait()

    async def _take_events(self, turn: Turn, on_event: OnEvent | None) -> None:
        news = await self.reader.unread() if self.reader else []
        turn.events += news
        for event in news:
            if on_event and isawaitable(outcome := on_event(event)):
                await outcome

    def _prompt_params(self, text: str) -> Json:
        return {"sessionId": self.id, "prompt": [{"type": "text", "text": text}]}

    def _log(self) -> Log:
        if self.reader is None:
            raise RequestRefused("this agent names no log; only acp-harness keeps one")
        return self.reader


def _schema_of(output: Any) -> Json | None:
    if output is None or isinstance(output, dict):
        return output
    if isinstance(output, type) and hasattr(output, "model_json_schema"):
        return dict(output.model_json_schema())
    problem = "output is neither a pydantic model class nor a JSON Schema"
    raise RequestRefused(f"{problem}; for a list, use pydantic.RootModel", kind="invalid")
