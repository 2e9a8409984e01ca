"""Holds acp-harness's stored logs against the model's requests and the wire.

The logs are read as the format's documentation says, with none of the server's code.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby, takewhile
from operator import eq
from pathlib import Path

import zstandard

from conformance.driver import Frame
from conformance.model import Call, Message, Request
from conformance.suite.judge import Judge, mended
from conformance.suite.offers import said_in
from conformance.suite.properties import Property


def judge_logs(judge: Judge, home: Path, requests: list[Request], killed: bool) -> None:
    tally, sessions = judge.tally, judge.sessions
    logged: Counter[str] = Counter()
    committed: dict[str, str] = {}
    for path in home.glob("sessions/*/*/session.jsonl.zstd"):
        header, *events = _read(path)
        logged.update(_requests(events))
        copied = header.get("lineage", {}).get("inherited", 0)
        committed[header["id"]] = said_in(events[copied:])
        if header["id"] in sessions:
            judge.offers.judge_log(sessions[header["id"]], events[:copied], events[copied:])
    for request in requests:
        seen = _digest(request.system, request.tool_names, request.messages)
        evidence = () if logged[seen] > 0 else _divergence(seen, logged)
        tally.expect(Property.HISTORY, not evidence, "the log holds no such request", *evidence)
        logged[seen] -= 1
    for session in sessions.values():
        wire, stored = "".join(t.wire_text for t in session.turns), committed.get(session.id, "")
        agrees = stored.startswith(wire) if killed else stored == wire
        tally.expect(Property.TEXT, agrees, "the wire differs from the log", wire, stored)


def _divergence(seen: str, logged: Iterable[str]) -> tuple[str, str]:
    """The request and the logged one most like it, from where they part."""

    def shared(other: str) -> int:
        return sum(takewhile(bool, map(eq, seen, other)))

    nearest = max(logged, key=shared, default="")
    start = max(0, shared(nearest) - 80)
    return seen[start : start + 250], nearest[start : start + 250]


def _read(path: Path) -> list[Frame]:
    with path.open("rb") as file:
        data = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True).read()
    # The last line is empty, or torn by a kill.
    return [json.loads(line) for line in data.split(b"\n")[:-1]]


def _requests(events: list[Frame]) -> Iterator[str]:
    surface: list[Frame] = []
    header: Frame = {}
    for event in events:
        data, operation = event["data"], event.get("surfaceOp")
        if operation == "append":
            surface.append(event)
        elif operation:
            order = [shown["seq"] for shown in surface]
            hidden = slice(order.index(operation["start"]), order.index(operation["end"]) + 1)
            surface[hidden] = [event] if data.get("message") else []
        elif event["type"] == "request/header":
            header = data
        elif event["type"] == "request/start":
            sent = [shown["data"]["message"] for shown in surface[: data.get("upTo")]]
            sent += [data["instruction"]] if "instruction" in data else []
            tools = [] if data.get("withoutTools") else header.get("tools", [])
            yield _digest(header["system"], [tool["name"] for tool in tools], map(_message, sent))


def _message(stored: Frame) -> Message:
    calls = tuple(Call(c["name"], c["arguments"], c["id"]) for c in stored.get("calls", ()))
    return Message(stored["role"], stored["content"], calls, stored.get("callId"))


def _digest(system: str, tools: list[str], messages: Iterable[Message]) -> str:
    """What the model saw, less what formats differ in: some join neighbours of one role."""
    parts: list[object] = [system, tools]
    for (role, call_id), group in groupby(messages, lambda m: (m.role, m.call_id)):
        run = list(group)
        calls = [(call.id, call.name, _arguments(call)) for m in run for call in m.calls]
        parts.append([role, call_id, "\n".join(m.text for m in run if m.text), calls])
    return json.dumps(parts)


def _arguments(call: Call) -> str:
    try:
        return mended(json.dumps(json.loads(call.arguments), ensure_ascii=False))
    except ValueError:  # providers refuse a history with broken arguments
        return "{}"
