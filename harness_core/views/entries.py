"""A log as the labelled pieces of text that the transcript, the page and the search share."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

import msgspec

from harness_core.log import events
from harness_core.log.messages import Message

Source = Literal[
    "user", "model", "reasoning", "tool", "permission", "plugin", "compaction", "system", "error"
]


class Entry(msgspec.Struct, frozen=True):
    source: Source
    label: str
    text: str = ""
    failed: bool = False
    diff: str = ""


class Narrator:
    """Give it the events in order."""

    def __init__(self) -> None:
        self._tool_names: dict[str | None, str] = {}

    def entries(self, event: events.Event) -> Iterator[Entry]:
        match data := event.data:
            case events.UserMessage(message=Message(source=str(plugin))):
                yield Entry("plugin", plugin, data.message.content)
            case events.UserMessage():
                yield Entry("user", "prompt", data.message.content)
            case events.AssistantMessage():
                yield from self._reply(data.message)
            case events.ToolStart(arguments=dict(arguments)):
                yield Entry("plugin", f"rewrote the {data.name} call", fields(arguments))
            case events.ToolResult():
                yield self._result(data)
            case events.ApprovalAsked():
                yield Entry("permission", "asked", data.title)
            case events.ApprovalDecided():
                answer = "granted once" if data.granted else "refused"
                yield Entry("permission", answer, data.reason, not data.granted)
            case events.Denial() if data.by != "parent":  # the parent's answer has an entry
                yield Entry("permission", f"denied by the {data.by}", data.reason, True)
            case events.SurfaceReplace():
                label = f"{data.reason}: hides {_ranges(event.source_event_seqs)}"
                yield Entry("compaction", label, data.message.content if data.message else "")
            case events.RequestEnd(error=events.Failure() as error):
                yield Entry("error", f"request failed: {error.kind}", error.message, True)
            case events.TurnEnd(error=events.Failure() as error):
                yield Entry("error", f"turn failed: {error.kind}", error.message, True)
            case events.TurnStart(options=dict(options)):
                yield Entry("system", "options", fields(options))
            case events.RequestHeader():
                tools = ", ".join(tool.name for tool in data.tools) or "none"
                label = f"model {data.model} ({data.provider})"
                yield Entry("system", label, f"{data.system}\n\nTools: {tools}")
            case events.SandboxMode():
                known = msgspec.to_builtins(data)
                yield Entry("system", f"sandbox {known.pop('mode')}", fields(known))
            case dict():
                yield Entry("plugin", event.type, fields(data))

    def _reply(self, message: Message) -> Iterator[Entry]:
        if message.reasoning:
            yield Entry("reasoning", "", message.reasoning)
        if message.content:
            yield Entry("model", "", message.content)
        for call in message.calls:
            self._tool_names[call.id] = call.name
            try:
                text = fields(msgspec.json.decode(call.arguments, type=dict))
            except (ValueError, RecursionError):
                text = call.arguments
            yield Entry("tool", call.name, text)

    def _result(self, result: events.ToolResult) -> Entry:
        message, details = result.message, result.details or {}
        label = f"{self._tool_names.pop(message.call_id, 'call')} → {result.code or 'result'}"
        label += f" of session {details['sessionId']}" if "sessionId" in details else ""
        failed = message.is_error or bool(details.get("exitCode") or details.get("signal"))
        return Entry("tool", label, message.content, failed, str(details.get("diff") or ""))


def fields(values: dict[str, Any]) -> str:
    """A line for each, with strings as they are, so that code in them can be read and found."""
    lines = []
    for name, value in values.items():
        text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        lines.append(f"{name}:\n{text}" if "\n" in text else f"{name}: {text}")
    return "\n".join(lines)


def _ranges(seqs: Iterable[int]) -> str:
    ordered = sorted(seqs) or [0]
    if len(ordered) == 1:
        return f"#{ordered[0]}"
    return f"{len(ordered)} messages, #{ordered[0]} to #{ordered[-1]}"
