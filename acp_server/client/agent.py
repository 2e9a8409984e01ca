"""A running agent: starting it, opening its sessions, and answering what it asks."""

import os
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, Unpack, overload

import anyio
from anyio.from_thread import start_blocking_portal

from acp_server import __version__
from acp_server.client.errors import ProtocolBreach, RequestRefused, TimedOut
from acp_server.client.link import Link, Path, Pending, open_link
from acp_server.client.session import Session
from acp_server.client.values import (
    Json,
    M,
    OnPermission,
    PermissionRequest,
    PromptOptions,
    Result,
    error_of,
    our_fields,
    read,
)
from acp_server.wire.jsonrpc import METHOD_NOT_FOUND
from acp_server.wire.params import META_KEY, PROTOCOL_VERSION
from sandbox import Mode

# -P keeps the current folder, which may be a workspace, off the server's import path.
SERVE = (sys.executable, "-P", "-m", "acp_server", "serve")


class Agent:
    """Use `connect`. `initialized` is the agent's answer to `initialize`."""

    def __init__(self, link: Link, on_permission: OnPermission | None, patience: float) -> None:
        self.link = link
        self.initialized: Json = {}
        self.sessions: dict[str, Session] = {}
        self._on_permission = on_permission
        self._patience = patience
        link.on_call = self._on_call

    @property
    def closes_sessions(self) -> bool:
        match self.initialized:
            case {"agentCapabilities": {"sessionCapabilities": {"close": dict()}}}:
                return True
        return False

    async def new_session(
        self,
        cwd: Path = ".",
        *,
        model: str | None = None,
        instructions: str | None = None,
        sandbox: Mode | None = None,
        tools: Sequence[str] | None = None,
        mcp_servers: Sequence[Json] = (),
        on_permission: OnPermission | None = None,
    ) -> Session:
        params = {"cwd": os.path.abspath(cwd), "mcpServers": list(mcp_servers)}
        fields = {"model": model, "instructions": instructions, "sandbox": sandbox, "tools": tools}
        opened = await self.call("session/new", params, fields)
        id = read(opened.get("sessionId"), str, "sessionId")
        session = Session(self, id, our_fields(opened), on_permission or self._on_permission)
        self.sessions[id] = session
        return session

    def offers(self, method: str) -> list[str]:
        """The fields beyond ACP that the agent takes with `method`."""
        return list(our_fields(self.initialized.get("agentCapabilities")).get(method, ()))

    def start(self, method: str, params: Json, fields: Json) -> Pending:
        """Another agent would ignore `fields`, and its `end_turn` would then promise too much."""
        given = {name: value for name, value in fields.items() if value is not None}
        if unknown := [name for name in given if name not in self.offers(method)]:
            taken = ", ".join(self.offers(method)) or "no options"
            problem = f"this agent does not take {', '.join(unknown)}; for {method} it has {taken}"
            raise RequestRefused(problem, kind="invalid")
        return self.link.request(method, params | ({"_meta": {META_KEY: given}} if given else {}))

    async def call(self, method: str, params: Json, fields: Json | None = None) -> Json:
        """Any request but a prompt, such as `authenticate`."""
        with anyio.move_on_after(self._patience):
            response = await self.start(method, params, fields or {}).response()
            if "error" in response:
                raise error_of(response)[0]
            return read(response.get("result") or {}, dict[str, Any], f"answer to {method}")
        problem = f"the agent did not answer {method} in {self._patience:g} s"
        fix = f"raise request_timeout, or see its stderr: {self.link.stderr or '(empty)'}"
        raise TimedOut(f"{problem}; {fix}", kind="timeout")

    def _on_call(self, frame: Json) -> None:
        match frame["method"], frame.get("params"):
            case "session/update", {"sessionId": str(id), "update": dict(update)}:
                if session := self.sessions.get(id):
                    session.take_update(update)
            case "session/request_permission", params if "id" in frame:
                params = read(params, dict[str, Any], "permission request")
                call = read(params.get("toolCall"), dict[str, Any], "toolCall")
                call = call | {"sessionId": params.get("sessionId")}
                request = read(call, PermissionRequest, "permission request")
                options = read(params.get("options"), list[Json], "list of options")
                self.link.tasks.start_soon(self._answer, frame["id"], request, options)
            case method, _ if "id" in frame:
                error = {"code": METHOD_NOT_FOUND, "message": f"this client has no {method}"}
                self.link.send(id=frame["id"], error=error)

    async def _answer(self, id: object, request: PermissionRequest, options: list[Json]) -> None:
        """By kind, since agents name their options as they like. Never for always."""
        session = self.sessions.get(request.session_id)
        allowed = await session.allows(request) if session else None
        outcome: Json = {"outcome": "cancelled"}
        for option in reversed(options if allowed is not None else []):
            if option.get("kind") == ("allow_once" if allowed else "reject_once"):
                outcome = {"outcome": "selected", "optionId": option.get("optionId")}
        self.link.send(id=id, result={"outcome": outcome})


@asynccontextmanager
async def connect(
    *args: Path,
    command: Sequence[Path] = SERVE,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    on_permission: OnPermission | None = None,
    request_timeout: float = 60,
) -> AsyncIterator[Agent]:
    """Start `command` with `args`. `env` replaces the environment; `cwd` is the process's own.

    Without `on_permission`, each request is refused. `request_timeout` bounds all but prompts.
    """
    if isinstance(command, str):
        raise TypeError(f"command is a list of words; use shlex.split({command!r})")
    async with open_link([*command, *args], env, cwd) as link:
        agent = Agent(link, on_permission, request_timeout)
        hello = {
            "protocolVersion": PROTOCOL_VERSION,
            "clientCapabilities": {},
            "clientInfo": {"name": "acp-harness", "version": __version__},
        }
        agent.initialized = await agent.call("initialize", hello)
        if (version := agent.initialized.get("protocolVersion")) != PROTOCOL_VERSION:
            raise ProtocolBreach(f"the agent speaks ACP version {version!r}, and this client 1")
        yield agent


class RunOptions(PromptOptions, total=False):
    cwd: Path
    model: str | None
    instructions: str | None
    sandbox: Mode | None
    tools: Sequence[str] | None
    args: Sequence[Path]  # for the server, such as ["--model", "NAME"]
    command: Sequence[Path]
    env: Mapping[str, str] | None
    on_permission: OnPermission | None


@overload
def run(task: str, *, output: type[M], **options: Unpack[RunOptions]) -> Result[M]: ...
@overload
def run(task: str, *, output: Json | None = None, **options: Unpack[RunOptions]) -> Result[Any]: ...
def run(task: str, *, output: Any = None, **options: Any) -> Result[Any]:
    """Start a server, do one task, and close it. It blocks, also where an event loop is running."""

    def taken(*names: str) -> Json:
        return {name: options.pop(name) for name in names if name in options}

    async def once() -> Result[Any]:
        args = options.pop("args", ())
        async with connect(*args, **taken("command", "env", "on_permission")) as agent:
            opening = taken("cwd", "model", "instructions", "sandbox", "tools")
            session = await agent.new_session(**opening)
            return await session.prompt(task, output=output, **options)

    with start_blocking_portal() as portal:
        return portal.call(once)
