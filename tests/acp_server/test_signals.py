import signal
import subprocess

import pytest

from conformance.model import bash, say

WAIT = "touch started; until test -e go; do sleep 0.05; done; touch finished"


def hang_up(harness, send_signal):
    harness.wait_for_file("started")
    send_signal(signal.SIGHUP)
    harness.write("go", "")


@pytest.fixture
def nohup():
    """Children inherit an ignored signal, which is all that nohup arranges."""
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    yield
    signal.signal(signal.SIGHUP, before)


@pytest.mark.parametrize("arguments", [["run", "Go."], ["sandbox", "--", WAIT]])
def test_a_command_under_nohup_outlives_its_terminal(harness, nohup, arguments):
    harness.model.will(bash(WAIT), say("Done."))
    argv = [harness.executable, *arguments]

    with subprocess.Popen(argv, env=harness.environment(), cwd=harness.workspace) as process:
        hang_up(harness, process.send_signal)

    assert (process.returncode, harness.read("finished")) == (0, "")


def test_the_server_of_a_parent_under_nohup_outlives_the_terminal_too(harness, nohup):
    harness.model.will(bash(WAIT), say("Done."))
    session = harness.session()
    prompt = session.start_prompt()

    hang_up(harness, session.server.signal)

    assert session.wait(prompt)["stopReason"] == "end_turn"
