"""A scripted message as the server-sent events of each wire format."""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from conformance.model.replies import Speech

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_SLOT = "\0slot\0"


class Stream(NamedTuple):
    """The events before the text, one for each piece of it, and those after."""

    opening: list[bytes]
    deltas: list[bytes]
    closing: list[bytes]


def _json(value: Any) -> bytes:
    # Raw UTF-8, as providers send it. A lone surrogate becomes its JSON escape.
    return _encode(value).encode(errors="backslashreplace")


def _named(kind: str, **fields: Any) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (kind.encode(), _json({"type": kind, **fields}))


def _pieces(text: str, count: int) -> Iterator[str]:
    count = min(count, len(text))
    return (text[len(text) * n // count : len(text) * (n + 1) // count] for n in range(count))


def _deltas(speech: Speech, template: bytes) -> list[bytes]:
    """Fill in a template, because encoding whole events would slow the benchmark's model."""
    before, after = template.split(_json(_SLOT))
    return [before + _json(piece) + after for piece in _pieces(speech.text, speech.deltas)]


def _chat(speech: Speech, number: int) -> Stream:
    head = {"id": f"chatcmpl-{number}", "object": "chat.completion.chunk", "created": 1}

    def event(**fields: Any) -> bytes:
        return b"data: %s\n\n" % _json({**head, "model": "scripted", **fields})

    def delta(finish: str | None = None, **fields: Any) -> bytes:
        return event(choices=[{"index": 0, "delta": fields, "finish_reason": finish}])

    opening, closing = [delta(role="assistant", content="")], []
    if speech.reasoning is not None:
        opening.append(delta(reasoning_content=speech.reasoning))
    for index, call in enumerate(speech.calls):
        function = {"name": call.name, "arguments": ""}
        first = {"index": index, "id": call.id, "type": "function", "function": function}
        closing.append(delta(tool_calls=[first]))
        for piece in _pieces(call.arguments, 2):
            closing.append(delta(tool_calls=[{"index": index, "function": {"arguments": piece}}]))
    stop = "tool_calls" if speech.calls else "stop"
    closing.append(
        delta({"length": "length", "refusal": "content_filter"}.get(speech.finish, stop))
    )
    if speech.usage:
        read, written = speech.usage
        usage = {"prompt_tokens": read, "completion_tokens": written}
        closing.append(event(choices=[], usage={**usage, "total_tokens": read + written}))
    return Stream(opening, _deltas(speech, delta(content=_SLOT)), [*closing, b"data: [DONE]\n\n"])


def _anthropic(speech: Speech, number: int) -> Stream:
    index = 0

    def start(kind: str, **fields: Any) -> bytes:
        return _named("content_block_start", index=index, content_block={"type": kind, **fields})

    def delta(kind: str, **fields: Any) -> bytes:
        return _named("content_block_delta", index=index, delta={"type": kind, **fields})

    def stop() -> bytes:
        nonlocal index
        index += 1
        return _named("content_block_stop", index=index - 1)

    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "scripted"}
    first, last = {}, {}
    if speech.usage:
        first = {"usage": {"input_tokens": speech.usage[0], "output_tokens": 0}}
        last = {"usage": {"output_tokens": speech.usage[1]}}
    opening = [_named("message_start", message={**message, "content": [], **first})]
    deltas, closing = [], []
    if speech.reasoning is not None:
        opening.append(start("thinking", thinking="", signature=""))
        opening.append(delta("thinking_delta", thinking=speech.reasoning))
        opening += [delta("signature_delta", signature=f"signature_{number}"), stop()]
    if speech.text:
        opening.append(start("text", text=""))
        deltas = _deltas(speech, delta("text_delta", text=_SLOT))
        closing.append(stop())
    for call in speech.calls:
        closing.append(start("tool_use", id=call.id, name=call.name, input={}))
        closing += [delta("input_json_delta", partial_json=p) for p in _pieces(call.arguments, 2)]
        closing.append(stop())
    reasons = {"length": "max_tokens", "refusal": "refusal"}
    reason = reasons.get(speech.finish, "tool_use" if speech.calls else "end_turn")
    ending = _named("message_delta", delta={"stop_reason": reason, "stop_sequence": None}, **last)
    return Stream(opening, deltas, [*closing, ending, _named("message_stop")])


def _responses(speech: Speech, number: int) -> Stream:
    output: list[dict[str, Any]] = []

    def added(item: dict[str, Any]) -> bytes:
        return _named("response.output_item.added", output_index=len(output), item=item)

    def delta(kind: str, item: dict[str, Any], text: str, **where: int) -> bytes:
        place = {"item_id": item["id"], "output_index": len(output), **where}
        return _named(f"response.{kind}.delta", **place, delta=text)

    def done(item: dict[str, Any]) -> bytes:
        output.append(item)
        return _named("response.output_item.done", output_index=len(output) - 1, item=item)

    response: dict[str, Any] = {"id": f"resp_{number}", "object": "response", "model": "scripted"}
    opening = [_named("response.created", response={**response, "status": "in_progress"})]
    deltas, closing = [], []
    item: dict[str, Any]
    if speech.reasoning is not None:
        item = {"id": f"rs_{number}", "type": "reasoning", "summary": []}
        opening.append(added(item))
        opening.append(delta("reasoning_summary_text", item, speech.reasoning, summary_index=0))
        summary = [{"type": "summary_text", "text": speech.reasoning}]
        opening.append(done({**item, "summary": summary, "encrypted_content": f"sealed_{number}"}))
    if speech.text:
        item = {"id": f"msg_{number}", "type": "message", "role": "assistant"}
        opening.append(added({**item, "status": "in_progress", "content": []}))
        deltas = _deltas(speech, delta("output_text", item, _SLOT, content_index=0))
        content = [{"type": "output_text", "text": speech.text, "annotations": []}]
        closing.append(done({**item, "status": "completed", "content": content}))
    for call in speech.calls:
        item = {"id": f"fc_{call.id}", "type": "function_call"}
        item |= {"call_id": call.id, "name": call.name}
        closing.append(added({**item, "status": "in_progress", "arguments": ""}))
        closing += [delta("function_call_arguments", item, p) for p in _pieces(call.arguments, 2)]
        closing.append(done({**item, "status": "completed", "arguments": call.arguments}))
    response |= {"status": "completed", "output": output}
    if speech.finish != "stop":
        reason = "max_output_tokens" if speech.finish == "length" else "content_filter"
        response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    if speech.usage:
        read, written = speech.usage
        usage = {"input_tokens": read, "output_tokens": written}
        response["usage"] = {**usage, "total_tokens": read + written}
    closing.append(_named(f"response.{response['status']}", response=response))
    return Stream(opening, deltas, closing)


FORMATS: dict[str, Callable[[Speech, int], Stream]] = {
    "chat/completions": _chat,
    "messages": _anthropic,
    "responses": _responses,
}
