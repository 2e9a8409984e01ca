"""Whatever a provider sends, however it is split: a sound reply or a typed error."""

import asyncio
import json
import re
from dataclasses import replace
from itertools import pairwise

import msgspec
import pytest
from hypothesis import given, settings, strategies as st

from conformance.model import bash, calls
from conformance.model.streams import FORMATS
from harness_core.api import Draft, HarnessError, Image, Message, Node, Request, ToolCall
from harness_core.log.events import RequestHeader
from harness_core.providers.anthropic import Anthropic
from harness_core.providers.chat import Chat
from harness_core.providers.config import Config
from harness_core.providers.endpoint import Endpoint
from harness_core.providers.formats import Adapted
from harness_core.providers.model import HttpModel
from harness_core.providers.responses import Responses
from harness_core.providers.routes import ROUTES as PROVIDER_ROUTES
from harness_core.providers.sse import EventParser

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
ROUTES = {"chat": "chat/completions", "anthropic": "messages", "responses": "responses"}
HEADER = RequestHeader("openai-compatible", "m", "Be good.")

WORDS = "type text thinking tool_use function_call reasoning message error usage index id name"
WORDS += " tool_calls extra_content reasoning_details reasoning.text content stop code \ud83d"
strings = st.sampled_from(WORDS.split()) | st.text(st.characters(exclude_categories=()), max_size=4)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | strings,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(strings, inner, max_size=3),
    max_leaves=5,
)
cuts = st.lists(st.integers(0, 4000), max_size=8)


def split(data, at):
    edges = sorted({0, len(data), *(cut % (len(data) + 1) for cut in at)})
    return [data[start:end] for start, end in pairwise(edges)]


def sound_events(wire):
    speech = calls(bash("é"), bash("b"), text="Hi 🎉", reasoning="Hm.")
    speech = replace(speech, calls=tuple(replace(each, id="c") for each in speech.calls), deltas=2)
    return [event for events in FORMATS[ROUTES[wire]](speech, 1) for event in events]


def outcome(wire, chunks):
    """The reply, once it has proved fit to store and to send back, or the error's kind."""

    class Response:
        status = 200

        async def aclose(self):
            pass

        async def __aiter__(self):
            for chunk in chunks:
                yield chunk

    class Scripted(Endpoint):
        async def post(self, body, headers, key):
            return Response()

    provider = next(name for name, route in PROVIDER_ROUTES.items() if route.wire == wire)
    config = Config(base_url="http://127.0.0.1", headers=("authorization: none",))
    endpoint = Scripted(provider, HEADER.model, config)
    format, draft = endpoint.format(Adapted(provider, HEADER.model)), Draft()
    model = HttpModel(endpoint, format)
    try:
        reply = asyncio.run(model.complete(Request(HEADER, [], 0, None, None), draft))
    except HarnessError as error:
        assert str(error).isprintable()
        return error.kind
    msgspec.json.encode([reply, draft.usage])
    said = Message("assistant", reply.text, calls=reply.calls, opaque=reply.opaque)
    nodes = [Node(0, message, 0, 0) for message in (Message("user", "Go."), said)]
    msgspec.json.decode(format.body(Request(HEADER, nodes, 1, None, None)))
    return reply


@seeded
@given(st.lists(st.sampled_from([b"data:", b"data: ", b"\n", b"\r", b"\r\n", b":", b"x"])), cuts)
def test_the_parser_agrees_with_a_plain_reading_under_any_split(pieces, at):
    stream, expected, lines = b"".join(pieces), [], []
    for line in [*re.split(rb"\r\n|\r|\n", stream), b""]:
        if line.startswith(b"data:"):
            lines.append(line[5:].strip())
        elif not line:
            expected.append(b"\n".join(lines).strip())
            lines = []
    parser = EventParser()
    events = [event for chunk in split(stream, at) for event in parser.feed(chunk)]

    assert events + parser.finish() == list(filter(None, expected))


@pytest.mark.parametrize("wire", ROUTES)
@settings(seeded, max_examples=40)
@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), st.sampled_from([b"", b"\xef\xbb\xbf"]), cuts)
def test_line_endings_a_bom_and_splits_change_nothing(wire, newline, bom, at):
    stream = b"".join(sound_events(wire))
    reply = outcome(wire, split(bom + stream.replace(b"\n", newline), at))

    assert reply == outcome(wire, [stream]) and reply.text == "Hi 🎉"


