"""What a replay needs from a log, and when two results count as the same."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress

import msgspec

from harness_core.agent.model import Reply
from harness_core.log import events
from harness_core.log.messages import ToolCall
from harness_core.text import parse_json

# Calls that a cancel or a crash cut off have no result to compare, and are not run.
_UNFINISHED = ("TOOL_NOT_STARTED", "TOOL_OUTCOME_UNKNOWN")
# Other failures come from the provider, the clock or the machine, and need not recur.
_REPEATABLE_ERRORS = ("check_failed", "output_invalid")
_SCRATCH = r"(?<![\w./-])(?:/[\w.+-]+){0,16}/acp-\d+/[0-9a-f]{10}"
_RANDOM_NAME = r"(?<=/tmp/)tmp\.?\w{8,10}\b"  # mktemp's
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
SHELL_SPECIAL = re.compile(r"[^\w@%+=:,./-]")
# What differs each time that a command runs. In a file that a tool shows, all of it counts.
_NOISE = {
    "<time>": r"\b(?:\d+m ?)?\d+\.\d+ ?(?:m?s|seconds)\b(?: \(\d+:\d\d:\d\d\))?"
    r"|(?:(?<=\bin )|(?<=\bafter )|(?<=\())\d+ ?m?s\b",
    "<address>": r"(?<=\bat )0x[0-9a-f]{9,}\b",
    r"\1<date>": r"(?m)^([-dl][-rwxsStT]{9}\S* .{1,80}? )[A-Z][a-z]{2} [ \d]\d [ \d][\d:]{4}",
    "===": r"(?m)^=+(?= .* =+$)|(?<= )=+$",  # pytest pads its last line, and so its time, with them
}


class RecordedTurn(msgspec.Struct):
    start: events.TurnStart
    opening: events.Event | None = None  # `sandbox/mode`, if a process began with this turn
    prompt: str = ""
    replies: list[Reply] = []
    results: dict[str, events.ToolResult] = {}
    rewritten: set[str] = set()  # the calls whose arguments a hook changed
    ending: str | None = None  # None if it need not recur


def recorded_turns(log: Iterable[events.Event]) -> list[RecordedTurn]:
    """From the events as they were appended, so compaction hides nothing."""
    turns: list[RecordedTurn] = []
    opening, purpose = None, ""
    for event in log:
        match event.data:
            case events.SandboxMode():
                opening = event
            case events.TurnStart():
                turns.append(RecordedTurn(event.data))
            case _ if not turns:
                pass
            case events.UserMessage(message=message) if not (message.source or turns[-1].prompt):
                turns[-1].prompt, turns[-1].opening, opening = message.content, opening, None
            case events.RequestStart():
                purpose = event.data.purpose
            case events.RequestEnd(finish=finish) if finish and purpose == "step":
                turns[-1].replies.append(Reply(finish))
            case events.AssistantMessage(message=message) if turns[-1].replies:
                finish = turns[-1].replies[-1].finish
                turns[-1].replies[-1] = Reply(finish, message.content, "", message.calls)
            case events.ToolStart(arguments=dict()):
                turns[-1].rewritten.add(event.data.call_id)
            case events.ToolResult(message=message) if event.data.code not in _UNFINISHED:
                turns[-1].results[message.call_id or ""] = event.data
            case events.TurnEnd(error=None) if event.data.limit in (None, "maxSteps"):
                stop = event.data.stop_reason
                turns[-1].ending = None if stop == "cancelled" else stop
            case events.TurnEnd(error=error) if error and error.kind in _REPEATABLE_ERRORS:
                turns[-1].ending = error.kind
    for turn in turns:
        turn.replies = list(_finished(turn))
    return [turn for turn in turns if turn.prompt]


def _finished(turn: RecordedTurn) -> Iterable[Reply]:
    for reply in turn.replies:
        calls = tuple(call for call in reply.calls if call.id in turn.results)
        if calls or not reply.calls:
            yield msgspec.structs.replace(reply, calls=calls)


class Translation:
    """Between the recorded run's paths and the replay's: cwd, TMPDIR, and random names in it."""

    def __init__(self, recorded_cwd: str, cwd: str) -> None:
        self._cwd = cwd
        names = {cwd, os.path.realpath(cwd), recorded := os.path.normpath(recorded_cwd)}
        names |= {os.path.realpath(recorded), SHELL_SPECIAL.sub(r"\\\g<0>", recorded)}
        either = "|".join(map(re.escape, sorted(names - {"/"}, key=len, reverse=True))) or "(?!)"
        self._varying = re.compile(
            rf"(?P<scratch>{_SCRATCH})|(?P<cwd>(?<![\w.-])(?:{either})(?![\w-]|\.\w))"
            rf"|(?P<name>{_RANDOM_NAME})"
        )
        self._names: dict[str, str] = {}

    def text(self, text: str, scratch: str) -> str:
        places = {"scratch": scratch, "cwd": self._cwd}

        def now(found: re.Match[str]) -> str:
            return places.get(found.lastgroup or "") or self._names.get(found[0], found[0])

        return self._varying.sub(now, text)

    def call(self, call: ToolCall, scratch: str) -> ToolCall:
        def moved(string: re.Match[str]) -> str:
            return json.dumps(self.text(parse_json(string[0]), scratch), ensure_ascii=False)

        with suppress(ValueError):  # broken arguments are replayed as they were
            parse_json(call.arguments)
            return ToolCall(call.id, call.name, _JSON_STRING.sub(moved, call.arguments))
        return call

    def comparable(self, result: events.ToolResult) -> str:
        if result.code == "DENIED":  # why depends on who was there to ask
            return "(refused)"
        text = self._varying.sub(lambda found: f"<{found.lastgroup}>", result.message.content)
        for stand_in, noise in _NOISE.items() if "exitCode" in (result.details or ()) else ():
            text = re.sub(noise, stand_in, text)
        return "(failed) " * result.message.is_error + text

    def learn(self, recorded: str, replayed: str) -> None:
        """From two results that are the same: later calls may use the random names in them."""
        pairs = zip(
            self._varying.finditer(recorded), self._varying.finditer(replayed), strict=False
        )
        self._names.update((old[0], new[0]) for old, new in pairs)
