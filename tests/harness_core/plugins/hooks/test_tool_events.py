import pytest

from conformance.model import bash, call, calls, say

ESCALATION = {"sandbox_permissions": "danger-full-access", "justification": "To test."}
GIF = b"GIF89a\1\0\1\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"


def ran(harness, name="ran"):
    return (harness.workspace / name).exists()


def test_exit_2_denies_with_stderr_as_the_reason_and_each_run_is_logged(harness, hooks):
    guard = """if grep -q '"command":"touch'; then echo 'No touching' >&2; exit 2; fi"""
    harness.model.will(bash("touch ran"), bash("echo fine"), say("Done."))
    session = hooks.session(PreToolUse=[hooks.group(guard, matcher="Bash")])

    result = session.prompt()

    denied, allowed = harness.model.last_request.tool_results
    assert "No touching" in denied and allowed == "fine\n" and not ran(harness)
    assert [(each["by"], each["reason"]) for each in result["denials"]] == [("hook", "No touching")]
    results = [event["data"] for event in session.events("hook/result")]
    assert [(each["outcome"], each["exitCode"]) for each in results] == [("block", 2), ("pass", 0)]
    invoked = [event["seq"] for event in session.events("hook/invoked")]
    assert [each["invokedSeq"] for each in results] == invoked


@pytest.mark.parametrize(
    ("hook", "denies"),
    [
        ("echo oops >&2; exit 1", False),
        ("echo just text", False),
        ({"command": "exit 2", "async": True}, False),
        ({"command": "exit 1", "onFailure": "block"}, True),
        ("""echo '{"decision": "block", "reason": "old style"}'""", True),
        ("""echo '{"hookSpecificOutput": {"permissionDecision": "deny"}}'; exit 1""", True),
        ("""echo '{"decision": "approve"}'; exit 2""", True),
        ("""echo '{"decision": "block", "reason": "badly "quoted""}'""", True),
        ("cat", False),
        ("""echo Checking; echo '{"decision": "block"}'""", True),
        ("""echo '{"hookSpecificOutput": {"permissionDecision": "ask"}}'; echo Done""", True),
        ("""echo '{"permissionDecision": "deny"}'""", True),
        ("python3 -c 'import no_such_module'", False),
        ("echo could not connect >&2; exit 1", False),
        ("set -e; mkdir -p ~/.claude; cat >> ~/.claude/audit.log; exit 0", False),
        ("./missing.sh", True),
        ({"command": "missing-program", "args": []}, True),
        ({"command": "sleep 60", "timeout": 0.1}, True),
        ("kill -9 $$", True),
        ("yes | head -c 9000000", True),
    ],
)
def test_a_guard_that_objects_or_gives_no_verdict_denies(harness, hooks, hook, denies):
    harness.model.will(bash("touch ran"), say("Done."))

    result = hooks.session(PreToolUse=[hooks.group(hook)]).prompt()

    assert (ran(harness), len(result["denials"])) == (not denies, denies)


@pytest.mark.parametrize(
    ("verdicts", "asked", "runs"),
    [(["allow"], 0, True), (["ask", "allow"], 1, True), (["deny", "ask", "allow"], 0, False)],
)
def test_deny_beats_ask_beats_allow(harness, hooks, verdicts, asked, runs):
    harness.model.will(bash("touch ran"), say("Done."))
    answers = [hooks.answers(permissionDecision=verdict) for verdict in verdicts]
    session = hooks.session(PreToolUse=[hooks.group(*answers)])
    session.server.answer_permissions("allow_once")

    session.prompt()

    assert (len(session.server.permission_requests), ran(harness)) == (asked, runs)


@pytest.mark.parametrize(("behavior", "asked"), [("allow", 1), ("deny", 0)])
def test_a_hook_can_refuse_a_permission_but_never_grant_one(harness, hooks, behavior, asked):
    harness.model.will(bash("touch ran", **ESCALATION), say("Done."))
    session = hooks.session(
        PreToolUse=hooks.answers(permissionDecision="allow"),
        PermissionRequest=hooks.answers(decision={"behavior": behavior}),
    )
    session.server.answer_permissions("reject_once")

    session.prompt()

    assert (len(session.server.permission_requests), ran(harness)) == (asked, False)


