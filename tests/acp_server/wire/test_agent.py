import os
import threading

import pytest

from conformance.driver import RpcError, encode
from conformance.model import bash, calls, fail, held, say, stall

ALLOW = {"outcome": {"outcome": "selected", "optionId": "allow_once"}}


def escalated(command):
    return bash(command, sandbox_permissions="danger-full-access", justification="To test.")


def cancel_frame(session):
    return encode(method="session/cancel", params={"sessionId": session.id})


def prompt_frame(session, id):
    return encode(id=id, method="session/prompt", params=session.params())


def test_sessions_run_side_by_side_each_in_its_own_folder(harness):
    harness.model.respond = lambda request: (
        say(request.tool_results[0].strip())
        if request.tool_results
        else bash("touch here; until test -e go; do sleep 0.01; done; pwd")
    )
    server = harness.serve()
    folders = [harness.write(f"{name}/file", "").parent for name in "abc"]
    sessions = [server.new_session(folder) for folder in folders]
    prompts = [session.start_prompt() for session in sessions]
    for name in "abc":
        harness.wait_for_file(f"{name}/here")
    for name in "abc":
        harness.write(f"{name}/go", "")

    for session, prompt, folder in zip(sessions, prompts, folders, strict=True):
        assert session.wait(prompt)["stopReason"] == "end_turn"
        assert session.text == str(folder)


def test_a_second_prompt_is_refused_and_the_first_unharmed(harness):
    release = threading.Event()
    harness.model.will(held(say("First."), release))
    session = harness.session()
    first = session.start_prompt()

    busy = session.failure("Second.")
    release.set()

    assert (busy.code, busy.data) == (-32602, {"kind": "busy", "retryable": True})
    assert session.wait(first)["finalMessage"] == "First."
    assert len(harness.model.requests) == 1


def test_session_new_names_what_is_wrong(harness):
    server = harness.serve("--sandbox", "read-only")
    cwd = str(harness.workspace)
    for params, cause in [
        ({"cwd": "workspace"}, "absolute path of a folder"),
        ({"cwd": str(harness.write("file", ""))}, "absolute path of a folder"),
        ({"cwd": cwd, "additionalDirectories": [cwd]}, "--writable"),
        ({"cwd": cwd, "mcpServers": [{"name": "x", "command": "x"}]}, "--mcp"),
        ({"cwd": cwd, "_meta": {"acp-harness": {"modle": "x"}}}, "did you mean 'model'"),
        ({"cwd": cwd, "_meta": {"acp-harness": {"tools": ["bsh"]}}}, "did you mean 'bash'"),
        ({"cwd": cwd, "_meta": {"acp-harness": {"sandbox": "workspace-write"}}}, "not widen"),
    ]:
        with pytest.raises(RpcError, match=cause) as caught:
            server.request("session/new", params)
        assert caught.value.code == -32602
    assert server.request("session/new", {"cwd": cwd, "_meta": {"other": 1}})["sessionId"]


def test_a_prompt_holds_text_and_links_and_nothing_else(harness):
    harness.model.will(say("Seen."))
    session = harness.session()

    def send(*blocks):
        return session.server.request("session/prompt", {"sessionId": session.id, "prompt": blocks})

    send(
        {"type": "text", "text": "Fix"}, {"type": "resource_link", "name": "a", "uri": "file:///a"}
    )
    assert harness.model.last_request.last_user_text == "Fix\n[a](file:///a)"
    for blocks in [
        (),
        ({"type": "image", "data": "", "mimeType": "image/png"},),
        ({"type": "text"},),
    ]:
        with pytest.raises(RpcError, match="-32602"):
            send(*blocks)


def test_broken_unicode_leaves_frames_log_and_requests_valid(harness):
    harness.model.will(bash(r"printf 'a\377b'"), say("x\ud800y\u2028z"), say("Again."))
    session = harness.session()
    frame = encode(id="p", method="session/prompt", params=session.params("1\udc002\u20283@"))
    session.server.send_raw(frame.replace(b"@", b"\xff"))

    assert session.wait("p")["finalMessage"] == "x\ufffdy\u2028z"
    session.prompt()
    seen = [message.text for message in harness.model.last_request.messages]
    assert seen[0] == "1\ufffd2\u20283\ufffd"
    assert seen[2].strip() == "a\ufffdb"
    assert session.events("user/message")[0]["data"]["message"]["content"] == seen[0]


def test_a_cancel_in_the_same_write_hits_its_prompt_and_an_idle_one_hits_nothing(harness):
    harness.model.respond = lambda request: say("Fine.")
    session = harness.session()

    session.server.send_raw(prompt_frame(session, "a") + cancel_frame(session))
    assert session.wait("a")["stopReason"] == "cancelled"
    session.server.send_raw(cancel_frame(session) + prompt_frame(session, "b"))
    assert session.wait("b")["stopReason"] == "end_turn"


