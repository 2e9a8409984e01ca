"""What the scripted model can be told to do, in terms that fit every wire format."""

import json
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Finish = Literal["stop", "length", "refusal"]
Usage = tuple[int, int]
DEFAULT_USAGE: Usage = (10, 5)


@dataclass(frozen=True)
class Call:
    """A tool call. `arguments` is the text on the wire; without an `id` it gets a unique one."""

    name: str
    arguments: str
    id: str | None = None


@dataclass(frozen=True)
class Speech:
    """An assistant message, and how its stream ends."""

    text: str = ""
    calls: tuple[Call, ...] = ()
    deltas: int = 1
    delay: float = 0
    finish: Finish = "stop"
    reasoning: str | None = None
    usage: Usage | None = DEFAULT_USAGE
    ending: Literal["whole", "stall", "cut"] = "whole"


@dataclass(frozen=True)
class Raw:
    """An HTTP response, sent as given."""

    chunks: tuple[bytes, ...]
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Held:
    """A reply that waits for an event."""

    reply: "Reply"
    release: threading.Event


Reply = Speech | Raw | Held


def say(
    text: str,
    *,
    deltas: int | None = None,
    delay: float = 0,
    finish: Finish = "stop",
    reasoning: str | None = None,
    usage: Usage | None = DEFAULT_USAGE,
) -> Speech:
    """Answer with `text`, in `deltas` pieces (default one) that are `delay` seconds apart.

    `usage` is (input, output) tokens; None reports none.
    """
    return Speech(text, (), deltas or 1, delay, finish, reasoning, usage)


def call(name: str, /, **arguments: Any) -> Speech:
    """Call one tool."""
    return raw_call(name, json.dumps(arguments))


def bash(command: str, **more: Any) -> Speech:
    """Call the `bash` tool."""
    return call("bash", command=command, **more)


def raw_call(name: str, arguments: str, *, id: str | None = None) -> Speech:
    """Call one tool with this exact argument text, valid JSON or not, and this id."""
    return Speech(calls=(Call(name, arguments, id),))


def calls(
    *those: Speech,
    text: str = "",
    finish: Finish = "stop",
    reasoning: str | None = None,
    usage: Usage | None = DEFAULT_USAGE,
) -> Speech:
    """Make several calls in one message: `calls(bash("a"), bash("b"), text="Both.")`."""
    message = say(text, finish=finish, reasoning=reasoning, usage=usage)
    return replace(message, calls=tuple(each for one in those for each in one.calls))


def stall(after_text: str = "") -> Speech:
    """Start a stream, send `after_text`, then stay silent until the client hangs up."""
    return Speech(after_text, ending="stall")


def cut(text: str) -> Speech:
    """Send `text`, then drop the connection in mid-stream."""
    return Speech(text, ending="cut")


def fail(status: int, body: Any = None, headers: Mapping[str, str] | None = None) -> Raw:
    """Answer with an HTTP error. Bytes and text go as they are; any other body goes as JSON."""
    if body is None:
        body = {"error": {"type": "scripted_error", "message": f"scripted failure {status}"}}
    if not isinstance(body, bytes):
        body = (body if isinstance(body, str) else json.dumps(body)).encode()
    return Raw((body,), status, {"content-type": "application/json", **(headers or {})})


def raw(*chunks: bytes, status: int = 200, headers: Mapping[str, str] | None = None) -> Raw:
    """Send these bytes as the body, one HTTP chunk each; as an event stream unless told."""
    return Raw(chunks, status, headers or {})


def held(reply: Reply, release: threading.Event) -> Held:
    """Send nothing, not even headers, until `release` is set; then send `reply`."""
    return Held(reply, release)
