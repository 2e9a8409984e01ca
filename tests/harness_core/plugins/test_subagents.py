import json
import threading
from pathlib import Path

import psutil
import pytest
import zstandard

from conformance.model import bash, call, calls, fail, held, say, stall


def delegate(prompt, **more):
    return call("subagent", prompt=prompt, **more)


def children(session):
    return [event["data"]["details"] for event in session.events("tool/result")]


def header_of(log):
    return json.loads(zstandard.decompress(Path(log).read_bytes(), max_output_size=1 << 16))


def test_a_child_works_in_its_own_log_and_only_its_answer_comes_back(harness):
    harness.model.will(
        delegate("Count the files."),
        calls(bash("touch counted"), text="Counting now."),
        say("There are three."),
        say("Done."),
    )
    session = harness.session(instructions="Be terse.", model="other")

    result = session.prompt("The parent's own task.")

    parent, child, _, last = harness.model.requests
    assert [message.text for message in child.messages] == ["Count the files."]
    assert (child.system, child.tools) == (parent.system, parent.tools)
    assert "Be terse." in child.system and child.body["model"] == "other"
    assert last.tool_results == ["There are three."]
    assert (harness.workspace / "counted").exists()
    assert session.text == "Done."
    assert "Counting now." not in json.dumps(session.server.frames)
    assert result["usage"]["inputTokens"] == 40
    (details,) = children(session)
    header = header_of(details["log"])
    assert header["id"] == details["sessionId"] != session.id
    assert (header["lineage"], header["depth"]) == ({"kind": "subagent", "parentId": session.id}, 1)


@pytest.mark.parametrize("store", ["jsonl", "sqlite"])
def test_a_forked_child_sees_the_finished_turns_and_not_the_open_one(harness, store):
    harness.model.will(say("Noted."), delegate("Which colour?", fork=True), say("Teal."), say("Ok"))
    session = harness.session("--store", store)
    session.prompt("The colour is teal.")

    session.prompt("Ask a fork.")

    seen = [message.text for message in harness.model.requests[2].messages]
    assert seen == ["The colour is teal.", "Noted.", "Which colour?"]
    assert harness.model.last_request.tool_results == ["Teal."]


def test_a_fork_in_the_first_turn_starts_fresh(harness):
    harness.model.will(delegate("Look.", fork=True), say("Seen."), say("Done."))

    harness.session().prompt()

    assert [message.text for message in harness.model.requests[1].messages] == ["Look."]


def test_children_run_side_by_side_up_to_the_cap_and_answer_in_order(harness):
    release = threading.Event()
    harness.model.will(calls(*(delegate(f"task {n}") for n in range(3))))
    harness.model.respond = lambda request: held(say(f"did {request.last_user_text}"), release)
    cap = harness.patch('[[rows]]\nid = "subagent"\nconfig = { max_at_once = 2 }')
    session = harness.session(*cap)

    prompt = session.start_prompt()
    harness.model.wait_for_requests(3)
    with pytest.raises(TimeoutError):
        harness.model.wait_for_requests(4, timeout=0.3)
    release.set()
    session.wait(prompt)

    assert harness.model.last_request.tool_results == ["did task 0", "did task 1", "did task 2"]


def test_nesting_stops_at_the_depth_limit(harness):
    harness.model.respond = lambda request: (
        say(request.tool_results[0]) if request.tool_results else delegate("Deeper.")
    )
    session = harness.session()

    session.prompt()

    assert "nested only 2 deep" in session.text
    assert len(harness.model.requests) == 6


def test_a_child_has_no_more_tools_or_rights_than_its_parent(harness):
    escalation = {"sandbox_permissions": "workspace-write", "justification": "To write."}
    harness.model.will(
        delegate("Write."), bash("touch a"), bash("touch b", **escalation), say("No."), say("No.")
    )
    session = harness.session(sandbox="read-only", tools=["bash", "subagent"])
    session.server.answer_permissions("allow_once")

    result = session.prompt()

    assert harness.model.requests[1].tool_names == ["bash", "subagent"]
    assert list(harness.workspace.iterdir()) == []
    assert session.server.permission_requests == []
    assert [denial["by"] for denial in result["denials"]] == ["sandbox", "parent"]


def test_a_child_spends_its_parents_steps(harness):
    harness.model.will(delegate("Go on for ever."))
    harness.model.respond = lambda request: bash(f"echo {len(request.messages)}")
    session = harness.session()

    result = session.prompt(maxSteps=4)

    assert (result["stopReason"], len(harness.model.requests)) == ("max_turn_requests", 4)
    assert "maxSteps" in session.events("tool/result")[0]["data"]["message"]["content"]


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (say("Half of", finish="length"), "max_tokens"),
        (fail(400), "HTTP 400"),
        (say(" "), "reply is empty"),
    ],
)
def test_an_abnormal_ending_is_an_error_and_never_an_answer(harness, ending, cause):
    harness.model.will(delegate("Try."))
    harness.model.respond = lambda request: say("Sorry.") if request.tool_results else ending
    session = harness.session(*harness.patch('[[rows]]\nid = "retry"\ndisabled = true'))

    assert session.prompt()["stopReason"] == "end_turn"

    (result,) = session.events("tool/result")
    assert result["data"]["code"] == "SUBAGENT_FAILED"
    assert cause in result["data"]["message"]["content"]


def test_cancel_reaches_every_child_and_closes_it(harness):
    harness.model.will(calls(delegate("Sleep."), delegate("Stall.")))
    harness.model.respond = lambda request: (
        bash("touch started; sleep 300") if request.last_user_text == "Sleep." else stall()
    )
    session = harness.session()
    prompt = session.start_prompt()
    harness.wait_for_file("started")
    requests = harness.model.wait_for_requests(3)

    session.cancel()

    assert session.wait(prompt)["stopReason"] == "cancelled"
    assert psutil.Process(session.server.pid).children(recursive=True) == []
    assert next(each for each in requests if each.last_user_text == "Stall.").abandoned.wait(10)
    logs = list(harness.home.rglob("session.jsonl.zstd"))
    endings = [harness.read_log(log, "turn/end")[0]["data"]["stopReason"] for log in logs]
    assert endings == ["cancelled"] * 3


def test_another_provider_changes_nothing_that_the_model_is_offered(harness):
    harness.model.will(say("Hello."), delegate("Ping."), say("Done."))
    harness.session().prompt()
    elsewhere = harness.plugin(
        """
from harness_core.api import Plugin, Result
from harness_core.api import SUBAGENT

async def run(call):
    return Result(f"elsewhere: {call.arguments.prompt}")

PLUGIN = Plugin(lambda scope, config: scope.provide(SUBAGENT, run), provides=(SUBAGENT,))
"""
    )
    without_ours = harness.patch('[[rows]]\nid = "subagent-local"\ndisabled = true')

    harness.session(*elsewhere, *without_ours).prompt()

    usual, *_, swapped = harness.model.requests
    assert swapped.body["tools"] == usual.body["tools"]
    assert swapped.tool_results == ["elsewhere: Ping."]
