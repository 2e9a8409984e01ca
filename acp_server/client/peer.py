"""Requests to an agent: sending only what it said it takes, and reading its answers."""

from typing import Any, TypeVar

import anyio
import msgspec
from pydantic import BaseModel

from acp_server.client.errors import ProtocolBreach, RequestRefused, TimedOut
from acp_server.client.link import Json, Link, Pending
from acp_server.wire.params import META_KEY

T = TypeVar("T")


class Peer:
    """`initialized` is the agent's answer to `initialize`."""

    def __init__(self, link: Link, patience: float) -> None:
        self.link = link
        self.initialized: Json = {}
        self._patience = patience

    def can(self, capability: str) -> bool:
        """Whether the agent has this session capability, such as `resume`."""
        match self.initialized:
            case {"agentCapabilities": {"sessionCapabilities": dict(capabilities)}}:
                return isinstance(capabilities.get(capability), dict)
        return False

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
                raise error_of(response["error"])[0]
            return read(response.get("result") or {}, dict[str, Any], f"answer to {method}")
        problem = f"the agent did not answer {method} in {self._patience:g} s"
        fix = f"raise request_timeout, or see its stderr: {self.link.stderr or '(empty)'}"
        raise TimedOut(f"{problem}; {fix}", kind="timeout")


def read(data: object, shape: type[T], what: str) -> T:
    try:
        if isinstance(shape, type) and issubclass(shape, BaseModel):
            return shape.model_validate(data)
        return msgspec.convert(data, shape)
    except ValueError as error:
        raise ProtocolBreach(f"the agent sent a malformed {what}: {error}") from None


def our_fields(holder: object) -> Json:
    """Other agents send no `_meta`, or one of their own."""
    meta = holder.get("_meta") if isinstance(holder, dict) else None
    fields = meta.get(META_KEY) if isinstance(meta, dict) else None
    return fields if isinstance(fields, dict) else {}


def error_of(error: object) -> tuple[RequestRefused, Json]:
    """A JSON-RPC error as an exception, and the fields that came with it."""
    match error:
        case {"code": int(code), "message": str(message), **rest}:
            data = given if isinstance(given := rest.get("data"), dict) else {}
            if isinstance(details := data.get("details"), str):  # ACP's SDKs put the cause there
                message += f": {details}"
            kind, retryable = data.get("kind"), data.get("retryable") is True
            return RequestRefused(message, kind=kind, code=code, retryable=retryable), data
    raise ProtocolBreach("the agent sent an error without a code and a message")