@pytest.mark.parametrize("reply", [stall("Half"), fail(429, headers={"retry-after": "60"})])
def test_cancel_request_ends_a_stream_or_a_wait_and_commits_nothing(harness, reply):
    harness.model.will(reply, say("Fine."))
    session = harness.session()
    session.server.send_raw(prompt_frame(session, 0))
    harness.model.wait_for_requests(1)

    session.server.notify("$/cancel_request", {"requestId": "0"})
    assert session.failure().data["kind"] == "busy"
    session.server.notify("$/cancel_request", {"requestId": 0})

    assert session.wait(0, timeout=5)["stopReason"] == "cancelled"
    session.prompt()
    assert session.text == "Fine."


def test_a_prompt_right_behind_a_cancel_waits_for_a_stubborn_command(harness):
    stubborn = bash("trap '' TERM; touch started; sleep 300")
    harness.model.will(calls(stubborn, bash("touch second"), bash("touch third")), say("Next."))
    session = harness.session()
    first = session.start_prompt()
    harness.wait_for_file("started")

    session.server.send_raw(cancel_frame(session) + prompt_frame(session, "next"))

    assert session.wait("next")["finalMessage"] == "Next."
    assert session.wait(first)["stopReason"] == "cancelled"
    assert [frame.get("id") for frame in session.server.frames[-3:]] == [first, None, "next"]
    results = harness.model.last_request.tool_results
    assert ["unknown" in text for text in results] == [True, False, False]
    assert ["not started" in text for text in results] == [False, True, True]
    assert os.listdir(harness.workspace) == ["started"]


def test_close_cancels_and_answers_the_prompt_first(harness):
    harness.model.will(stall())
    session = harness.session()
    prompt = session.start_prompt()
    harness.model.wait_for_requests(1)

    assert session.close() == {}
    assert session.server.frames[-2]["id"] == prompt
    assert session.wait(prompt)["stopReason"] == "cancelled"
    assert session.failure().code == -32002


def test_a_late_allow_runs_nothing(harness):
    harness.model.will(escalated("touch ran"), say("Fine."))
    session = harness.session()
    prompt = session.start_prompt()
    asked = session.server.wait_for(lambda frame: "toolCall" in frame.get("params", {}))

    session.server.send_raw(encode(id=asked["id"], result=ALLOW) + cancel_frame(session))
    assert session.wait(prompt)["stopReason"] == "cancelled"
    session.server.answer(asked["id"], ALLOW)

    assert session.prompt()["stopReason"] == "end_turn"
    assert os.listdir(harness.workspace) == []


@pytest.mark.parametrize(
    "answer",
    [
        {"result": {"outcome": {"outcome": "cancelled"}}},
        {"result": {"outcome": {"outcome": "cancelled", "optionId": "allow_once"}}},
        {"result": {"outcome": {"outcome": "selected", "optionId": "allow_always"}}},
        {"result": True},
        {"error": {"code": -32601, "message": "no such method"}},
        {"result": ALLOW, "error": {"code": 1, "message": "both"}},
        {},
    ],
)
def test_any_answer_but_allow_once_is_a_refusal_and_the_turn_goes_on(harness, answer):
    harness.model.will(escalated("touch ran"), say("I could not."))
    session = harness.session()
    prompt = session.start_prompt()
    asked = session.server.wait_for(lambda frame: "toolCall" in frame.get("params", {}))

    session.server.send_raw(encode(id=asked["id"], **answer))

    result = session.wait(prompt)
    assert (result["stopReason"], result["denials"][0]["by"]) == ("end_turn", "parent")
    assert os.listdir(harness.workspace) == []


def test_an_escalation_too_large_to_show_is_refused_unasked(harness):
    harness.model.will(escalated("touch ran #" + "x" * 70_000), say("Fine."))
    session = harness.session()
    session.server.answer_permissions("allow_once")

    session.prompt()

    assert session.server.permission_requests == []
    assert "too large" in harness.model.last_request.tool_results[0]
    assert os.listdir(harness.workspace) == []


def test_a_failure_changes_its_code_once_a_tool_has_run(harness):
    harness.model.will(fail(400), bash("true"), fail(400), fail(401))
    session = harness.session()

    before, after, rejected = session.failure(), session.failure(), session.failure()

    assert [error.code for error in (before, after, rejected)] == [-32603, -32010, -32000]
    assert "usage" not in before.data
    assert after.data["usage"] == {"inputTokens": 10, "outputTokens": 5}
    assert session.text == ""


def test_a_session_past_the_limit_is_refused_until_one_is_closed(harness):
    server = harness.serve()
    sessions = [server.new_session() for _ in range(2_000)]

    with pytest.raises(RpcError, match="2000 sessions are open"):
        server.new_session()
    sessions[0].close()
    assert server.new_session().id
