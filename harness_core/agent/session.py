"""A session: a child scope, a log, and at most one turn in flight."""

from __future__ import annotations

import os
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import msgspec

from harness_core.agent import seams
from harness_core.agent.model import ModelFacts
from harness_core.agent.tool import Answer, Call, Tool
from harness_core.agent.turn import Turn
from harness_core.diagnostics import debug, logger
from harness_core.errors import HarnessError, suggest
from harness_core.kernel import Key, Scope
from harness_core.log.events import (
    FORMAT_VERSION,
    AssistantMessage,
    Event,
    Failure,
    Header,
    Lineage,
    RequestHeader,
    TurnEnd,
)
from harness_core.log.session_log import SessionLog, Writer, now
from harness_core.text import well_formed
from harness_core.validation import validate
from sandbox import Mode

# A caller lends the tools that it started for itself, such as an MCP server's.
_CALLERS_TOOLS: Key[dict[str, Tool[Any]]] = Key("tools-in-use", inherited=True)


class Past(msgspec.Struct, frozen=True):
    """An earlier log to begin from: resumed if its writer is given, else forked."""

    header: Header
    events: Sequence[Event]
    writer: Writer | None = None


class SessionSpec(msgspec.Struct, frozen=True):
    """What the opener asks for. `sandbox` and `tools` can only narrow the profile's."""

    cwd: str
    model: str | None = None
    instructions: str | None = None
    sandbox: Mode | None = None
    tools: Sequence[str] | None = None
    mcp_servers: Sequence[dict[str, Any]] = ()
    openers_tools: Sequence[Tool[Any]] = ()  # on top of those that `tools` allows
    ask_parent: Callable[[Call[Any], str], Awaitable[Answer]] | None = None  # a call, its title
    caller: Turn | None = None  # the turn whose subagent this is
    wording: RequestHeader | None = None  # its prompt and schemas serve if the tools are the same
    past: Past | None = None
    from_log: bool = False  # a tool that the log names may be gone, as an MCP server's is


