import json
import signal
import subprocess

import pytest

from conformance.model import bash, call, calls, fail, say, stall

NO_MODEL = {"ACP_HARNESS_BASE_URL": None, "ACP_HARNESS_MODEL": None}


def as_json(harness, *arguments, **more):
    done = harness.cli("run", "--json", *arguments, **more)
    return done.returncode, json.loads(done.stdout)


def test_stdout_has_the_final_message_alone_and_stderr_a_line_per_step(harness):
    noisy = harness.plugin(
        "import os\nfrom harness_core.api import Plugin\nprint('noise')\nos.write(1, b'noise\\n')\n"
        "PLUGIN = Plugin(lambda scope, config: None)"
    )
    harness.model.will(calls(bash("touch made"), text="First this."), say("All\ndone."))

    done = harness.cli("run", *noisy, "--report-changes", "Make it.")

    assert (done.returncode, done.stdout) == (0, "All\ndone.\n")
    assert [line for line in done.stderr.splitlines() if line != "noise"][1:] == [
        'step 1: bash {"command": "touch made"}',
        "step 2: answer",
        "changed: made",
    ]


def test_progress_numbers_an_answer_that_is_stored_with_the_next_step(harness):
    harness.write("schema.json", '{"type": "array"}')
    harness.model.will(say("No."), say("No."), say("[]"))

    lines = harness.cli("run", "--output-schema", "schema.json", "Go.").stderr.splitlines()

    assert [line.partition(":")[0] for line in lines[1:]] == [
        *("step 1", "output-schema", "step 2", "output-schema", "step 3")
    ]


def test_quiet_says_nothing_and_progress_cannot_steer_a_terminal(harness):
    harness.model.respond = lambda _: say("Done.")
    assert harness.cli("run", "--quiet", "Go.").stderr == ""

    done = harness.cli("run", "--check", r"printf '\033[2J\n::error::x'; false", "Go.")

    assert "\x1b" not in done.stderr and "\n::" not in done.stderr
    assert done.stderr.count("check: You are not done") == 3


def test_json_is_one_object_with_the_result_fields(harness):
    schema = harness.root / "schema.json"
    schema.write_bytes(b'\xef\xbb\xbf{\r\n"type": "array"\r\n}\r\n')
    (harness.workspace / "sub").mkdir()
    harness.model.will(bash("touch made"), say("[1]"))

    status, result = as_json(
        harness,
        *("--cwd", "sub", "--output-schema", schema, "--check", "ls", "--report-changes", "-"),
        input="\ufeffLine one.\r\nLine two.\r\n",
    )

    assert (status, result["stopReason"], result["output"]) == (0, "end_turn", [1])
    assert (result["check"]["output"], result["changedFiles"]) == ("made\n", ["made"])
    assert result["sessionId"] in result["log"]
    assert harness.model.last_request.messages[0].text == "Line one.\nLine two.\n"
    harness.model.will(say("```json\n[1]\n```"))
    assert harness.cli("run", "--output-schema", schema, "Go.").stdout == "[1]\n"


@pytest.mark.parametrize(
    ("reply", "flags", "status", "ending"),
    [
        (fail(401), [], 1, "auth"),
        (say("Done."), ["--check", "false"], 1, "check_failed"),
        (stall(), ["--timeout", "0.5"], 1, "timeout"),
        (bash("true"), ["--max-steps", "2"], 3, "max_turn_requests"),
        (bash("true"), ["--max-tokens", "20"], 3, "max_tokens"),
        (say("No.", finish="refusal"), [], 3, "refusal"),
    ],
)
def test_only_end_turn_exits_with_zero(harness, reply, flags, status, ending):
    harness.model.respond = lambda _: reply

    exited, result = as_json(harness, *flags, "Go.")

    assert (exited, result.get("stopReason") or result["error"]["kind"]) == (status, ending)
    assert ("stopReason" in result) != ("error" in result)


def test_a_turn_that_is_stopped_for_a_cycle_says_so(harness):
    harness.model.respond = lambda _: bash("true")

    done = harness.cli("run", "--quiet", "Go.")

    assert done.returncode == 3 and "kept repeating the same calls" in done.stderr


def test_stderr_ends_with_the_output_of_the_check_that_failed(harness):
    harness.model.respond = lambda _: say("Done.")

    done = harness.cli("run", "--check", "seq 99; false", "Go.")

    *_, last_output, complaint = done.stderr.splitlines()
    assert last_output == "check's output: 99" and "exit code 1" in complaint


def test_a_subagents_steps_are_indented(harness):
    harness.model.will(call("subagent", prompt="Look."), say("Seen."), say("Done."))

    lines = harness.cli("run", "Go.").stderr.splitlines()

    assert lines[2:] == ["  step 1: answer", "step 2: answer"]


