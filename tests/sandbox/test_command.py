"""`acp-harness sandbox -- COMMAND`."""

import re
import select
import signal
import socket
import subprocess
import time

import pytest

from tests.sandbox.world import SECRET, eventually, sleepers, unique_seconds


def test_streams_and_status_pass_through(harness):
    text = "line\n" * 100_000
    done = harness.cli("sandbox", "--", "sh", "-c", "cat; echo oops >&2; exit 7", input=text)
    assert (done.stdout, done.stderr, done.returncode) == (text, "oops\n", 7)
    assert harness.cli("sandbox", "--", "echo a | tr a b").stdout == "b\n"
    assert harness.cli("sandbox", "--", "kill -9 $$").returncode == 137


def test_a_tilde_that_the_shell_left_in_the_cwd_is_the_home(harness):
    (project := harness.user_home / "project").mkdir()

    assert harness.cli("sandbox", "--cwd=~/project", "--", "pwd").stdout == f"{project}\n"


def test_a_denial_is_explained_and_each_option_lifts_its_own(harness):
    outside = harness.root / "outside"
    outside.mkdir()
    (outside / "file").write_text(SECRET)
    with socket.create_server(("127.0.0.1", 0)) as server:
        for option, command in [
            (["--writable", outside], f"touch {outside}/new"),
            (["--readable", outside], f"cat {outside}/file"),
            (["--pass-env", "MY_*"], "printenv MY_SETTING"),
            (["--network"], f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"),
        ]:
            env = {"MY_SETTING": "x"}
            assert harness.cli("sandbox", "--", command, env=env).returncode == 1
            assert harness.cli("sandbox", *option, "--", command, env=env).returncode == 0
    assert (
        "the sandbox probably denied"
        in harness.cli("sandbox", "--", "cat", outside / "file").stderr
    )


@pytest.mark.parametrize("target", ["new", "./new", "../outside/new"])
def test_in_read_only_mode_the_options_that_a_denial_names_lift_it(harness, target):
    (outside := harness.root / "outside").mkdir()
    read_only, command = ("--sandbox", "read-only", "--readable", outside), ("--", "touch", target)

    told = harness.cli("sandbox", *read_only, *command).stderr
    named = re.search(r"\((--.*) would allow it\)", told)[1].split()

    assert harness.cli("sandbox", *read_only, *named, *command).returncode == 0
    assert ("--writable" in named) == ("outside" in target) == ("is outside" in told)


def test_no_glob_passes_a_provider_key(harness):
    keys = {"OPENAI_API_KEY": SECRET, "ACP_HARNESS_API_KEY": SECRET, "MINE": "passed"}
    shown = harness.cli("sandbox", "--pass-env", "*", "--", "env", env=keys).stdout
    assert "MINE=passed" in shown
    assert SECRET not in shown


def test_what_cannot_run_says_why(harness):
    for arguments, status, phrase in [
        ((), 2, "no command"),
        (("--cwd", "absent", "--", "true"), 2, "not a folder"),
        (("--", "no-such-program"), 127, "cannot run no-such-program"),
        (("--cwd", harness.user_home, "--", "true"), 125, "SANDBOX_UNAVAILABLE"),
    ]:
        done = harness.cli("sandbox", *arguments)
        assert (done.returncode, done.stdout) == (status, "")
        assert phrase in done.stderr


def test_a_signal_or_a_closed_pipe_ends_the_command(harness):
    def start(*argv):
        command = [harness.executable, "sandbox", "--", *argv]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen(command, env=harness.env, cwd=harness.workspace, **pipes)

    seconds = unique_seconds()
    with start("sleep", seconds) as sleeper:
        eventually(lambda: sleepers(seconds))
        sleeper.send_signal(signal.SIGINT)
        assert sleeper.wait(10) == 130
    assert not sleepers(seconds)
    with start("yes") as flood:
        flood.stdout.close()
        assert flood.wait(10) == 141
    with start("yes") as unread:
        select.select([unread.stdout], [], [], 20)
        time.sleep(0.2)  # for the pipe to fill
        unread.terminate()
        assert unread.wait(10) == 143
