"""What a server rejects costs one retry, and is left out from then on."""

import base64
import json

import pytest

from conformance.model import bash, call, calls, fail, raw_call, say

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
ENCODED = base64.b64encode(PNG)
HTML = {"content-type": "text/html; charset=utf-8"}
THINKS = calls(bash("true"), reasoning="Hm.")


def rejected(message, status=400, **fields):
    return fail(status, {"error": {"message": message, **fields}})


def kept(request, prefix):
    """The numbers of the replies whose signed reasoning the request holds."""
    return [number for number in range(20) if f'"{prefix}_{number}"'.encode() in request.raw]


def test_encrypted_reasoning_is_dropped_from_the_named_item_on_even_after_a_resume(harness):
    words = "The encrypted content for item rs_2 could not be verified."
    harness.model.will(THINKS, THINKS, THINKS, rejected(words, code="invalid_encrypted_content"))
    harness.model.will(THINKS, say("Done."), say("Again."))
    run = ("run", "--json", "--provider", "openai")
    first = json.loads(harness.cli(*run, "Go.", env={"OPENAI_API_KEY": "k"}).stdout)
    harness.cli(*run, "--resume", first["sessionId"], "More.", env={"OPENAI_API_KEY": "k"})

    sent = [kept(request, "sealed") for request in harness.model.requests[3:]]
    assert sent == [[1, 2, 3], [1], [1, 4], [1, 4]]
    assert b"fc_call_2" not in harness.model.last_request.raw, "an id without its reasoning"


def test_thinking_is_dropped_by_us_where_a_gateway_drops_the_beta(providers, harness):
    unbound = rejected("messages.3.content.0: the block is bound to a different conversation")
    no_beta = rejected("thinking.adaptive.block_binding: Extra inputs are not permitted")
    harness.model.will(THINKS, THINKS, unbound, no_beta, THINKS, unbound, say("Done."))
    session = providers.session(
        "--model", "claude-opus-5-6", name="anthropic", retry={"attempts": 1}
    )
    session.prompt()

    requests = harness.model.requests[2:]
    assert [kept(each, "signature") for each in requests] == [[1, 2], [1, 2], [1], [1, 3], [1]]
    assert [b"block_binding" in each.raw for each in requests] == [False, True, False, False, False]
    assert session.events("provider/adapted")[-1]["data"]["noReasoning"]


def test_a_change_that_did_not_help_is_undone(providers, harness):
    echo = rejected("Bad request: {'stream_options': {}, 'messages': []}")
    harness.model.will(echo, echo, say("Hi."))
    session = providers.session()
    session.failure()
    session.prompt()

    assert ["stream_options" in each.body for each in harness.model.requests] == [True, False, True]


def test_mistrals_rules_are_met_once_it_has_named_them(providers, harness):
    def mistral(request):
        messages = request.body["messages"]
        if any("reasoning_content" in each for each in messages):
            return fail(
                422, {"detail": [{"type": "extra_forbidden", "loc": ["reasoning_content"]}]}
            )
        if any(len(each.get("tool_call_id", "123456789")) != 9 for each in messages):
            return rejected("Tool call id was x but must be a-z, A-Z, 0-9, with a length of 9.")
        if "tool user" in " ".join(each["role"] for each in messages):
            return rejected("Unexpected role 'user' after role 'tool'")
        return say("Done.")

    harness.model.will(calls(raw_call("bash", "{}", id="from_elsewhere"), reasoning="Hm."))
    harness.model.respond = mistral
    session = providers.session()
    session.prompt(maxSteps=1)

    assert session.prompt()["finalMessage"] == "Done."
    _, asked, result, *_ = harness.model.last_request.messages
    assert asked.calls[0].id == result.call_id


def test_images_follow_their_results_in_each_format(each_format, harness):
    (harness.workspace / "a.png").write_bytes(PNG)
    harness.model.will(calls(call("read", file_path="a.png"), bash("true")), say("A dot."))
    each_format.session().prompt()

    request = harness.model.last_request
    assert request.raw.count(ENCODED) == 1
    assert [message.role for message in request.messages][1:4] == ["assistant", "tool", "tool"]


@pytest.mark.parametrize(
    ("model", "blind"),
    [
        ("deepseek-v4-pro", rejected("It is listed as blind, so it gets none")),
        ("unknown", rejected("image input is not supported", 500)),
        ("unknown", rejected("Output of tool call should be 'Input text'")),
    ],
)
def test_a_model_that_cannot_see_is_told_of_the_image(providers, harness, model, blind):
    (harness.workspace / "a.png").write_bytes(PNG)
    harness.model.will(call("read", file_path="a.png"))
    harness.model.respond = lambda request: blind if ENCODED in request.raw else say("Pity.")
    providers.session("--model", model).prompt()

    assert "cannot see" in harness.model.last_request.tool_results[0]
    assert len(harness.model.requests) == (3 if model == "unknown" else 2)


CLEARER = """
import msgspec
from harness_core.api import REQUEST, Plugin

async def clear(call, proceed):
    wanted = call.turn.steps > 2 and call.turn.session.model_facts.clears_results
    start = msgspec.structs.replace(call.start, cleared_results=int(wanted))
    return await proceed(msgspec.structs.replace(call, start=start))

PLUGIN = Plugin(lambda scope, config: scope.add(REQUEST, clear))
"""


def test_claude_clears_the_same_results_each_time_unless_a_gateway_refuses(providers, harness):
    refusal = rejected("context_management: Extra inputs are not permitted")
    harness.model.will(THINKS, THINKS, THINKS, refusal, say("Done."))
    options = (*harness.plugin(CLEARER), "--model", "claude-opus-5-6")
    providers.session(*options, name="anthropic").prompt()

    edits = [each.body.get("context_management") for each in harness.model.requests]
    assert [x and x["edits"][0]["keep"]["value"] for x in edits] == [None, None, 1, 2, None]
    assert ["anthropic-beta" in x.headers for x in harness.model.requests] == list(map(bool, edits))


@pytest.mark.parametrize(
    "passing",
    [
        fail(500, "<html><style>body { background-image: none }</style>Server error</html>", HTML),
        fail(500, '\ufeff<!doctype html><img src="/images/down.png">', HTML),
        rejected("No healthy upstream for image llm-gateway:2", 502),
        rejected("Bad call", code="tool_use_failed", failed_generation='{"path": "image.png"}'),
    ],
)
def test_a_passing_failure_takes_nothing_away(providers, harness, passing):
    (harness.workspace / "a.png").write_bytes(PNG)
    harness.model.will(call("read", file_path="a.png"), passing, say("A dot."))
    session = providers.session()
    session.prompt()

    assert ENCODED in harness.model.last_request.raw and not session.events("provider/adapted")
