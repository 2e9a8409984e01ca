"""What the wire formats share in making a request."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar
from zlib import crc32

import msgspec

from harness_core.api import Image, Message, Node, Request, ToolCall, ToolSchema, events, parse_json
from harness_core.providers.reader import Reader

Json = dict[str, Any]

_UNPORTABLE = re.compile(r"[^A-Za-z0-9_-]")


class Adapted(events.Payload, frozen=True):
    """What requests to this model leave out or change from here on, because it rejected them.

    The pairs are spans of events whose reasoning is not sent back.
    """

    TYPE = "provider/adapted"
    provider: str
    model: str
    avoided: tuple[str, ...] = ()
    no_reasoning: tuple[tuple[int, int], ...] = ()
    no_images_up_to: int = -1
    no_tools: tuple[str, ...] = ()


class Format(ABC):
    """One session's requests to one model."""

    READER: ClassVar[type[Reader[Any]]]

    def __init__(self, adapted: Adapted, *, blind: bool = False, cache_key: str = "") -> None:
        self.provider, self.model = adapted.provider, adapted.model
        self.adapted = adapted
        self.cache_key = cache_key
        self.long_cache = False
        self.last_complaint = ""  # the rejection that was last adapted to
        self._blind = blind
        self._encoded: list[msgspec.Raw] = []  # the items of the first `_encoded_nodes` nodes
        self._encoded_nodes = 0
        self._encoded_for: tuple[int, Adapted] | None = None

    @staticmethod
    @abstractmethod
    def route(base_path: str) -> str: ...

    @staticmethod
    def default_output_tokens(context_window: int) -> int | None:
        return None

    @property
    def clears_results(self) -> bool:
        return False

    @abstractmethod
    def items(self, messages: Sequence[Message]) -> list[Json]:
        """What a stretch of the conversation becomes in a request."""

    @abstractmethod
    def fields(self, request: Request, conversation: list[Any]) -> Json:
        """Those that are None are left out. Only the conversation's latest items can be read."""

    def headers(self, request: Request) -> dict[str, str]:
        return {}

    def blamed(self, complaint: str, nodes: Sequence[Node]) -> int:
        """The origin of the message whose reasoning a rejection names, or 0."""
        return 0

    def body(self, request: Request) -> bytes:
        fields = self.fields(request, self._conversation(request)) | {"stream": True}
        return msgspec.json.encode({k: value for k, value in fields.items() if value is not None})

    def _conversation(self, request: Request) -> list[Any]:
        """Older items are encoded once, so that a late step costs little more than an early one."""
        nodes, settled = request.nodes, _settled(request.nodes)
        if self._encoded_for != (request.generation, self.adapted) or settled < self._encoded_nodes:
            self._encoded, self._encoded_nodes = [], 0
        older = self.items([self.as_sent(node) for node in nodes[self._encoded_nodes : settled]])
        self._encoded += [msgspec.Raw(msgspec.json.encode(item)) for item in older]
        self._encoded_nodes, self._encoded_for = settled, (request.generation, self.adapted)
        latest = nodes[settled:]
        if request.instruction:
            latest.append(Node(-1, request.instruction, 0, -1))
        return [*self._encoded, *self.items([self.as_sent(node) for node in latest])]

    def tools(self, request: Request) -> list[ToolSchema]:
        return [tool for tool in request.header.tools if tool.name not in self.adapted.no_tools]

    @property
    def is_claude(self) -> bool:
        """A gateway's name for it may be as short as "sonnet"."""
        return bool(re.search("claude|opus|sonnet|haiku|fable", self.model.lower()))

    @property
    def cache_life(self) -> str | None:
        """None unless the model is told what to cache."""
        if not self.is_claude or self.avoids("cache_control"):
            return None
        return "1h" if self.long_cache and not self.avoids("cache_ttl") else "5m"

    def cache_mark(self) -> Json:
        """Claude caches a request only up to each part that has this. Empty for other models."""
        if self.cache_life is None:
            return {}
        life = {"ttl": "1h"} if self.cache_life == "1h" else {}
        return {"cache_control": {"type": "ephemeral", **life}}

    def avoids(self, feature: str) -> bool:
        return feature in self.adapted.avoided

    @property
    def drops_unbound(self) -> bool:
        """Whether the provider is asked to drop thinking that no longer fits what precedes it."""
        return self.avoids("strict_binding") and not self.avoids("block_binding")

    def own_data(self, message: Message) -> Any:
        """The message's opaque data, unless another model made it."""
        opaque = message.opaque
        ours = opaque and (opaque.provider, opaque.model) == (self.provider, self.model)
        return opaque.data if opaque and ours else None

    def as_sent(self, node: Node) -> Message:
        message, adapted = node.message, self.adapted
        if any(first <= node.origin <= last for first, last in adapted.no_reasoning):
            message = msgspec.structs.replace(message, opaque=None)
        if message.images and (self._blind or node.origin <= adapted.no_images_up_to):
            content = f"{message.content}\n[The image is left out: this model cannot see it.]"
            message = msgspec.structs.replace(message, content=content, images=())
        return message


def _settled(nodes: Sequence[Node]) -> int:
    """How many come before the last reply but one. No later message joins them or marks them."""
    replies = 0
    for at in reversed(range(1, len(nodes))):
        before, message = nodes[at - 1].message, nodes[at].message
        is_blank = not (message.calls or message.content.strip())  # its neighbours may be joined
        if message.role == "assistant" and before.role != "assistant" and not is_blank:
            replies += 1
        if replies == 2:
            return at
    return 0


def ends_to_cache(messages: Sequence[Json]) -> list[int]:
    """Where this request ends, and where the last did: Claude looks back only 20 blocks for it."""
    replies = (at for at in reversed(range(len(messages))) if messages[at]["role"] == "assistant")
    return [at for at in (next(replies, 0) - 1, len(messages) - 1) if at >= 0]


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def replayable(call: ToolCall) -> tuple[str, str]:
    """Its name and arguments. One that a provider rejects would fail every later request."""
    name = _UNPORTABLE.sub("_", call.name)[:64] or "unnamed"
    try:
        arguments = parse_json(call.arguments)
    except ValueError:
        arguments = None
    if not isinstance(arguments, dict):
        return name, "{}"
    may_hold_half_a_pair = "\\ud" in call.arguments.lower()
    return name, msgspec.json.encode(arguments).decode() if may_hold_half_a_pair else call.arguments


def portable_id(call_id: str | None) -> str:
    """History may come from a provider whose ids this one refuses."""
    given = call_id or ""
    plain = _UNPORTABLE.sub("_", given)
    return given if plain[:40] == given else f"{plain[-31:]}_{crc32(given.encode()):08x}"
