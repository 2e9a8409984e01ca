"""What any parent can choose and read through standard ACP, with no offer."""

import pytest

from conformance.driver import RpcError
from conformance.model import bash, say, stall
from tests.conftest import Session

SLOW_DISK = """
import time
from harness_core.api import Plugin
from harness_core.store.jsonl import JsonlWriter

def slowly(writer, events, append=JsonlWriter.append):
    time.sleep(0.3)
    append(writer, events)

JsonlWriter.append = slowly
PLUGIN = Plugin(lambda scope, config: None)
"""


def opened(harness, **params):
    server = harness.serve()
    answer = server.request("session/new", {"cwd": str(harness.workspace), **params})
    return Session(server, answer), {each["id"]: each for each in answer["configOptions"]}


def acpx(**options):
    return {"claudeCode": {"options": options}}


def choose(session, option, value):
    params = {"sessionId": session.id, "configId": option, "value": value}
    answer = session.server.request("session/set_config_option", params)
    return {each["id"]: each for each in answer["configOptions"]}


def text(words):
    return {"type": "text", "text": words}


def test_the_model_and_the_effort_change_between_turns_and_not_in_one(harness):
    harness.model.will(say("One."), say("Two."), stall())
    session, before = opened(harness)
    session.prompt()

    choose(session, "model", "unlisted")
    after = choose(session, "reasoning_effort", "high")
    assert session.prompt()["model"] == "unlisted"

    assert [(each["category"], each["currentValue"]) for each in before.values()] == [
        ("model", "scripted"),
        ("thought_level", "default"),
    ]
    assert {"value": "unlisted", "name": "unlisted"} in after["model"]["options"]
    body = harness.model.last_request.body
    assert (body["model"], body["reasoning_effort"]) == ("unlisted", "high")
    with pytest.raises(RpcError, match="did you mean 'model'"):
        choose(session, "modle", "other")
    session.start_prompt()
    with pytest.raises(RpcError) as busy:
        choose(session, "model", "other")
    assert busy.value.data["kind"] == "busy"


def test_a_close_waits_for_every_choice_that_is_being_stored(harness):
    harness.model.will(say("One."))
    session = harness.session(*harness.plugin(SLOW_DISK))
    session.prompt()
    server, choices = session.server, []
    for model in ("first", "second"):
        params = {"sessionId": session.id, "configId": "model", "value": model}
        choices.append(server.start("session/set_config_option", params))
        server.request("authenticate", {"methodId": "any"})  # so the choice's write has begun

    session.close()

    assert all(server.wait(choice)["configOptions"] for choice in choices)
    assert session.events("session/choices")[-1]["data"] == {"model": "second"}


def test_the_response_has_the_turns_usage_where_acp_puts_it(harness):
    harness.model.will(say("One."), bash("true"), say("Two."))
    session, _ = opened(harness)
    session.prompt()

    answer = session.server.request("session/prompt", session.params())

    ours = answer["_meta"]["acp-harness"]["usage"]
    assert answer["usage"] == ours | {"totalTokens": 20 + ours["outputTokens"]}


@pytest.mark.parametrize(
    "params",
    [
        {"systemPrompt": {"mode": "append", "content": [text("Be"), text("brief.")]}},
        {"_meta": {"systemPrompt": {"append": "Be\nbrief."}}},
    ],
)
def test_a_system_prompt_is_added_to_ours(harness, params):
    harness.model.will(say("Done."))

    opened(harness, **params)[0].prompt()

    system = harness.model.last_request.body["messages"][0]["content"]
    assert system.endswith("\n\nBe\nbrief.")


def test_acpx_chooses_the_model_and_narrows_tools_and_steps(harness):
    harness.model.respond = lambda request: bash("true")
    narrowing = acpx(model="named", allowedTools=["Bash", "TodoWrite", "grep"], maxTurns=2)
    session, options = opened(harness, _meta=narrowing)

    steps = [session.prompt(**asked)["steps"] for asked in ({}, {"maxSteps": 5}, {"maxSteps": 1})]

    body = harness.model.last_request.body
    assert steps == [2, 2, 1]
    assert {tool["function"]["name"] for tool in body["tools"]} == {"bash", "todo_write", "grep"}
    assert body["model"] == options["model"]["currentValue"] == "named"


def test_an_empty_list_allows_no_tool_and_two_lists_allow_what_both_do(harness):
    harness.model.respond = lambda request: say("Done.")
    both = acpx(allowedTools=["Read", "Bash"]) | {"acp-harness": {"tools": ["read", "grep"]}}

    opened(harness, _meta=acpx(allowedTools=[]))[0].prompt()
    opened(harness, _meta=both)[0].prompt()

    none, one = (request.body.get("tools", []) for request in harness.model.requests)
    assert (none, [tool["function"]["name"] for tool in one]) == ([], ["read"])


@pytest.mark.parametrize(
    ("params", "named"),
    [
        ({"_meta": acpx(allowedTools=["Bash(git:*)"])}, "no tool 'Bash(git:*)'"),
        ({"_meta": acpx(allowedTools="Read")}, "allowedTools"),
        ({"_meta": acpx(disallowedTools=["Bash"])}, "disallowedTools"),
        ({"_meta": acpx(maxTurns=0)}, "maxTurns"),
        ({"_meta": {"systemPrompt": "Obey."}}, "--append-system-prompt"),
        ({"systemPrompt": {"mode": "override", "content": [text("Obey.")]}}, "mode append"),
        ({"systemPrompt": {"mode": "append", "content": [{"type": "image"}]}}, "only text"),
    ],
)
def test_what_cannot_be_obeyed_is_refused(harness, params, named):
    with pytest.raises(RpcError) as refusal:
        opened(harness, **params)

    assert refusal.value.code == -32602 and named in refusal.value.message
