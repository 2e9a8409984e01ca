"""The fixed things that the parent can send, by the names that transcripts use."""

import json
from typing import Any, NamedTuple

from conformance.driver import Frame, encode


class Probe(NamedTuple):
    """A request outside any turn, and the error code that a strict run demands for it."""

    method: str
    params: Any
    code: int | None
    portable: bool = True


_HELLO = [{"type": "text", "text": "Hello."}]
REQUESTS = {
    "unknown method": Probe("conformance/unknown", {}, -32601),
    "unknown extension": Probe("_conformance/unknown", {}, -32601),
    "unknown session": Probe("session/prompt", {"sessionId": "none", "prompt": _HELLO}, -32002),
    "wrong types": Probe("session/prompt", {"sessionId": 7, "prompt": "Hello."}, -32602),
    "empty params": Probe("session/new", {}, -32602),
    "relative cwd": Probe("session/new", {"cwd": "a", "mcpServers": []}, -32602, portable=False),
    "load": Probe("session/load", {"sessionId": "none"}, -32601, portable=False),
    "sign in": Probe("authenticate", {"methodId": "none"}, None, portable=False),
}

# None of these may be answered.
NOTICES: dict[str, Frame] = {
    "unknown notification": {"method": "_conformance/notice", "params": {}},
    "cancel of no session": {"method": "session/cancel", "params": {"sessionId": "none"}},
    "cancel of no request": {"method": "$/cancel_request", "params": {"requestId": "none"}},
    "cancel with wrong types": {"method": "session/cancel", "params": {"sessionId": 7}},
    "response to nothing": {"id": 987_654_321, "result": {}},
}

MALFORMED = [
    "",
    "\r",
    "{",
    "{}",
    "[]",
    "null",
    '"text"',
    '{"jsonrpc":"2.0","id":',
    "\xff\xfe",
    "\0",
]
MALFORMED_STRICT = ['[{"jsonrpc":"2.0","id":1,"method":"x"}]', "[" * 3000 + "]" * 3000]

# An answer is a kind of option to select, or else these fields of a response.
ANSWERS: dict[str, str | Frame] = {
    "allow": "allow_once",
    "reject": "reject_once",
    "cancelled": {"result": {"outcome": {"outcome": "cancelled"}}},
    "unknown option": {"result": {"outcome": {"outcome": "selected", "optionId": "surely"}}},
    "wrong shape": {"result": {"outcome": "allow_once"}},
    "error": {"error": {"code": -32603, "message": "The parent failed."}},
}


def answer_to(question: Frame, name: str) -> bytes:
    answer = ANSWERS[name]
    if isinstance(answer, str):
        options = {option["kind"]: option["optionId"] for option in question["params"]["options"]}
        selected = {"outcome": "selected", "optionId": options.get(answer, "")}
        answer = {"result": {"outcome": selected}}
    return encode(id=question["id"], **answer)


class Meta(NamedTuple):
    """A prompt's `_meta["acp-harness"]`, and the further outcome that it makes possible."""

    fields: Frame
    ends: str | None = None


METAS = {
    "few steps": Meta({"maxSteps": 2}, "max_turn_requests"),
    "few tokens": Meta({"maxTokens": 20}, "max_tokens"),
    "timeout": Meta({"timeoutSeconds": 0.01}, "error"),
    "passing check": Meta({"check": "echo checked", "reportChanges": True}),
    "failing check": Meta({"check": "echo wrong; false"}, "error"),
    "schema": Meta({"outputSchema": {"type": "object", "required": ["absent"]}}, "error"),
    "changes": Meta({"reportChanges": True}),
}
# The model's own beats decide whether these hold. TURN stands for the turn's number.
_CHECK = {"check": "test -e fixed-TURN"}
_PROTECT = {"protect": ["protected-TURN"]}
_SCHEMA = {"outputSchema": {"type": "object", "required": ["answer"]}}
CONDITIONS = {
    "check": Meta(_CHECK, "error"),
    "protect": Meta(_PROTECT, "error"),
    "output": Meta(_SCHEMA, "error"),
    "all conditions": Meta(_CHECK | _PROTECT | _SCHEMA, "error"),
    "diff": Meta(_CHECK | _PROTECT | {"reportDiff": True}, "error"),
    "revert": Meta(_PROTECT | _SCHEMA | {"revertOnFailure": True}, "error"),
    "attempts": Meta(_CHECK | {"attempts": 2, "maxSteps": 3}, "max_turn_requests"),
    "adding": Meta(_CHECK | {"protect": ["*ed-TURN"], "allowAdding": ["fixed-*"]}, "error"),
    "setup": Meta({"setup": "touch ready-TURN", "reportDiff": True}),
}
METAS |= CONDITIONS

# How a run ends its agent. Only a strict run sends a signal.
ENDINGS = ["eof", "SIGTERM", "SIGINT", "SIGKILL"]

# A strict run starts the server with some of these. {root} is the run's own folder.
OPTIONS = [
    "--context-window=16000",
    "--heartbeat=0.01",
    "--hooks={root}/config/hooks.json",
    "--provider=anthropic",
    "--provider=openai",
]
ALWAYS_OPTIONS = ["--patch={root}/config/quick.toml"]
_CHATTY = [{"hooks": [{"type": "command", "command": "echo from a hook; echo noise >&2"}]}]
CONFIG_FILES = {
    "quick.toml": '[[rows]]\nid = "retry"\nconfig = { first_wait_seconds = 0.005 }\n',
    "hooks.json": json.dumps(
        {
            "hooks": dict.fromkeys(
                ["SessionStart", "UserPromptSubmit", "PreToolUse", "Stop"], _CHATTY
            )
        }
    ),
}