def mutated(value, data):
    if not (value and isinstance(value, dict | list) and data.draw(st.integers(0, 5))):
        return data.draw(values)
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    if isinstance(value, dict) and not data.draw(st.integers(0, 3)):
        key = data.draw(strings)
    value[key] = mutated(value.get(key) if isinstance(value, dict) else value[key], data)
    return value


@pytest.mark.parametrize("wire", ROUTES)
@seeded
@given(st.data(), cuts)
def test_a_damaged_stream_gives_a_sound_reply_or_a_typed_error(wire, data, at):
    events = sound_events(wire)
    for place in data.draw(st.sets(st.integers(0, len(events) - 1), min_size=1, max_size=3)):
        payload = events[place].partition(b"data: ")[2]
        damage = data.draw(st.sampled_from(["value", "value", "value", "bytes", "drop", "repeat"]))
        if damage == "value" and payload.startswith(b"{"):
            events[place] = (
                b"data: %s\n\n" % json.dumps(mutated(json.loads(payload), data)).encode()
            )
        elif damage == "bytes":
            offset = data.draw(st.integers(0, len(events[place])))
            events[place] = events[place][:offset] + data.draw(st.binary()) + events[place][offset:]
        else:
            events[place] *= 2 if damage == "repeat" else 0

    assert outcome(wire, split(b"".join(events), at)) not in ("internal", "timeout")


# How deep a decoder goes depends on Python's version, and on how much stack is in use.
@pytest.mark.parametrize("depth", [200, *range(900, 1001, 4), 5_000, 20_000, 100_000])
def test_deep_nesting_is_a_typed_error(depth):
    deep = b"[" * depth + b"]" * depth
    for wire, event in [
        ("chat", b'{"choices":[{"delta":{"content":"a","reasoning_details":[{"a":%s}]}}]}'),
        ("chat", b'{"error":%s}'),
        (
            "responses",
            b'{"type":"response.output_item.done","item":{"type":"reasoning","content":%s}}',
        ),
    ]:
        stream = [b"data: %s\n\n" % (event % deep), *sound_events(wire)]
        assert outcome(wire, stream) == "provider"


ENDLESS = {
    "chat": {"choices": [{"delta": {"reasoning_details": [{"data": "x" * 9999}]}}]},
    "anthropic": {"type": "content_block_start", "content_block": {"data": "x" * 9999}},
    "responses": {
        "type": "response.output_item.done",
        "item": {"type": "reasoning", "a": "x" * 9999},
    },
}


@pytest.mark.parametrize("wire", ROUTES)
def test_opaque_data_without_end_is_refused_at_the_size_limit(wire):
    chunks = iter([b"data: %s\n\n" % json.dumps(ENDLESS[wire]).encode() * 100] * 100)

    assert outcome(wire, chunks) == "provider"
    assert len(list(chunks)) > 60, "it read on past 32 MiB"


MESSAGES = [
    Message("user", "Go."),
    Message("assistant", "Hi."),
    Message("assistant", " "),
    Message("assistant", "", calls=(ToolCall("c", "bash", "{}"),)),
    Message("tool", "Ran.", call_id="c"),
    Message("tool", "Seen.", call_id="c", images=(Image("image/gif", "AAAA", 1, 1),)),
]


@pytest.mark.parametrize("shape", [Chat, Anthropic, Responses])
@seeded
@given(st.lists(st.sampled_from(MESSAGES), max_size=14), st.lists(st.integers(0, 14), min_size=1))
def test_a_request_does_not_depend_on_those_before_it(shape, messages, lengths):
    nodes = [Node(seq, message, 0, seq) for seq, message in enumerate(messages)]
    adapted = Adapted("p", "claude", avoided=("user_after_tool",))
    used = shape(adapted)
    for length in lengths:
        request = Request(HEADER, nodes[:length], 0, None, None)
        assert used.body(request) == shape(adapted).body(request)

    in_one_piece = msgspec.json.encode(used.fields(request, used.items(request.messages)))
    sent, expected = json.loads(used.body(request)), json.loads(in_one_piece)
    assert all(sent.get(name) == expected.get(name) for name in ("messages", "input"))
