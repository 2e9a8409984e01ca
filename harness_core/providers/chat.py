"""Chat Completions, with the dialects of vendors, gateways and local servers."""

import json
from collections.abc import Sequence
from itertools import groupby, zip_longest
from typing import Any, ClassVar
from zlib import crc32

import msgspec

from harness_core.api import DeltaKind, Draft, Finish, Message, Request, ToolSchema, Usage
from harness_core.providers.formats import Format, Json, data_url, ends_to_cache, replayable
from harness_core.providers.reader import PartialCall, Reader, Rejection, cost, tokens

# What Gemini takes in place of a signature on a call that it did not make.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_FRAGMENT_FIELDS = {
    "reasoning.text": "text",
    "reasoning.summary": "summary",
    "thinking": "thinking",
}


class Function(msgspec.Struct):
    name: str | None = None
    arguments: str | Json | None = None


class CallDelta(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: Function | None = None
    extra_content: Json | None = None


class Block(msgspec.Struct):
    """Mistral's content is a list of these."""

    text: str | None = None
    thinking: "str | list[Block] | None" = None


class Delta(msgspec.Struct, gc=False):
    content: str | list[Block] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Json] | None = None
    thinking_blocks: list[Json] | None = None  # Claude's, as LiteLLM passes them on
    tool_calls: list[CallDelta] | None = None
    extra_content: Json | None = None


class Choice(msgspec.Struct, gc=False):
    delta: Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class Chunk(msgspec.Struct, gc=False):
    choices: list[Choice] | None = None
    usage: Any = None
    x_groq: Json | None = None
    error: Any = None


