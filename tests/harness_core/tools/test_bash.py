import json
import tempfile
from pathlib import Path

import pytest

from conformance.model import bash, calls, say


def test_both_streams_come_in_order_and_a_failure_is_an_ordinary_result(agent):
    assert agent.bash("echo out; echo err >&2; exit 3") == "out\nerr\n[exit code 3]"
    assert agent.details == {"exitCode": 3, "signal": None, "timedOut": False}


def test_each_command_starts_afresh_in_the_workspace_with_empty_input(agent, harness):
    agent.bash("cd /; export LEFT=over")
    assert agent.bash('cat; echo "$PWD$LEFT"') == f"{harness.workspace}\n"


def test_a_signal_is_named(agent):
    assert agent.bash("kill -9 $$") == "[killed by signal 9]"


def test_a_timeout_is_reported_even_if_the_command_then_exits_cleanly(agent):
    result = agent.bash("trap 'exit 0' TERM; echo begun; sleep 60 & wait", timeout=1000)
    assert result == "begun\n[stopped at its timeout of 1000 ms]"
    assert agent.details == {"exitCode": 0, "signal": None, "timedOut": True}


def test_output_that_is_not_utf8_reaches_the_model(agent):
    assert agent.bash(r"printf 'a\377b\342\200\250c'") == "a\ufffdb\u2028c"


def test_a_command_is_never_taken_for_an_option_of_the_shell(agent):
    assert "--version: command not found" in agent.bash("--version")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"command": "echo \0"}, "cannot hold NUL"),
        ({"command": ": " + "x" * 3_000_000}, "put long text in files"),
        ({"command": "true", "timeout": -1}, ">= 1000"),
        ({"script": "true"}, "bash takes: command"),
    ],
)
def test_bad_arguments_get_cause_and_fix(start_agent, arguments, said):
    agent = start_agent("--context-window", "10000000")  # or compaction would remove the long call
    assert said in agent.use("bash", **arguments)
    assert agent.bash("echo still here") == "still here\n"


def test_two_sessions_get_the_same_result_for_long_output(start_agent):
    assert start_agent().bash("seq 100000") == start_agent().bash("seq 100000")


def test_a_detached_process_neither_delays_the_call_nor_outlives_the_session(agent, harness):
    assert agent.bash("setsid sleep 300 & echo ok") == "ok\n"
    harness.wait_until(lambda: agent.running("sleep"))
    agent.session.close()
    assert not agent.running("sleep")


@pytest.mark.parametrize("program", ["yes", "sleep 300"])
def test_cancel_kills_a_stubborn_command_and_answers_every_call(agent, harness, program):
    name = program.split()[0]
    harness.model.will(calls(bash(f"trap '' TERM; {program}; :"), bash("touch b"), bash("touch c")))
    prompt = agent.session.start_prompt()
    harness.wait_until(lambda: agent.running(name))
    agent.session.cancel()

    assert agent.bash("ls; echo next") == "next\n"
    assert agent.session.wait(prompt)["stopReason"] == "cancelled"
    assert len(harness.model.last_request.tool_results) == 4
    assert not agent.running(name)


def test_a_killed_server_leaves_no_command_behind(agent, harness):
    harness.model.will(bash("sleep 300"))
    agent.session.start_prompt()
    harness.wait_until(lambda: agent.running("sleep"))
    agent.server.signal(9)
    harness.wait_until(lambda: not agent.running("sleep"))


def test_the_first_request_is_small_and_differs_between_sessions_only_at_its_end(harness):
    server = harness.serve()
    harness.model.will(say("One."), say("Two."))
    server.new_session().prompt()
    # A read-only workspace in /tmp costs a session its private /tmp, which the prompt tells of.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        other = Path(folder).resolve()
        server.new_session(other, sandbox="read-only").prompt()

    first, second = harness.model.requests
    assert first.body["tools"] == second.body["tools"]
    shared = first.system.removesuffix(str(harness.workspace))
    assert second.system == shared + str(other)
    assert len(first.system + json.dumps(first.body["tools"], separators=(",", ":"))) < 9_000