def test_protect_takes_several_globs(harness):
    harness.model.will(bash("touch a.lock"))
    harness.model.respond = lambda _: say("Done.")

    done = harness.cli("run", "--protect", "*.lock", "--protect", "tests", "Go.")

    assert done.returncode == 1 and "a.lock (added)" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ([], "no task"),
        (["-"], "empty"),
        (["--cwd", "missing", "Go."], "folder"),
        (["--output-schema", "missing", "Go."], "cannot read missing"),
        (["--output-schema", "broken", "Go."], "broken is not JSON"),
        (["--output-schema", "wide", "Go."], "save it as UTF-8"),
        (["--output-schema", "null", "Go."], "not a JSON Schema"),
        (["--check", "", "Go."], "blank"),
        (["--check", "a", "--check", "b", "Go."], "&&"),
        (["--max-steps", "0", "Go."], "maxSteps"),
        (["--timeout", "nan", "Go."], "timeoutSeconds"),
        (["--at-turn", "1", "Go."], "--fork"),
        (["--resume", "nobody", "Go."], "no session"),
        (["--replay", "any", "Go."], "no task"),
    ],
)
def test_bad_usage_exits_with_two_and_names_the_cause(harness, arguments, hint):
    harness.write("broken", "{")
    harness.write("null", "null")
    harness.write("wide", "{}".encode("utf-16"))

    done = harness.cli("run", *arguments)

    assert (done.returncode, done.stdout, harness.model.requests) == (2, "", [])
    assert hint in done.stderr and "Traceback" not in done.stderr


def test_a_missing_model_is_a_fault_of_set_up_also_in_json(harness):
    status, result = as_json(harness, "Go.", env=NO_MODEL)

    assert status == 2 and "no model is configured" in result["error"]["message"]


def test_a_run_that_cannot_begin_leaves_no_earlier_patch_behind(harness):
    harness.write("fix.patch", "of an earlier run")

    assert as_json(harness, "Go.", "--diff", "fix.patch", env=NO_MODEL)[0] == 2
    assert harness.read("fix.patch") == ""


def test_nobody_is_asked_for_a_permission(harness):
    wider = bash("touch made", sandbox_permissions="danger-full-access", justification="Why not.")
    harness.model.will(wider, say("Refused."))

    status, result = as_json(harness, "Go.")

    assert (status, len(result["denials"])) == (0, 1)
    assert not (harness.workspace / "made").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_the_turn_and_the_log_says_so(harness, number):
    harness.model.will(bash("touch started; sleep 600"))
    argv = [harness.executable, "run", "--json", "--quiet", "--report-changes", "Go."]
    with subprocess.Popen(
        argv, cwd=harness.workspace, env=harness.environment(), stdout=subprocess.PIPE
    ) as process:
        harness.wait_for_file("started")
        process.send_signal(number)
        result = json.load(process.stdout)

    assert (process.returncode, result["stopReason"]) == (130, "cancelled")
    assert result["changedFiles"] == ["started"]
    assert harness.read_log(result["log"])[-1]["data"]["stopReason"] == "cancelled"


def test_a_session_can_be_resumed_and_forked_from_anywhere(harness):
    def carry_on(*arguments):
        harness.model.will(bash("pwd"), say("Done."))
        done = harness.cli("run", "--json", *arguments, cwd=harness.root)
        request = harness.model.last_request
        assert request.tool_results[-1].strip() == str(harness.workspace)
        assert done.stderr.count("step ") == 2
        asked = [message.text for message in request.messages if message.role == "user"]
        return json.loads(done.stdout)["sessionId"], asked

    first, _ = carry_on("--cwd", harness.workspace, "One.")

    assert carry_on("--resume", first[:8], "Two.") == (first, ["One.", "Two."])
    fork, asked = carry_on("--fork", first, "--at-turn", "1", "Three.")
    assert fork != first and asked == ["One.", "Three."]


def test_a_replay_needs_no_model_and_fails_at_a_difference(harness):
    harness.write("fact", "old\n")
    harness.model.will(bash("cat fact"), say("Done."))
    recorded = as_json(harness, "--check", "true", "Go.")[1]["sessionId"]

    assert harness.cli("run", "--replay", recorded, env=NO_MODEL).returncode == 0
    harness.write("fact", "new\n")
    done = harness.cli("run", "--replay", recorded, env=NO_MODEL)
    assert done.returncode == 1 and "+new" in done.stdout


def test_dump_config_shows_the_headless_profile(harness):
    assert 'policy = "never"' in harness.cli("run", "--dump-config").stdout
