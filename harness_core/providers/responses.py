"""OpenAI Responses, with nothing stored at the provider."""

import re
from collections.abc import Sequence
from typing import Any, ClassVar

import msgspec

from harness_core.api import Draft, Finish, Message, Node, Request, ToolCall, Usage, well_formed
from harness_core.providers.formats import Format, Json, data_url, portable_id, replayable
from harness_core.providers.reader import BadStream, Reader, Rejection, cost, tokens

MIN_OUTPUT_TOKENS = 16

_TEXT_DELTAS = ("response.output_text.delta", "response.refusal.delta")
_REASONING_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_CALL_FIELDS = ("call_id", "name", "arguments")


class Incomplete(msgspec.Struct):
    reason: str | None = None


class Response(msgspec.Struct):
    usage: Any = None
    error: Any = None
    output: list[Json] | None = None
    incomplete_details: Incomplete | None = None


class Event(msgspec.Struct):
    type: str = ""
    delta: Any = None
    item: Json | None = None
    response: Response | None = None
    code: Any = None
    message: Any = None
    error: Any = None


class ResponsesReader(Reader[Event]):
    decoder = msgspec.json.Decoder(Event)
    FINISHES: ClassVar[dict[str, Finish]] = {
        "completed": "stop",
        "max_output_tokens": "length",
        "content_filter": "refusal",
    }

    def __init__(self, draft: Draft) -> None:
        super().__init__(draft)
        self._items: list[Json] = []  # those that are done, whose word counts over their deltas'
        self._texts: list[str] = []
        self._unfinished_text: list[str] = []
        self._calls_begun = 0
        self._refused = False

    def on_event(self, event: Event) -> None:
        kind = event.type
        if isinstance(event.delta, str):
            self._on_delta(kind, event.delta)
        elif kind == "response.output_item.added" and event.item:
            self._calls_begun += event.item.get("type") == "function_call"
        elif kind == "response.output_item.done" and event.item:
            self._on_item(event.item)
        elif kind in _ENDINGS:
            self._end(kind, event.response or Response())
        elif kind == "error" or event.error:
            raise Rejection(event.error or {"code": event.code, "message": event.message})

    def text(self) -> str:
        parts = [*self._texts, "".join(self._unfinished_text)]
        return well_formed("\n\n".join(filter(None, parts)))

    def opaque(self) -> list[Json]:
        """The items in their order. Calls are filled in from the message."""
        items = [item for item in self._items if not _is_bare_reasoning(item)]
        if len(items) < len(self._items):  # an id would send the provider looking for it
            items = [_without(item, "id") for item in items if item["type"] != "reasoning"]
        while items and items[-1]["type"] == "reasoning":  # refused without its following item
            items.pop()
        return [] if self._unfinished_text else items

    def _on_delta(self, kind: str, delta: str) -> None:
        if kind in _TEXT_DELTAS:
            self._refused |= kind == "response.refusal.delta"
            self.add("text", delta)
            self._unfinished_text.append(delta)
        elif kind in _REASONING_DELTAS:
            self.add("reasoning", delta)
        elif kind == "response.function_call_arguments.delta":
            self.add("arguments", delta)

    def _on_item(self, item: Json) -> None:
        self.count(len(str(item)))
        match item:
            case {"type": "function_call"} if item.get("status") != "incomplete":
                call_id, name, arguments = (str(item.get(field) or "") for field in _CALL_FIELDS)
                self.open_call(call_id, name).arguments.append(arguments)
                self._items.append(_without(item, *_CALL_FIELDS))
            case {"type": "message", "content": list(parts)}:
                self._texts.append("".join(map(self._text_of, parts)))
                self._unfinished_text.clear()
                self._items.append(item)
            case {"type": "reasoning"}:
                self._items.append(item)

    def _text_of(self, part: object) -> str:
        match part:
            case {"type": "refusal", "refusal": str(text)}:
                self._refused = True
                return text
            case {"text": str(text)}:
                return text
        return ""

    def _end(self, kind: str, response: Response) -> None:
        self._on_usage(response.usage)
        sealed = {
            str(each.get("id")): each.get("encrypted_content") for each in response.output or ()
        }
        for item in filter(_is_bare_reasoning, self._items):  # LiteLLM sends it only at the end
            item["encrypted_content"] = sealed.get(str(item.get("id")))
        if kind == "response.failed":
            raise Rejection(response.error or "the response failed")
        if kind == "response.incomplete":
            ending = (response.incomplete_details or Incomplete()).reason or "incomplete"
            if len(self.calls) < self._calls_begun:
                self.open_call()  # it never runs, but shows that the cut fell inside a call
        elif len(self.calls) < self._calls_begun:
            raise BadStream("a tool call was begun and never finished")
        else:
            ending = "content_filter" if self._refused else "completed"
        self.ending, self.closed = ending, True

    def _on_usage(self, usage: object) -> None:
        counts = Usage(
            tokens(usage, "input_tokens"),
            tokens(usage, "output_tokens"),
            tokens(usage, "input_tokens_details", "cached_tokens"),
            tokens(usage, "input_tokens_details", "cache_write_tokens"),
            cost(usage),
        )
        self.draft.usage = counts if counts != Usage() else None


