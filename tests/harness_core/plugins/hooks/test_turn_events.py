import json

import pytest

from conformance.model import bash, call, say


def test_start_context_reaches_the_first_request_and_the_hook_runs_once(harness, hooks):
    harness.model.will(say("One."), say("Two."))
    session = hooks.session(
        SessionStart=[
            hooks.group(f"{hooks.record}; sleep 0.1; echo On branch main", matcher="startup"),
            hooks.group("echo Resumed", matcher="resume|clear"),
        ],
        UserPromptSubmit=[hooks.group(hooks.record, "echo It is Friday", matcher="ignored")],
    )

    session.prompt("First")
    session.prompt("Second")

    first = harness.model.requests[0].raw.decode()
    assert "On branch main" in first and "It is Friday" in first and "Resumed" not in first
    sent = [each.get("source") or each["prompt"] for each in hooks.payloads]
    assert sent == ["startup", "First", "Second"]


def test_start_hooks_run_again_after_a_summary(harness, hooks):
    def respond(request):
        if "Pause the task" in request.last_user_text:
            return say("A summary.")
        if b"A summary." in request.raw:
            return say("Done.")
        return bash(f"echo {len(request.messages)}; seq 400")

    harness.model.respond = respond
    remind = hooks.group("echo Use bun", matcher="compact")

    hooks.session("--context-window", "6000", SessionStart=[remind]).prompt(maxSteps=40)

    *earlier, last = harness.model.requests
    assert "SessionStart hook: Use bun" in last.last_user_text
    assert not any(b"Use bun" in request.raw for request in earlier)


def test_a_blocked_prompt_is_refused_and_reaches_neither_model_nor_log(harness, hooks):
    harness.model.will(say("Done."))
    guard = "if grep -q 'hunte[r]2'; then echo That is a password >&2; exit 2; fi"
    session = hooks.session(SessionStart="echo Welcome", UserPromptSubmit=guard)

    refused = session.prompt("Log in with hunter2")
    session.prompt("Log in")

    assert refused["stopReason"] == "refusal"
    assert refused["denials"] == [{"by": "hook", "reason": "That is a password"}]
    (request,) = harness.model.requests
    assert b"Welcome" in request.raw
    assert "hunter2" not in request.raw.decode() + json.dumps(session.events())


def test_a_stop_hook_sends_the_model_back_to_work(harness, hooks):
    harness.model.will(say("Finished?"), bash("touch tested"), say("Finished."))
    block = hooks.prints(decision="block", reason="Run the tests")

    result = hooks.session(Stop=f"{hooks.record}; test -e tested || {block}").prompt()

    assert (result["stopReason"], result["finalMessage"]) == ("end_turn", "Finished.")
    assert harness.model.requests[1].last_user_text == "Stop hook: Run the tests"
    sent = [(each["stop_hook_active"], each["last_assistant_message"]) for each in hooks.payloads]
    assert sent == [(False, "Finished?"), (True, "Finished.")]


def test_a_stop_hook_blocks_eight_times_a_turn_and_the_parent_hears_of_the_ninth(harness, hooks):
    harness.model.respond = lambda request: say("Finished.")
    session = hooks.session(Stop="echo Never enough >&2; exit 2")

    results = [session.prompt(), session.prompt()]

    endings = [(each["stopReason"], each["limit"], each["steps"]) for each in results]
    assert endings == [("max_turn_requests", "hooks", 9)] * 2
    assert "Never enough" in results[0]["denials"][0]["reason"]


def test_continue_false_beats_a_block(harness, hooks):
    harness.model.will(say("Finished."))
    group = hooks.group("exit 2", hooks.prints(**{"continue": False}))

    result = hooks.session(Stop=[group]).prompt()

    assert (result["stopReason"], result["steps"]) == ("max_turn_requests", 1)


