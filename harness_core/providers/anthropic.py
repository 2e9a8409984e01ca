"""Anthropic Messages."""

import json
import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any, ClassVar

import msgspec

from harness_core.api import Draft, Finish, Message, Node, Request, ToolCall, Usage
from harness_core.providers.catalog import version
from harness_core.providers.formats import Format, Json, ends_to_cache, portable_id, replayable
from harness_core.providers.reader import BadStream, Reader, Rejection, cost, tokens

API_VERSION = "2023-06-01"  # gateways know no other, and we use nothing newer
VERTEX_API_VERSION = "2026-10-21"  # what Anthropic's SDK sends there
BINDING_BETA = "thinking-binding-controls-2026-08-01"
CLEARING_BETA = "context-management-2025-06-27"
DEFAULT_OUTPUT_TOKENS = 64_000
MIN_THINKING_BUDGET = 1024

_BUDGETS = {"minimal": MIN_THINKING_BUDGET, "low": 2048, "medium": 8192, "high": 16_384}
_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class Part(msgspec.Struct):
    """A block as it starts, a delta of one, or a delta of the message."""

    type: str = ""
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    partial_json: str | None = None
    stop_reason: str | None = None


class Event(msgspec.Struct):
    type: str = ""
    index: int = 0
    delta: Part | None = None
    content_block: Part | None = None
    message: Any = None
    usage: Any = None
    error: Any = None


class Block(msgspec.Struct):
    start: Part
    pieces: list[str] = []  # of its text, its thinking or its arguments
    signature: list[str] = []


class AnthropicReader(Reader[Event]):
    decoder = msgspec.json.Decoder(Event)
    FINISHES: ClassVar[dict[str, Finish]] = {
        **dict.fromkeys(("end_turn", "tool_use", "stop_sequence"), "stop"),
        **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
        "refusal": "refusal",
    }

    def __init__(self, draft: Draft) -> None:
        super().__init__(draft)
        self._blocks: list[Block] = []
        self._by_index: dict[int, Block] = {}
        self._counts: dict[str, int] = {}
        self._stop_reason: str | None = None

    def on_event(self, event: Event) -> None:
        if event.type == "content_block_delta" and event.delta:
            if (block := self._by_index.get(event.index)) is None:
                raise BadStream("a delta came before the start of its block")
            self._extend(block, event.delta)
        elif event.type == "content_block_start" and event.content_block:
            self._start(event.index, event.content_block)
        elif event.type == "message_start" and isinstance(event.message, dict):
            self._on_usage(event.message.get("usage"))
        elif event.type == "message_delta":
            self._stop_reason = (event.delta and event.delta.stop_reason) or self._stop_reason
            self._on_usage(event.usage)
        elif event.type == "message_stop":
            self._stop()
        elif event.type == "error" or event.error:
            raise Rejection(event.error or event.message)

    def opaque(self) -> list[Json] | None:
        """The blocks in their order, if any is signed. Calls are filled in from the message."""
        blocks: list[Json] = []
        for block in self._blocks:
            kind, content = block.start.type, "".join(block.pieces)
            if kind == "thinking":
                signature = "".join(block.signature)
                blocks.append({"type": kind, "thinking": content, "signature": signature})
            elif kind == "redacted_thinking":
                blocks.append({"type": kind, "data": block.start.data})
            elif kind == "tool_use":
                blocks.append({"type": kind})
            elif kind == "text":
                blocks += _text_blocks(content)
        return blocks if any(block["type"].endswith("thinking") for block in blocks) else None

    def _start(self, index: int, start: Part) -> None:
        self.count(len(repr(start)))
        self._blocks.append(block := Block(start))
        self._by_index[index] = block
        if start.type == "tool_use":
            block.pieces = self.open_call(start.id or "", start.name or "").arguments
        self._extend(block, start)

    def _extend(self, block: Block, delta: Part) -> None:
        if delta.text:
            self.add("text", delta.text)
            block.pieces.append(delta.text)
        elif delta.thinking:
            self.add("reasoning", delta.thinking)
            block.pieces.append(delta.thinking)
        elif delta.partial_json:
            self.add("arguments", delta.partial_json)
            block.pieces.append(delta.partial_json)
        if delta.signature:
            self.count(len(delta.signature))
            block.signature.append(delta.signature)

    def _stop(self) -> None:
        for block in self._blocks:
            if block.start.input and not block.pieces:  # a gateway sent the arguments whole
                block.pieces.append(json.dumps(block.start.input))
        self.ending, self.closed = self._stop_reason, True

    def _on_usage(self, usage: object) -> None:
        counts = self._counts
        for name in (*_INPUT_COUNTS, "output_tokens"):
            if (count := tokens(usage, name)) is not None:
                counts[name] = count
        if counts:
            fresh, read, written = map(counts.get, _INPUT_COUNTS)
            whole = None if fresh is None else fresh + (read or 0) + (written or 0)
            # A gateway prices what this event counts, which may be the output alone.
            counts_all = self._stop_reason and tokens(usage, "input_tokens") is not None
            dollars = cost(usage) if counts_all else None
            self.draft.usage = Usage(whole, counts.get("output_tokens"), read, written, dollars)