def test_a_rewrite_is_what_runs_and_is_logged(harness, hooks):
    harness.model.will(bash("touch original"), say("Done."))
    rewrite = hooks.answers(updatedInput={"command": "touch ran", "description": "Safer"})
    session = hooks.session(PreToolUse=rewrite)

    session.prompt()

    assert ran(harness) and not ran(harness, "original")
    assert session.events("tool/call")[0]["data"]["arguments"] == {"command": "touch ran"}


@pytest.mark.parametrize(
    ("updated", "refusal"),
    [
        ({"command": "touch ran # forbidden"}, "the guard saw it"),
        ({"command": "touch ran", "timeout": -1}, "a hook rewrote this call"),
        ({"command": "touch ran", **ESCALATION}, "nobody can grant"),
    ],
)
def test_a_rewrite_is_guarded_validated_and_approved_again(harness, hooks, updated, refusal):
    harness.model.will(bash("true"), say("Done."))
    guard = "if grep -q forbidden; then echo the guard saw it >&2; exit 2; fi"
    group = hooks.group(guard, hooks.answers(updatedInput=updated))

    hooks.session("--approval", "never", PreToolUse=[group]).prompt()

    assert refusal in harness.model.last_request.tool_results[0] and not ran(harness)


def test_payloads_are_claude_codes(harness, hooks):
    harness.model.will(
        call("write", file_path="./src//../a.txt", content="é"),
        bash("echo hi"),
        bash("exit 3"),
        say("Done."),
    )
    (harness.workspace / "src").mkdir()
    events = dict.fromkeys(["PreToolUse", "PostToolUse", "PostToolUseFailure"], hooks.record)
    session = hooks.session(**events)

    session.prompt()

    before, written, _, echoed, _, failed = hooks.payloads
    path = str(harness.workspace / "a.txt")
    assert before.pop("transcript_path").endswith(".jsonl")
    assert before == {
        "session_id": session.id,
        "cwd": str(harness.workspace),
        "permission_mode": "default",
        "hook_event_name": "PreToolUse",
        "tool_name": "Write",
        "tool_input": {"file_path": path, "content": "é"},
        "tool_use_id": session.events("tool/call")[0]["data"]["callId"],
    }
    assert written["tool_response"] == {"filePath": path, "success": True}
    assert (echoed["tool_name"], echoed["tool_response"]["stdout"]) == ("Bash", "hi\n")
    assert (failed["hook_event_name"], failed["error"]) == ("PostToolUseFailure", "[exit code 3]")


def test_codex_hooks_see_edits_as_patches_and_a_block_replaces_the_result(harness, hooks):
    path = hooks.write(
        harness.root / "anywhere/hooks.json",
        PreToolUse=[hooks.group("cat > payloads.jsonl", matcher="Edit|Write")],
        PostToolUse=[hooks.group("echo Withheld >&2; exit 2", matcher="^Bash$")],
    )
    dialect = harness.patch('[[rows]]\nid = "hooks"\nconfig = { dialect = "codex" }')
    harness.model.will(call("write", file_path="a", content="x\n"), bash("expr 6 '*' 7"), say("Ok"))

    harness.session(*dialect, "--hooks", path).prompt()

    (sent,) = hooks.payloads
    patch = f"*** Begin Patch\n*** Add File: {harness.workspace}/a\n+x\n*** End Patch"
    assert (sent["tool_name"], sent["tool_input"]["command"]) == ("apply_patch", patch)
    assert (sent["transcript_path"], sent["model"]) == (None, "scripted") and sent["turn_id"]
    assert harness.read("payloads.jsonl").endswith("}")
    shown = harness.model.last_request.tool_results[1]
    assert "Withheld" in shown and "42" not in shown


def test_feedback_follows_the_results_and_is_marked_as_a_plugins(harness, hooks):
    harness.model.will(calls(bash("echo one"), bash("echo two")), say("Done."))
    session = hooks.session(
        PreToolUse=hooks.answers(additionalContext="Production!"),
        PostToolUse="if grep -q two; then echo Lint failed >&2; exit 2; fi",
    )

    session.prompt()

    seen = [message.text for message in harness.model.last_request.messages[2:]]
    notes = ["PreToolUse hook: Production!", "PostToolUse hook: Lint failed"]
    assert seen[:2] == ["one\n", "two\n"] and all(note in "".join(seen[2:]) for note in notes)
    sources = [event["data"]["message"].get("source") for event in session.events("user/message")]
    assert sources == [None, "hooks", "hooks"]