class Responses(Format):
    READER = ResponsesReader

    @staticmethod
    def route(base_path: str) -> str:
        return f"{base_path}/responses"

    def items(self, messages: Sequence[Message]) -> list[Json]:
        return [item for message in messages for item in self._items_of(message)]

    def _items_of(self, message: Message) -> list[Json]:
        content: str | list[Json] = message.content
        if message.images:
            content = [{"type": "input_text", "text": message.content}] + [
                {"type": "input_image", "image_url": data_url(image), "detail": "auto"}
                for image in message.images
            ]
        if message.role == "tool":
            result = {"type": "function_call_output", "call_id": portable_id(message.call_id)}
            return [result | {"output": content}]
        calls = map(_function_call, message.calls)
        if own := self.own_data(message):
            return [item | next(calls) if item["type"] == "function_call" else item for item in own]
        text = {"type": "message", "role": message.role, "content": content}
        return [text, *calls] if content else list(calls)

    def fields(self, request: Request, conversation: list[Any]) -> Json:
        header, cap = request.header, request.max_output_tokens
        tools = [
            {"type": "function", **msgspec.structs.asdict(tool), "strict": False}
            for tool in self.tools(request)
        ]
        # As an item, because newer models do not cache the field `instructions`.
        system = [{"role": "developer", "content": header.system}] if header.system else []
        reasoning = {"effort": header.reasoning_effort} if header.reasoning_effort else {}
        if not self.avoids("reasoning_summary") and header.reasoning_effort != "none":
            reasoning["summary"] = "auto"
        if mark := self.cache_mark():
            for items in filter(None, [system, conversation]):
                items[-1] = items[-1] | mark
        include = [] if self.avoids("encrypted_reasoning") else ["reasoning.encrypted_content"]
        keyed = not (self.is_claude or self.avoids("prompt_cache_key"))
        return {
            "model": header.model,
            "store": False,
            "prompt_cache_key": self.cache_key if keyed else None,
            "tools": tools or None,
            "input": system + conversation,
            "reasoning": reasoning or None,
            "include": include,
            "max_output_tokens": cap and max(cap, MIN_OUTPUT_TOKENS),
        }

    def blamed(self, complaint: str, nodes: Sequence[Node]) -> int:
        named = re.findall(r"rs_[\w-]+", complaint)
        for node in nodes:
            if any(item.get("id") in named for item in self.own_data(node.message) or ()):
                return node.origin
        return 0


def _function_call(call: ToolCall) -> Json:
    name, arguments = replayable(call)
    item = {"type": "function_call", "call_id": portable_id(call.id)}
    return item | {"name": name, "arguments": arguments}


def _is_bare_reasoning(item: Json) -> bool:
    """With only an id, which means nothing to a provider that stored nothing."""
    holds_any = item.get("encrypted_content") or item.get("content")
    return item["type"] == "reasoning" and not holds_any


def _without(item: Json, *fields: str) -> Json:
    return {name: value for name, value in item.items() if name not in fields}


FORMAT = Responses