class ChatReader(Reader[Chunk]):
    decoder = msgspec.json.Decoder(Chunk)
    FINISHES: ClassVar[dict[str, Finish]] = {
        **dict.fromkeys(("stop", "tool_calls", "function_call", "eos", "end_turn"), "stop"),
        **dict.fromkeys(("length", "model_length", "model_context_window_exceeded"), "length"),
        "content_filter": "refusal",
    }

    def __init__(self, draft: Draft) -> None:
        super().__init__(draft)
        self._by_index: dict[int, int] = {}  # to a position in `calls`
        self._extra_content: dict[int, Json] = {}  # by that position
        self._details: list[Json] = []
        self._thinking_blocks: list[Json] = []
        self._reasoning_field = ""  # it must go back under the name that it came with
        self._refused = False

    def on_event(self, event: Chunk) -> None:
        if usage := event.usage or (event.x_groq and event.x_groq.get("usage")):
            self.draft.usage = _usage(usage) or self.draft.usage
        if event.error:
            raise Rejection(event.error)
        if not event.choices:
            return
        choice = event.choices[0]
        if choice.error:
            raise Rejection(choice.error)
        if choice.delta:
            self._on_delta(choice.delta)
        if choice.finish_reason:
            self._end(choice.finish_reason)

    def on_done(self) -> None:
        super().on_done()
        self._end("stop")

    def opaque(self) -> Json:
        extras = [self._extra_content.get(position) for position in range(len(self.calls))]
        data = {
            "reasoning_content": self._reasoning_field == "reasoning_content",
            "reasoning": self._reasoning_field == "reasoning" and not self._details,
            "reasoning_details": _joined_details(self._details),
            "thinking_blocks": _joined_details(self._thinking_blocks),
            "extra_content": extras if any(extras) else None,
        }
        return {name: value for name, value in data.items() if value}

    def _end(self, reason: str) -> None:
        if self.ending in (None, "stop", "tool_calls"):  # a later "stop" must not hide a cut
            self.ending = "content_filter" if self._refused else reason

    def _on_delta(self, delta: Delta) -> None:
        if delta.reasoning_content is not None:
            self._reasoning_field = "reasoning_content"
        elif delta.reasoning:
            self._reasoning_field = "reasoning"
        if reasoning := delta.reasoning_content or delta.reasoning:
            self.add("reasoning", reasoning)
        if isinstance(delta.content, list):
            self._on_content("text", delta.content)
        elif delta.content:
            self.add("text", delta.content)
        if delta.refusal:
            self._refused = True
            self.add("text", delta.refusal)
        if delta.reasoning_details or delta.thinking_blocks:
            self.count(len(str([delta.reasoning_details, delta.thinking_blocks])))
            self._details += delta.reasoning_details or ()
            self._thinking_blocks += delta.thinking_blocks or ()
        for part in delta.tool_calls or ():
            self._on_call(part)
        if delta.extra_content and self.calls:
            self._sign(len(self.calls) - 1, delta.extra_content)

    def _on_content(self, kind: DeltaKind, content: str | list[Block]) -> None:
        if isinstance(content, str):
            return self.add(kind, content)
        for block in content:
            if block.thinking:
                self._on_content("reasoning", block.thinking)
            if block.text:
                self.add(kind, block.text)

    def _on_call(self, part: CallDelta) -> None:
        function = part.function or Function()
        given = function.arguments
        arguments = json.dumps(given) if isinstance(given, dict) else given or ""
        position = self._position(part, function.name or "", arguments)
        if position is None:
            position = len(self.calls)
            self.open_call()
        if part.index is not None:
            self._by_index[part.index] = position
        call = self.calls[position]
        self.count(len(part.id or "") + len(function.name or ""))
        call.id, call.name = call.id or part.id or "", call.name or function.name or ""
        if arguments:
            self.add("arguments", arguments)
            call.arguments.append(arguments)
        if part.extra_content:
            self._sign(position, part.extra_content)

    def _position(self, part: CallDelta, name: str, arguments: str) -> int | None:
        """Of the call that `part` continues. Servers omit, repeat and reuse indexes and ids."""
        latest = len(self.calls) - 1 if self.calls else None
        if not (part.id or name or arguments) and part.index not in self._by_index:
            return latest  # a signature alone
        position = latest if part.index is None else self._by_index.get(part.index)
        if position is None:
            return None
        call = self.calls[position]
        if part.id and call.id and part.id != call.id:
            same_id = (at for at, other in enumerate(self.calls) if other.id == part.id)
            return next(same_id, None if name else position)
        return None if name and arguments.startswith("{") and _came_whole(call) else position

    def _sign(self, position: int, extra_content: Json) -> None:
        self.count(len(str(extra_content)))
        self._extra_content[position] = extra_content