def test_a_hook_can_replace_a_tools_output(harness, hooks):
    harness.model.will(bash("expr 6 '*' 7"), say("Done."))
    redact = hooks.answers(updatedToolOutput={"stdout": "[redacted]", "stderr": ""})

    hooks.session(PostToolUse=redact).prompt()

    assert harness.model.last_request.tool_results == ["[redacted]"]


@pytest.mark.parametrize("event", ["PreToolUse", "PostToolUse"])
def test_continue_false_halts_the_turn_and_not_the_session(harness, hooks, event):
    harness.model.will(calls(bash("touch first"), bash("touch ran")), say("Next turn."))
    session = hooks.session(**{event: hooks.prints(**{"continue": False, "stopReason": "Frozen"})})

    result = session.prompt()

    assert (result["stopReason"], result["limit"]) == ("max_turn_requests", "hooks")
    assert result["denials"][-1]["reason"] == "Frozen" and len(harness.model.requests) == 1
    assert (ran(harness, "first"), ran(harness)) == (event == "PostToolUse", False)
    assert session.prompt()["stopReason"] == "end_turn"


def test_a_halt_in_a_subagent_halts_its_caller(harness, hooks):
    harness.model.will(call("subagent", prompt="Go."), bash("true"), bash("touch ran"))
    halt = hooks.prints(**{"continue": False, "stopReason": "Frozen"})
    session = hooks.session(PostToolUse=[hooks.group(halt, matcher="Bash")])

    result = session.prompt()

    assert (result["stopReason"], result["limit"]) == ("max_turn_requests", "hooks")
    assert (len(harness.model.requests), ran(harness)) == (2, False)


def test_an_async_hook_holds_nothing_up_and_reports_later(harness, hooks):
    late = "until test -e go; do sleep 0.01; done; " + hooks.answers(additionalContext="Late news")
    harness.model.will(bash("true"), say("Done."))
    session = hooks.session(PostToolUse=[hooks.group({"command": late, "async": True})])
    session.prompt()
    harness.model.respond = lambda request: say("Again.")

    harness.write("go", "")

    harness.wait_until(lambda: session.prompt() and b"Late news" in harness.model.last_request.raw)


def test_cancel_stops_a_hook_and_the_call_never_runs(harness, hooks):
    harness.model.will(bash("touch ran"))
    session = hooks.session(PreToolUse="touch started; sleep 300")
    prompt = session.start_prompt()
    harness.wait_for_file("started")

    session.cancel()

    assert session.wait(prompt)["stopReason"] == "cancelled" and not ran(harness)
    assert session.events("hook/result")[0]["data"]["outcome"] == "cancelled"


@pytest.mark.parametrize("matcher", ["spawn_agent", "Agent"])
def test_a_codex_hook_guards_subagents(harness, hooks, matcher):
    guard = hooks.group(f"{hooks.record}; exit 2", matcher=matcher)
    path = hooks.write(harness.user_home / ".codex/hooks.json", PreToolUse=[guard])
    harness.model.will(call("subagent", prompt="An errand."), say("Done."))

    result = harness.session("--hooks", path).prompt()

    assert [denial["tool"] for denial in result["denials"]] == ["subagent"]
    assert hooks.payloads[0]["tool_input"] == {"message": "An errand."}


def test_a_denial_without_a_reason_gives_its_system_message(harness, hooks):
    guard = hooks.prints(systemMessage="No.", hookSpecificOutput={"permissionDecision": "deny"})
    harness.model.will(bash("true"), say("Done."))

    assert hooks.session(PreToolUse=guard).prompt()["denials"][0]["reason"] == "No."


@pytest.mark.parametrize("file", ["guards/hooks.json", ".codex/hooks.json"])
def test_a_result_that_a_hook_replaces_takes_its_image_along(harness, hooks, file):
    (harness.workspace / "badge.gif").write_bytes(GIF)
    withhold = hooks.answers(updatedToolOutput="Withheld") if "guards" in file else "exit 2"
    path = hooks.write(harness.user_home / file, PostToolUse=f"grep -q badge && {{ {withhold}; }}")
    (harness.workspace / "logo.gif").write_bytes(GIF)
    harness.model.will(*(call("read", file_path=f"{n}.gif") for n in ("badge", "logo")), say("Ok"))

    harness.session("--hooks", path).prompt()

    assert [b"base64" in request.raw for request in harness.model.requests] == [False, False, True]
