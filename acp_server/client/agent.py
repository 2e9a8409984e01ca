"""A running agent: opening its sessions, and answering what it asks."""

import os
from typing import Any, Unpack

from acp_server import __version__
from acp_server.client.errors import ProtocolBreach, RequestRefused
from acp_server.client.functions import Function
from acp_server.client.link import Json, Link, Path
from acp_server.client.peer import Peer, read
from acp_server.client.session import Session
from acp_server.client.turn import Turn
from acp_server.client.values import OnPermission, PermissionRequest, SessionOptions
from acp_server.wire import params as wire
from acp_server.wire.jsonrpc import METHOD_NOT_FOUND


class Agent(Peer):
    """Use `connect`."""

    def __init__(self, link: Link, on_permission: OnPermission | None, patience: float) -> None:
        super().__init__(link, patience)
        self.sessions: dict[str, Session] = {}
        self._on_permission = on_permission
        link.on_call = self._on_call
        link.on_failure = self._end_following

    async def initialize(self) -> None:
        hello = {
            "protocolVersion": wire.PROTOCOL_VERSION,
            "clientCapabilities": {},
            "clientInfo": {"name": "acp-harness", "version": __version__},
        }
        self.initialized = await self.call("initialize", hello)
        if (version := self.initialized.get("protocolVersion")) != wire.PROTOCOL_VERSION:
            raise ProtocolBreach(f"the agent speaks ACP version {version!r}, and this client 1")

    async def new_session(self, cwd: Path = ".", **options: Unpack[SessionOptions]) -> Session:
        return await self._open("new", {}, cwd, options)

    async def resume(
        self, session_id: str, cwd: Path | None = None, **options: Unpack[SessionOptions]
    ) -> Session:
        """Carry on a stored session, in its own folder by default. Give its `functions` again."""
        return await self._open("resume", {"sessionId": session_id}, cwd, options)

    async def fork(
        self,
        session_id: str,
        cwd: Path | None = None,
        *,
        at_turn: int | None = None,
        **options: Unpack[SessionOptions],
    ) -> Session:
        """Carry on a copy of a stored or open session, through `at_turn` or its last turn."""
        return await self._open("fork", {"sessionId": session_id}, cwd, options, atTurn=at_turn)

    async def _open(
        self, how: str, params: Json, cwd: Path | None, options: SessionOptions, **fields: object
    ) -> Session:
        if unknown := options.keys() - SessionOptions.__optional_keys__:
            raise TypeError(f"a session has no option {', '.join(sorted(unknown))}")
        if how != "new" and not self.can(how):
            problem = f"this agent cannot {how} a session; acp-harness needs --offer resume"
            raise RequestRefused(problem, kind="invalid")
        method = f"session/{how}"
        if cwd is not None or not self.offers(method):  # only ours remembers a session's folder
            params["cwd"] = os.path.abspath(cwd or ".")
        params["mcpServers"] = list(options.get("mcp_servers") or ())
        functions = [Function(each) for each in options.get("functions") or ()]
        fields["functions"] = [function.declaration for function in functions] or None
        fields |= {name: options.get(name) for name in ("instructions", "sandbox", "tools")}
        model = options.get("model")
        if "model" in self.offers(method):  # our server may have no model but this one
            fields["model"], model = model, None

        opened = await self.call(method, params, fields)
        id = params["sessionId"] if how == "resume" else opened.get("sessionId")
        on_permission = options.get("on_permission") or self._on_permission
        by_name = {function.name: function for function in functions}
        session = Session(self, read(id, str, "sessionId"), opened, on_permission, by_name)
        self.sessions[session.id] = session
        session.on_closed = lambda: self.sessions.pop(session.id, None)
        try:
            await session.configure(model=model, reasoning_effort=options.get("reasoning_effort"))
        except RequestRefused:
            await session.aclose()
            raise
        return session

    def _on_call(self, frame: Json) -> None:
        match frame["method"], frame.get("params"):
            case "session/update", {"sessionId": str(id), "update": dict(update)}:
                if turn := self._turn_of(id):
                    turn.take_update(update)
            case wire.LOG_GREW, {"sessionId": str(id)}:
                if (session := self.sessions.get(id)) and session.reader:
                    session.reader.wake()
            case wire.CALL_FUNCTION, {"sessionId": str(), "name": str(), "arguments": dict()}:
                self.link.tasks.start_soon(self._call_function, frame.get("id"), frame["params"])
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

    def _turn_of(self, session_id: str) -> Turn | None:
        return self.sessions[session_id].turn if session_id in self.sessions else None

    async def _call_function(self, id: object, call: Json) -> None:
        turn = self._turn_of(call["sessionId"])
        result = await turn.call_function(call["name"], call["arguments"]) if turn else None
        self.link.send(id=id, result=result)

    async def _answer(self, id: object, request: PermissionRequest, options: list[Json]) -> None:
        """By kind, since agents name their options as they like. Never for always."""
        turn = self._turn_of(request.session_id)
        allowed = await turn.allows(request) if turn else None
        kind = "allow_once" if allowed else "reject_once"
        fitting = [option.get("optionId") for option in options if option.get("kind") == kind]
        outcome: Json = {"outcome": "cancelled"}
        if fitting and allowed is not None:
            outcome = {"outcome": "selected", "optionId": fitting[0]}
        self.link.send(id=id, result={"outcome": outcome})

    def _end_following(self) -> None:
        for session in self.sessions.values():
            if session.reader:
                session.reader.close()
