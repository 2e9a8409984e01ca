"""Changes a session's requests to meet a rejection.

Servers differ in what they accept, and a gateway hides which one it is. So a request holds all that
would help, and when a rejection names a part of it, later requests go without. The words here are
tried on every format: a change counts only if it makes the request differ.
"""

import re
from collections.abc import Iterator

import msgspec

from harness_core.api import Request, logger
from harness_core.providers.formats import Format, Json

_NO_BETAS = "(?i:anthropic.beta|invalid beta)"
_UNBOUND = "bound to a different conversation"
# What a request can do without, each with the words of a rejection that blames it.
_AVOIDABLE = {
    # Chat Completions
    "max_tokens": "'max_completion_tokens' instead",
    "stream_options": "stream_options",
    "reasoning_text": r"reasoning(_content)?\b",
    "long_call_ids": "with a length of 9",  # this and the next are Mistral's
    "user_after_tool": "role 'user' after role 'tool'",
    # Messages. Thinking is signed with all that came before it, which compaction changes. Without
    # the strict check, the provider itself drops the thinking that no longer fits.
    "strict_binding": _UNBOUND,
    "context_management": f"context_management|{_NO_BETAS}",
    # Responses, for models that do not reason; the first also for accounts that are not verified.
    "reasoning_summary": r"reasoning\.summary",
    "encrypted_reasoning": "Encrypted content is not supported",
    # Caching
    "cache_ttl": r"\bttl\b",
    "cache_control": "cache_control",
    "prompt_cache_key": "prompt_cache_key",
}
_BAD_REASONING = f"{_UNBOUND}|signature|encrypted|thinking`?[ _]block|of type 'reasoning'"
_ABOUT_IMAGES = r"(?i)image|multimodal|\bvision"
_TOOL_NUMBER = r"(?:tools|function_declarations)[.\[](\d+)"


def adapt(wire: Format, complaint: str, request: Request, *, final: bool) -> bool:
    """False if no change suggests itself. `final`: the request will not be repeated as it is."""
    before, sent = wire.adapted, (wire.body(request), wire.headers(request))
    changes = list(_cures(wire, complaint, request, final))
    wire.last_complaint = complaint
    for change in changes:
        wire.adapted = msgspec.structs.replace(before, **change)
        if (wire.body(request), wire.headers(request)) != sent:
            if "no_tools" in change:
                tool, why = wire.adapted.no_tools[-1], "the provider refuses it"
                logger().warning("an MCP tool is left out", tool=tool, why=why)
            return True
    wire.adapted = before
    return False


def _cures(wire: Format, complaint: str, request: Request, final: bool) -> Iterator[Json]:
    """Changes to `wire.adapted` that the rejection suggests, the mildest first."""
    adapted = wire.adapted
    last = request.nodes[-1].origin if request.nodes else -1

    def without_reasoning(first: int) -> Json:
        return {"no_reasoning": (*adapted.no_reasoning, (first, last))}

    if wire.drops_unbound and re.search(f"block_binding|{_UNBOUND}|{_NO_BETAS}", complaint):
        # A gateway does not pass the beta on, so we must drop the thinking ourselves.
        first = wire.blamed(wire.last_complaint, request.nodes)
        yield {"avoided": (*adapted.avoided, "block_binding")} | without_reasoning(first)
    if "schema" in complaint.lower() or "parameters" in complaint:
        named = {*re.findall(r"mcp__[\w-]+", complaint), *re.findall(_TOOL_NUMBER, complaint)}
        for number, tool in enumerate(wire.tools(request)):
            if tool.name.startswith("mcp__") and named & {tool.name, str(number)}:
                yield {"no_tools": (*adapted.no_tools, tool.name)}
    for feature, words in _AVOIDABLE.items():
        if re.search(words, complaint):
            yield {"avoided": (*adapted.avoided, feature)}
    if re.search(_BAD_REASONING, complaint):
        yield without_reasoning(wire.blamed(complaint, request.nodes))
        yield without_reasoning(0)
    # Servers refuse images in too many wordings, so before giving up always try without.
    if final or re.search(_ABOUT_IMAGES, complaint):
        yield {"no_images_up_to": last}