class Session:
    def __init__(self, root: Scope, spec: SessionSpec) -> None:
        """Use `open_session`."""
        self.spec = msgspec.structs.replace(spec, past=None)  # its events need not stay in memory
        self.cwd = spec.cwd
        self.scope: Scope = Scope(root, lender=spec.caller.scope if spec.caller else None)
        self.tools: dict[str, Tool[Any]] = {}
        self.model_facts = ModelFacts()
        self.turn: Turn | None = None  # the one that is running
        self.last_turn: Turn | None = None  # the one accepted last
        past = spec.past
        self.resumed = bool(past and past.writer)
        if past and past.writer:
            self.log = SessionLog(past.header, past.writer, self._stored)
        else:
            header = _new_header(spec)
            self.log = SessionLog(header, root.get(seams.STORE).create(header), self._stored)
        self.id = self.log.header.id
        if past:
            self.log.restore(past.events, stored=self.resumed)
        if unfinished := self.log.state.open_turn:
            crash = Failure("interrupted", "the process ended before the turn did")
            self.log.end_turn(TurnEnd(unfinished.turn, error=crash))

    @property
    def is_subagent(self) -> bool:
        return self.spec.caller is not None

    def start_turn(self, prompt: str, options: Mapping[str, Any] | None = None) -> Turn:
        """Accept or refuse at once, so that a cancel right behind the prompt finds its turn."""
        last = self.last_turn
        if last and not (last.done or last.cancelled):
            problem = "this session is busy with a prompt; wait for its response, or cancel it"
            raise HarnessError("busy", problem, retryable=True)
        if not prompt or prompt.isspace():
            raise HarnessError("invalid", "the prompt is empty; say what is to be done")
        self.last_turn = Turn(self, well_formed(prompt), self._checked(options or {}))
        return self.last_turn

    def cancel(self) -> None:
        if self.last_turn:
            self.last_turn.cancel()

    async def aclose(self) -> None:
        self.cancel()
        if self.last_turn:
            await self.last_turn.finished()
        try:
            await self.scope.aclose()
        finally:
            await self.log.aclose()
            self.last_turn = None

    async def _start(self) -> None:
        for start in self.scope.all(seams.SESSION_START):
            await start(self)
        tools = self.scope.all(seams.TOOLS)
        own = {tool.name for tool in tools}
        lent = self.scope.find(_CALLERS_TOOLS) or {}
        tools += [tool for tool in lent.values() if tool.name not in own]
        wanted = self.spec.tools
        for tool in self.spec.openers_tools:
            if any(tool.name == other.name for other in tools):
                raise HarnessError(
                    "invalid", f"there is a tool {tool.name!r} already; rename yours"
                )
            tools.append(tool)
            wanted = None if wanted is None else [*wanted, tool.name]
        if self.spec.from_log:
            wanted = self._still_there(wanted, {tool.name for tool in tools})
        chosen = _choose_tools(tools, wanted)
        self.tools = {name: tool for name, tool in chosen.items() if tool.offered(self)}
        self.scope.provide(_CALLERS_TOOLS, self.tools)
        self.log_header()

    def _still_there(self, wanted: Sequence[str] | None, there: set[str]) -> list[str] | None:
        last = self.log.state.request_header
        had = wanted or [tool.name for tool in (last.tools if last else ())]
        if missing := [name for name in had if name not in there]:
            logger().warning("the session goes on without tools that it had", missing=missing)
        return None if wanted is None else [name for name in wanted if name in there]

    def log_header(self) -> None:
        """Log what requests hold besides messages, if that has changed, as with a new model."""
        model = self.scope.get(seams.MODEL)
        wording = self.spec.wording
        if wording and [tool.name for tool in wording.tools] == list(self.tools):
            system, schemas = wording.system, wording.tools
        else:
            sections = [*self.scope.all(seams.PROMPT), self.spec.instructions]
            system = well_formed("\n\n".join(filter(None, sections)))
            schemas = tuple(tool.schema_for(self) for tool in self.tools.values())
        header = RequestHeader(
            model.provider,
            model.name,
            system,
            schemas,
            model.reasoning_effort,
            model.max_output_tokens,
            model.context_window,
        )
        if header != self.log.state.request_header:
            self.log.append(header)

    def _checked(self, options: Mapping[str, Any]) -> dict[str, Any]:
        declared = {option.name: option for option in self.scope.all(seams.TURN_OPTIONS)}
        checked = {}
        for name, value in options.items():
            if (option := declared.get(name)) is None:
                problem = f"no plugin here takes the option {name!r}; {suggest(name, declared)}"
                raise HarnessError("invalid", problem)
            if value is None:
                continue
            try:
                checked[name] = validate(value, option.shape)
                if option.check:
                    option.check(checked[name])
            except ValueError as error:
                raise HarnessError("invalid", f"bad {name}: {error}") from None
        return checked

    def _stored(self, event: Event) -> None:
        self.scope.emit(seams.STORED, (self, event))
        # A message of an earlier turn is stored late only if that turn failed to store it.
        turn, data = self.turn, event.data
        live = turn and event.seq >= turn.first_seq
        if turn and live and isinstance(data, AssistantMessage) and data.message.content:
            turn.final_message = data.message
            self.scope.emit(seams.SAID, data.message)


async def open_session(root: Scope, spec: SessionSpec) -> Session:
    if not (os.path.isabs(spec.cwd) and os.path.isdir(spec.cwd)):
        problem = f"cwd {spec.cwd!r} is not the absolute path of a folder; give one that is"
        raise HarnessError("invalid", problem)
    session = Session(root, spec)
    try:
        await session._start()
    except BaseException:
        await session.aclose()
        raise
    debug("session opened", session=session.id, cwd=spec.cwd)
    return session


def _new_header(spec: SessionSpec) -> Header:
    inherited = len(spec.past.events) if spec.past else 0
    lineage, depth = None, 0
    if spec.caller:
        parent = spec.caller.session.log.header
        lineage, depth = Lineage("subagent", parent.id, inherited), parent.depth + 1
    elif spec.past:
        lineage, depth = Lineage("fork", spec.past.header.id, inherited), spec.past.header.depth
    return Header(
        FORMAT_VERSION,
        str(uuid.uuid4()),
        well_formed(spec.cwd),
        now(),
        lineage,
        depth,
        spec.instructions and well_formed(spec.instructions),
        None if spec.tools is None else tuple(spec.tools),
    )


def _choose_tools(tools: list[Tool[Any]], wanted: Sequence[str] | None) -> dict[str, Tool[Any]]:
    offered: dict[str, Tool[Any]] = {}
    for tool in tools:
        if offered.setdefault(tool.name, tool) is not tool:
            raise HarnessError("config", f"two plugins add the tool {tool.name!r}; disable one")
    for name in wanted or ():
        if name not in offered:
            raise HarnessError("invalid", f"there is no tool {name!r}; {suggest(name, offered)}")
    return {name: tool for name, tool in offered.items() if wanted is None or name in wanted}