class Anthropic(Format):
    READER = AnthropicReader

    @staticmethod
    def route(base_path: str) -> str:
        return f"{base_path.removesuffix('/v1')}/v1/messages"  # its SDK takes a base without /v1

    @staticmethod
    def default_output_tokens(context_window: int) -> int:
        return max(min(DEFAULT_OUTPUT_TOKENS, context_window // 5), 1)

    @property
    def is_claude(self) -> bool:
        return True  # or a model that is made to pass for it

    @property
    def clears_results(self) -> bool:
        return version(self.model, "claude") >= (4, 0) and not self.avoids("context_management")

    def headers(self, request: Request) -> dict[str, str]:
        headers = {} if self.provider == "vertex" else {"anthropic-version": API_VERSION}
        betas = [BINDING_BETA] if self.drops_unbound else []
        if request.cleared_results and self.clears_results:
            betas.append(CLEARING_BETA)
        return headers | ({"anthropic-beta": ",".join(betas)} if betas else {})

    def items(self, messages: Sequence[Message]) -> list[Json]:
        """Neighbours on one side share a message, as the results of one reply must."""
        items: list[Json] = []
        for message in messages:
            blocks = self._blocks(message)
            if items and items[-1]["role"] == _side(message):
                items[-1]["content"] += blocks
            elif blocks:
                items.append({"role": _side(message), "content": blocks})
        return items

    def _blocks(self, message: Message) -> list[Json]:
        images = [
            {
                "type": "image",
                "source": {"type": "base64", "media_type": x.media_type, "data": x.data},
            }
            for x in message.images
        ]
        if message.role == "tool":
            result = {"type": "tool_result", "tool_use_id": portable_id(message.call_id)}
            content = [*_text_blocks(message.content), *images] if images else message.content
            return [result | {"content": content, "is_error": message.is_error}]
        if not (signed := self.own_data(message)):
            return [*_text_blocks(message.content), *images, *map(_tool_use, message.calls)]
        uses = map(_tool_use, message.calls)
        return [next(uses) if block["type"] == "tool_use" else block for block in signed]

    def fields(self, request: Request, conversation: list[Any]) -> Json:
        header, cap = request.header, request.max_output_tokens or DEFAULT_OUTPUT_TOKENS
        tools = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in self.tools(request)
        ]
        system = _text_blocks(header.system)
        if mark := self.cache_mark():
            # On blocks, because clouds and gateways may not know the field at the top level.
            ends = [conversation[at]["content"] for at in ends_to_cache(conversation)]
            for blocks in filter(None, [system, *ends]):
                blocks[-1] = blocks[-1] | mark
        on_vertex = self.provider == "vertex"  # which has the model in the path
        return {
            **({"anthropic_version": VERTEX_API_VERSION} if on_vertex else {"model": header.model}),
            "tools": tools or None,
            "system": system or None,
            "messages": conversation,
            "max_tokens": cap,
            "context_management": self._clearing(request),
            **self._thinking(header.reasoning_effort, cap),
        }

    def blamed(self, complaint: str, nodes: Sequence[Node]) -> int:
        sent = [node for node in nodes if self._blocks(self.as_sent(node))]
        origins = [next(run).origin for _, run in groupby(sent, lambda node: _side(node.message))]
        named = re.search(r"messages\.(\d{1,9})\.content", complaint)
        return origins[int(named[1])] if named and int(named[1]) < len(origins) else 0

    def _clearing(self, request: Request) -> Json | None:
        """`keep` grows with the conversation, so the cleared part stays put and the cache holds."""
        if not (request.cleared_results and self.clears_results):
            return None
        results = sum(node.message.role == "tool" for node in request.nodes)
        edit = {
            "type": "clear_tool_uses_20250919",
            "trigger": {"type": "input_tokens", "value": 1},
            "keep": {"type": "tool_uses", "value": max(results - request.cleared_results, 0)},
            "exclude_tools": ["skill"],
        }
        return {"edits": [edit]}

    def _thinking(self, effort: str | None, cap: int) -> Json:
        claude = version(self.model, "claude")
        if effort == "none":
            always_thinks = "fable" in self.model or (
                claude >= (5, 5) and "haiku" not in self.model
            )
            if not always_thinks:
                return {"thinking": {"type": "disabled"}}
            effort = "low"
        if (3, 0) <= claude < (4, 6):
            budget = min(_BUDGETS.get(effort, cap), cap // 2) if effort else 0
            enabled = {"type": "enabled", "budget_tokens": budget}
            return {"thinking": enabled} if budget >= MIN_THINKING_BUDGET else {}
        thinking: Json = {"type": "adaptive", "display": "summarized"}
        if self.drops_unbound:
            thinking["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
        elif not effort and claude < (5, 0):
            return {}
        return {"thinking": thinking, "output_config": {"effort": effort} if effort else None}


def _side(message: Message) -> str:
    return "assistant" if message.role == "assistant" else "user"


def _text_blocks(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text.strip() else []  # a blank one is refused


def _tool_use(call: ToolCall) -> Json:
    name, arguments = replayable(call)
    use = {"type": "tool_use", "id": portable_id(call.id), "name": name}
    return use | {"input": msgspec.Raw(arguments)}


FORMAT = Anthropic
