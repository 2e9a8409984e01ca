"""The dialects of Chat Completions."""

import json

import pytest

from conformance.model import bash, calls, fail, say
from harness_core.api import Message, Node, Request, ToolSchema
from harness_core.log.events import RequestHeader
from harness_core.log.messages import Opaque
from harness_core.providers.chat import Chat
from harness_core.providers.formats import Adapted

DONE = "data: [DONE]\n\n"


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def part(arguments=None, name=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


A, B = '{"n": "a"}', '{"n": "b"}'
TWO_CALLS = {
    "no index": [part('{"n": ', "f", id="1"), part('"a"}'), part(B, "f", id="2")],
    "no index, interleaved": [part("", "f", id="1"), part(B, "f", id="2"), part(A, id="1")],
    "every index 0": [part(A, "f", id="1", index=0), part(B, "f", id="2", index=0)],
    "every index 0, no ids": [part(A, "f", index=0), part(B, "f", index=0)],
    "one id": [part(A, "f", id="1", index=0), part(B, "f", id="1", index=1)],
    "interleaved": [part("", "f", index=1), part(B, "f", index=2), part(A, index=1)],
    "name repeated": [
        part('{"n"', "f", index=0),
        part(': "a"}', "f", index=0),
        part(B, "f", index=1),
    ],
    "a new id on each delta": [part("", "f", id="1"), part(A, id="x"), part(B, "f", id="2")],
    "objects": [part({"n": "a"}, "f", index=0), part({"n": "b"}, "f", index=1)],
}


def test_calls_are_told_apart_however_a_server_numbers_them(providers, harness):
    server = providers.serve()
    for quirk, events in TWO_CALLS.items():
        harness.model.will(providers.stream(*events, delta("stop"), DONE), say("Done."))
        server.new_session().prompt()

        made = harness.model.last_request.messages[1].calls
        assert [(each.name, each.arguments) for each in made] == [("f", A), ("f", B)], quirk


HI = delta(content="Hi")
ENDINGS = {
    "no [DONE]": ([HI, delta("stop")], "end_turn"),
    "no finish reason": ([HI, DONE], "end_turn"),
    "no last blank line": ([HI, "data: [DONE]"], "end_turn"),
    "cut after the finish reason": ([HI, delta("stop"), 'data: {"usa'], "end_turn"),
    "comments": ([": keep-alive\n\n", HI, ": OPENROUTER PROCESSING\n\n", DONE], "end_turn"),
    "empty choices first": ([{"choices": []}, delta("", content="Hi"), DONE], "end_turn"),
    "noise after [DONE]": ([HI, DONE, "data: {\n\n"], "end_turn"),
    "finish reason repeated": ([HI, delta("length"), delta("stop"), DONE], "max_tokens"),
    "Gemini's filter": ([HI, delta("content_filter: PROHIBITED_CONTENT"), DONE], "refusal"),
    "Mistral's cut": ([HI, delta("model_length"), DONE], "max_tokens"),
    "refusal": ([delta(refusal="Hi"), delta("stop"), DONE], "refusal"),
}


def test_every_way_to_end_a_stream_gives_the_true_stop_reason(providers, harness):
    server = providers.serve()
    for quirk, (events, expected) in ENDINGS.items():
        harness.model.will(providers.stream(*events))
        session = server.new_session()

        assert (session.prompt()["stopReason"], session.text) == (expected, "Hi"), quirk


BROKEN = {
    "ended before the reply did": [HI],
    "reply is empty": [delta("stop"), DONE],
    "'insufficient_system_resource'": [HI, delta("insufficient_system_resource"), DONE],
    "'novel'": [HI, delta("novel"), DONE],
    "Upstream died": [HI, {"error": {"code": 502, "message": "Upstream died"}, **delta("error")}],
    "In a choice": [{"choices": [{"error": {"message": "In a choice"}}]}],
    "malformed": [HI, 'data: {"choices": [\n\n', DONE],
}


def test_a_broken_stream_is_retried_and_then_named(providers, harness):
    server = providers.serve(retry={"attempts": 2})
    for words, events in BROKEN.items():
        harness.model.will(*[providers.stream(*events)] * 2)
        session = server.new_session()
        error = session.failure()

        assert words in error.message and "attempt 2" in error.message
        assert (error.data["kind"], session.text) == ("provider", "")


def test_usage_is_read_in_each_dialect_and_the_last_value_wins(providers, harness):
    base = {"prompt_tokens": 50, "completion_tokens": 5}
    details = {"prompt_tokens_details": {"cached_tokens": 30, "cache_write_tokens": 10}}
    server = providers.serve()
    for usage, expected in [
        ({"prompt_cache_hit_tokens": 32}, {"cachedReadTokens": 32}),
        (details, {"cachedReadTokens": 30, "cachedWriteTokens": 10}),
        ({"total_tokens": 75, "prompt_tokens_details": None}, {"outputTokens": 25}),
        ({"prompt_cache_hit_tokens": "many"}, {}),
    ]:
        early = HI | {"usage": {"prompt_tokens": 1, "completion_tokens": 1}}
        late = delta("stop") | {"usage": base | usage}
        harness.model.will(providers.stream(early, late, {"choices": [], "usage": None}, DONE))

        got = server.new_session().prompt()["usage"]
        assert got == {"inputTokens": 50, "outputTokens": 5} | expected


def test_usage_in_a_last_event_without_its_blank_line_counts(providers, harness):
    last = {"choices": [], "usage": {"prompt_tokens": 50, "completion_tokens": 5}}
    harness.model.will(providers.stream(HI, delta("stop"), f"data: {json.dumps(last)}\n"))

    assert providers.session().prompt()["usage"] == {"inputTokens": 50, "outputTokens": 5}


def assistants(request):
    return [message for message in request.body["messages"] if message["role"] == "assistant"]


@pytest.mark.parametrize(
    ("name", "expected"), [("deepseek", ["Think.", ""]), ("openai-compatible", ["Think.", None])]
)
def test_reasoning_content_goes_back_to_those_that_demand_it(providers, harness, name, expected):
    harness.model.will(calls(bash("true"), reasoning="Think."), bash("true"), say("Done."))
    providers.session(name=name).prompt()

    replayed = assistants(harness.model.last_request)
    assert [message.get("reasoning_content") for message in replayed] == expected
    assert [message["content"] for message in replayed] == ["", ""]


def test_reasoning_goes_back_under_the_name_that_it_came_with(providers, harness):
    harness.model.will(providers.stream(delta(reasoning="Hm."), part(A, "f"), DONE), say("Done."))
    providers.session().prompt()

    (replayed,) = assistants(harness.model.last_request)
    assert replayed["reasoning"] == "Hm." and "reasoning_content" not in replayed


def test_claudes_signed_thinking_goes_back_to_litellm(providers, harness):
    def block(**fields):
        return delta(thinking_blocks=[{"type": "thinking", "index": 0, **fields}])

    events = [block(thinking="H"), block(thinking="m."), block(thinking="", signature="s")]
    harness.model.will(providers.stream(*events, part(A, "f"), DONE), say("Done."))
    providers.session().prompt()

    whole = {"type": "thinking", "index": 0, "thinking": "Hm.", "signature": "s"}
    assert assistants(harness.model.last_request)[0]["thinking_blocks"] == [whole]


def test_reasoning_in_the_content_is_never_text(providers, harness):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    server = providers.serve()
    for pieces, text, reasoning in [
        (["\n<thi", "nk>\nHm.\n</th", "ink>\n\nHi"], "Hi", "Hm."),
        (["<think>H</think><think>m.</think>Hi"], "Hi", "Hm."),
        (["Hm.\n</think>\n\nHi"], "Hi", "Hm."),
        ([[thinking], [{"type": "text", "text": "H"}], "i"], "Hi", "Hm."),
        (["Write <think>\n</think>\nfor it"], "Write <think>\n</think>\nfor it", None),
    ]:
        harness.model.will(providers.stream(*(delta(content=each) for each in pieces), DONE))
        session = server.new_session()
        session.prompt()

        (said,) = session.events("assistant/message")
        assert (session.text, said["data"]["message"].get("reasoning")) == (text, reasoning)


def test_groq_and_lm_studio_get_schemas_that_they_take_and_groqs_usage_is_read(providers, harness):
    tools = [ToolSchema("a", "", {"type": "object"}), ToolSchema("b", "", {"required": []})]
    request = Request(RequestHeader("ollama", "m", "", tuple(tools)), [], 0, None, None)
    sent = json.loads(Chat(Adapted("ollama", "m")).body(request))["tools"]
    assert [each["function"]["parameters"] for each in sent] == [
        {"type": "object", "properties": {}},
        {"properties": {}},
    ]

    usage = {"x_groq": {"usage": {"prompt_tokens": 7, "completion_tokens": 2}}}
    harness.model.will(providers.stream(HI, delta("stop") | usage))
    assert providers.session().prompt()["usage"] == {"inputTokens": 7, "outputTokens": 2}


def test_what_one_model_signed_is_not_sent_to_another():
    signed = Opaque("openrouter", "a", {"reasoning_details": [{"data": "sealed"}]})
    nodes = [Node(0, Message("assistant", "Hi.", opaque=signed), 0, 0)]

    def body(provider, model):
        request = Request(RequestHeader(provider, model, ""), nodes, 0, None, None)
        return Chat(Adapted(provider, model)).body(request)

    assert b"sealed" in body("openrouter", "a")
    assert b"sealed" not in body("openrouter", "b") + body("ollama", "a")


def test_gemini_gets_its_signatures_back_or_a_waiver(providers, harness):
    signed = {"google": {"thought_signature": "sig"}}
    events = [part(A, "f", id="1"), delta(tool_calls=[{"extra_content": signed}])]
    reply = providers.stream(*events, part(B, "f", id="2"), delta("stop"))
    harness.model.will(reply, bash("true"), say("Done."))
    providers.session(name="gemini").prompt()

    ours, unsigned = (message["tool_calls"] for message in assistants(harness.model.last_request))
    assert [each.get("extra_content") for each in ours] == [signed, None]
    assert "skip_thought_signature_validator" in json.dumps(unsigned)


def test_openrouter_gets_its_reasoning_details_back_joined(providers, harness):
    def fragment(**fields):
        detail = {"type": "reasoning.text", "index": 0, **fields}
        return delta(reasoning=fields.get("text"), reasoning_details=[detail])

    sealed = [{"type": "reasoning.encrypted", "index": 0, "data": data} for data in "xy"]
    events = [fragment(text="a\ud83c"), fragment(text="\udf89"), fragment(signature="s")]
    reply = providers.stream(*events, delta(reasoning_details=sealed), part(A, "f"), DONE)
    harness.model.will(reply, say("Done."))
    options = ("--model", "anthropic/claude-sonnet-5.6", "--reasoning-effort", "High")
    providers.session(*options, name="openrouter").prompt()

    request = harness.model.last_request
    joined = {"type": "reasoning.text", "index": 0, "text": "a🎉", "signature": "s"}
    assert assistants(request)[0]["reasoning_details"] == [joined, *sealed]
    assert request.body["reasoning"] == {"effort": "high"}


def test_a_field_that_the_server_refuses_is_changed_for_good(providers, harness):
    newer = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    extra = fail(422, {"detail": [{"type": "extra_forbidden", "loc": ["body", "stream_options"]}]})
    harness.model.will(fail(400, {"error": {"message": newer}}), extra, say("Hi."), extra)
    session = providers.session(max_output_tokens=99)
    session.prompt()

    assert "extra_forbidden" in session.failure().message
    first, _, _, last = (request.body for request in harness.model.requests)
    assert (first["max_tokens"], first["stream_options"]) == (99, {"include_usage": True})
    assert last["max_completion_tokens"] == 99
    assert not {"max_tokens", "stream_options"} & last.keys()