class Chat(Format):
    READER = ChatReader

    @staticmethod
    def route(base_path: str) -> str:
        return f"{base_path}/chat/completions"

    def items(self, messages: Sequence[Message]) -> list[Json]:
        items: list[Json] = []
        for _, group in groupby(messages, lambda message: message.role):
            run = list(group)
            items += map(self._item, run)
            # Only a user's message can hold an image, and none may come between results.
            items += [_images_of(message) for message in run if message.images]
        if self.avoids("user_after_tool"):
            for at in reversed(range(1, len(items))):
                if (items[at - 1]["role"], items[at]["role"]) == ("tool", "user"):
                    items.insert(at, {"role": "assistant", "content": "I have the results."})
        return items

    def fields(self, request: Request, conversation: list[Any]) -> Json:
        header, effort, model = request.header, request.header.reasoning_effort, self.model
        if self.provider == "vertex" and "/" not in model:
            model = f"google/{model}"
        fields: Json = {"model": model}
        if self.provider == "openrouter":
            fields["reasoning"] = {"effort": effort} if effort else None
        elif self.provider == "deepseek" and effort == "none":
            fields["thinking"] = {"type": "disabled"}
        else:
            fields["reasoning_effort"] = effort
        if "gpt-" in model and not self.avoids("prompt_cache_key"):
            fields["prompt_cache_key"] = self.cache_key
        system: list[Json] = [{"role": "system", "content": header.system}] if header.system else []
        if mark := self.cache_mark():
            system = [_marked(each, mark) for each in system]
            for at in ends_to_cache(conversation):
                conversation[at] = _marked(conversation[at], mark)
        cap = "max_completion_tokens" if self.avoids("max_tokens") else "max_tokens"
        return fields | {
            "tools": list(map(_function, self.tools(request))) or None,
            "messages": system + conversation,
            cap: request.max_output_tokens,
            "stream_options": None if self.avoids("stream_options") else {"include_usage": True},
        }

    def _item(self, message: Message) -> Json:
        item: Json = {"role": message.role, "content": message.content}
        if message.role == "assistant":
            item |= self._assistant_fields(message)
        elif message.role == "tool":
            item["tool_call_id"] = self._call_id(message.call_id or "")
        return item

    def _call_id(self, given: str) -> str:
        return f"c{crc32(given.encode()):08x}" if self.avoids("long_call_ids") else given

    def _assistant_fields(self, message: Message) -> Json:
        data = self.own_data(message) or {}
        fields: Json = {}
        for name in ("reasoning_content", "reasoning"):
            if data.get(name) and not self.avoids("reasoning_text"):
                fields[name] = message.reasoning
        if self.provider == "deepseek":
            fields["reasoning_content"] = message.reasoning
        fields |= {x: data[x] for x in ("reasoning_details", "thinking_blocks") if x in data}
        needs_signature = self.provider in ("gemini", "vertex")
        extras = data.get("extra_content") or ([_UNSIGNED] if needs_signature else [])
        for call, extra in zip_longest(message.calls, extras[: len(message.calls)]):
            name, arguments = replayable(call)
            function = {"name": name, "arguments": arguments}
            entry = {"id": self._call_id(call.id), "type": "function", "function": function}
            signature = {"extra_content": extra} if extra else {}
            fields.setdefault("tool_calls", []).append(entry | signature)
        return fields


def _images_of(message: Message) -> Json:
    images = [{"type": "image_url", "image_url": {"url": data_url(x)}} for x in message.images]
    return {"role": "user", "content": images}


def _function(tool: ToolSchema) -> Json:
    if not tool.parameters.get("properties"):  # LM Studio needs it; Groq refuses `required: []`
        kept = {key: value for key, value in tool.parameters.items() if key != "required"}
        tool = msgspec.structs.replace(tool, parameters=kept | {"properties": {}})
    return {"type": "function", "function": tool}


def _marked(message: Json, mark: Json) -> Json:
    if not (content := message["content"]):
        return message
    *blocks, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return message | {"content": [*blocks, last | mark]}


def _came_whole(call: PartialCall) -> bool:
    if len(call.arguments) != 1:
        return False
    try:
        json.loads(call.arguments[0])
    except (ValueError, RecursionError):
        return False
    return True


def _joined_details(details: list[Json]) -> list[Json]:
    """Adjacent text or summary fragments of one index become one entry; the rest stay as sent."""
    joined: list[Json] = []
    for (kind, _), run in groupby(details, lambda each: (str(each.get("type")), each.get("index"))):
        fragments = list(run)
        if field := _FRAGMENT_FIELDS.get(kind):
            known = {k: v for each in fragments for k, v in each.items() if v not in (None, "")}
            fragments = [known | {field: "".join(str(each.get(field) or "") for each in fragments)}]
        joined += fragments
    return joined


def _usage(usage: object) -> Usage | None:
    read, written = tokens(usage, "prompt_tokens"), tokens(usage, "completion_tokens")
    if read is None and written is None:
        return None
    if read is not None and (total := tokens(usage, "total_tokens")) and total > read:
        written = max(written or 0, total - read)  # Gemini counts thinking in the total alone
    cached = tokens(usage, "prompt_tokens_details", "cached_tokens")
    return Usage(
        read,
        written,
        tokens(usage, "prompt_cache_hit_tokens") if cached is None else cached,
        tokens(usage, "prompt_tokens_details", "cache_write_tokens")
        or tokens(usage, "cache_creation_input_tokens"),
        cost(usage),
    )


FORMAT = Chat