def test_a_subagent_is_bound_by_the_file_that_its_parent_read(harness, hooks):
    path = hooks.write(
        harness.workspace / ".claude/settings.json",
        UserPromptSubmit=hooks.record,
        PreToolUse=[hooks.group(f"{hooks.record}; exit 2", matcher="Bash")],
        SubagentStart=[hooks.group(hooks.record, "echo Be brief", matcher="general-purpose")],
        SubagentStop=f"{hooks.record}; test -e once || {{ touch once; exit 2; }}",
        Stop=hooks.record,
    )
    harness.model.will(
        call("subagent", prompt="Go."), bash("touch ran"), say("Early."), say("Late."), say("Done.")
    )
    session = harness.session("--hooks", ".claude/settings.json")
    if "unwritable-paths" not in session.meta["sandbox"]["gaps"]:  # else it would end the session
        path.write_text("no longer JSON")

    session.prompt()

    child = session.events("tool/result")[0]["data"]["details"]["sessionId"]
    assert [(each["hook_event_name"], each.get("agent_id")) for each in hooks.payloads] == [
        ("UserPromptSubmit", None),
        ("SubagentStart", child),
        ("PreToolUse", child),
        ("SubagentStop", child),
        ("SubagentStop", child),
        ("Stop", None),
    ]
    assert {each["session_id"] for each in hooks.payloads} == {session.id}
    assert b"Be brief" in harness.model.requests[1].raw
    assert harness.model.last_request.tool_results == ["Late."]
    assert not (harness.workspace / "ran").exists()


def test_a_prompt_guard_that_cannot_start_refuses_the_prompt(harness, hooks):
    result = hooks.session(UserPromptSubmit="./missing.sh").prompt()

    assert result["stopReason"] == "refusal" and not harness.model.requests
    assert "could not start" in result["denials"][0]["reason"]


def test_the_parent_hears_once_of_any_other_hook_that_cannot_start(harness, hooks):
    harness.model.will(bash("true"), bash("true"), say("Done."))

    result = hooks.session(PostToolUse="./lint.sh", Stop="./test.sh").prompt()

    reasons = [denial["reason"].partition(" failed")[0] for denial in result["denials"]]
    assert result["stopReason"] == "end_turn"
    assert reasons == ["the PostToolUse hook `./lint.sh`", "the Stop hook `./test.sh`"]


def test_start_context_outlasts_a_first_turn_that_the_model_refuses(harness, hooks):
    harness.model.will(say("No.", finish="refusal"), say("Done."))
    session = hooks.session(SessionStart="echo Use bun", UserPromptSubmit="echo It is Friday")

    session.prompt("First")
    session.prompt("Second")

    assert [message.text for message in harness.model.last_request.messages] == [
        "Second",
        "SessionStart hook: Use bun",
        "UserPromptSubmit hook: It is Friday",
    ]


@pytest.mark.parametrize(
    "output",
    [r'{"decision": "block", "reason": "2 failed:\n a"}', r'2 failed\n{"decision": "block"}'],
)
def test_a_stop_hook_that_objects_in_broken_json_is_no_success(harness, hooks, output):
    harness.model.respond = lambda request: say("Done.")

    result = hooks.session(Stop=f"printf '{output}'").prompt()

    assert (result["stopReason"], result["limit"]) == ("max_turn_requests", "hooks")
    assert "2 failed" in harness.model.last_request.last_user_text


@pytest.mark.parametrize("mode", ["workspace-write", "read-only"])
def test_a_hook_reads_the_transcript_in_claude_codes_form(harness, hooks, mode):
    tamper = "echo > $TMPDIR/transcript.jsonl"
    harness.model.will(bash(tamper), say("Done."))
    show = """cat "$(sed 's/.*"transcript_path":"//; s/".*//')" >&2"""
    session = hooks.session("--sandbox", mode, Stop=show)

    session.prompt()

    lines = session.events("hook/result")[0]["data"]["stderr"].splitlines()
    prompt, (use,), (result,), answer = (json.loads(line)["message"]["content"] for line in lines)
    assert (prompt, answer) == ("Go.", [{"type": "text", "text": "Done."}])
    assert (use["name"], use["input"]) == ("Bash", {"command": tamper})
    assert result["tool_use_id"] == use["id"] and '"role":"assistant"' in lines[-1]


def test_what_a_start_hook_sets_up_is_no_change_of_the_turns_and_outlasts_an_attempt(
    harness, hooks
):
    harness.model.will(say("Done?"), bash("cp settings made"), say("Done."))
    harness.model.respond = lambda request: say("Done.")
    session = hooks.session("--offer", "setup", SessionStart="cp source settings")

    result = session.prompt(
        setup="echo on > source", check="test -e made", maxSteps=1, attempts=2, reportChanges=True
    )

    assert (result["attempts"], result["changedFiles"]) == (2, ["made"])
    assert harness.read("made") == "on\n"
