"""All that the server says about a session: messages, permission requests and endings."""

import os
from typing import Any

from acp_server.wire.framing import MAX_OUTGOING, encode
from acp_server.wire.jsonrpc import (
    AUTH_REQUIRED,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    Connection,
    Json,
    RpcError,
)
from acp_server.wire.params import META_KEY
from harness_core.agent.seams import HEARTBEAT, SAID
from harness_core.agent.session import Session
from harness_core.agent.tool import Answer, Call
from harness_core.agent.turn import Turn
from harness_core.errors import HarnessError
from harness_core.log.messages import Message
from harness_core.text import storable

FAILED_AFTER_TOOLS = -32010  # parents resend a prompt after -32603, which would repeat effects

CHUNK_CHARACTERS = 10_000  # a character takes six bytes at most once escaped
ENVELOPE_BYTES = 2_048  # the longest id, and the JSON-RPC members around a body

_CODES = {"invalid": INVALID_PARAMS, "busy": INVALID_PARAMS, "auth": AUTH_REQUIRED}
_OPTIONS = [
    {"optionId": "allow_once", "name": "Allow once", "kind": "allow_once"},
    {"optionId": "reject_once", "name": "Reject", "kind": "reject_once"},
]


def send_updates(connection: Connection, session: Session) -> None:
    """From now on, tell the parent of the session's messages and heartbeats."""

    def send(kind: str, **fields: object) -> None:
        update = {"sessionUpdate": kind, **fields}
        connection.notify("session/update", {"sessionId": session.id, "update": update})

    def said(message: Message) -> None:
        for start in range(0, len(message.content), CHUNK_CHARACTERS):
            content = {"type": "text", "text": message.content[start : start + CHUNK_CHARACTERS]}
            send("agent_message_chunk", content=content, messageId=message.id)

    def beat(context: tuple[int, int]) -> None:
        send("usage_update", used=context[0], size=context[1])

    session.scope.add(SAID, said)
    session.scope.add(HEARTBEAT, beat)


async def ask_permission(connection: Connection, call: Call[Any], title: str) -> Answer:
    paths = [os.path.join(call.session.cwd, path) for path in call.tool.paths(call)]
    tool_call = {
        "toolCallId": call.id,
        "title": title,
        "kind": call.tool.kind,
        "status": "pending",
        "rawInput": call.raw,
        "locations": [{"path": path} for path in storable(paths or [call.session.cwd])],
    }
    params = {"sessionId": call.session.id, "toolCall": tool_call, "options": _OPTIONS}
    if len(encode(params)) > MAX_OUTGOING - ENVELOPE_BYTES:
        return Answer(False, "it is too large to show to the parent whole; make it smaller")
    match await connection.request("session/request_permission", params):
        case {"outcome": {"outcome": "selected", "optionId": "allow_once"}}:
            return Answer(True)
        case _:
            return Answer(False, "the parent did not allow it")


def prompt_response(turn: Turn) -> Json:
    if turn.error:
        raise rpc_error(turn.error, turn)
    return {"stopReason": turn.stop_reason, "_meta": {META_KEY: _fitted(turn.result_fields(), 0)}}


def rpc_error(error: HarnessError, turn: Turn | None = None) -> RpcError:
    other = FAILED_AFTER_TOOLS if turn and turn.tool_ran else INTERNAL_ERROR
    failure = RpcError(_CODES.get(error.kind, other), str(error))
    fields = _fitted(turn.result_fields(), len(encode(str(failure)))) if turn else {}
    failure.data = {"kind": error.kind, "retryable": error.retryable} | fields
    return failure


def _fitted(fields: Json, taken: int) -> Json:
    """Leave out the largest fields until the frame fits. `output` was asked for, so it stays."""
    room = MAX_OUTGOING - ENVELOPE_BYTES - taken
    if len(encode(fields)) <= room:
        return fields
    sizes = {name: len(encode({name: value})) for name, value in fields.items()}
    if sizes.get("output", 0) > room:  # too long in any case: keep the small fields with it
        sizes["output"] = 0
    omitted = []
    for name in sorted(sizes.keys() - {"output"}, key=sizes.__getitem__, reverse=True):
        if sum(sizes.values()) > room:
            omitted.append(name)
            del sizes[name]
    return {name: fields[name] for name in sizes} | ({"omitted": omitted} if omitted else {})
