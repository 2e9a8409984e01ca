"""What every command does when the ground under it fails."""

import subprocess

import pytest

from conformance.model import say


def shell(harness, script):
    argv = ["sh", "-c", script, harness.executable]
    return subprocess.run(
        argv, env=harness.environment(), cwd=harness.workspace, capture_output=True, text=True
    )


@pytest.mark.parametrize("command", ["run --quiet Go.", "serve --dump-config"])
def test_a_full_stdout_gets_one_line_and_exit_1(harness, command):
    harness.model.will(say("Done."))

    done = shell(harness, f'"$0" {command} > /dev/full')

    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "No space left" in done.stderr


@pytest.mark.parametrize("command", ["run Go.", "sandbox true", "doctor", "sessions list --cwd ."])
def test_a_deleted_current_folder_is_named(harness, command):
    done = shell(harness, f'rmdir "$PWD"; "$0" {command}')

    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "the current folder was deleted" in done.stderr


@pytest.mark.parametrize("command", ["sessions list", "serve --dump-config", "run --quiet Go."])
def test_a_closed_stdout_is_taken_as_output_that_nobody_wants(harness, command):
    harness.model.will(say("Done."))

    done = shell(harness, f'"$0" {command} >&-')

    assert (done.returncode, "Traceback" in done.stderr) == (0, False)


def test_with_stderr_closed_a_complaint_does_not_move_to_stdout(harness):
    done = shell(harness, '"$0" serve --profile missing 2>&-')

    assert (done.returncode, done.stdout) == (2, "")


def test_a_sandboxed_command_keeps_its_status_when_all_streams_are_closed(harness):
    done = shell(harness, """"$0" sandbox -- 'cat; echo out; echo err >&2; exit 7' <&- >&- 2>&-""")

    assert done.returncode == 7


def test_a_sandboxed_commands_two_streams_keep_their_order_in_one_file(harness):
    line = "for n in $(seq 500); do echo out $n; echo err $n >&2; done"

    done = shell(harness, f""""$0" sandbox -- '{line}' 2>&1""")

    assert done.stdout == "".join(f"out {n}\nerr {n}\n" for n in range(1, 501))
