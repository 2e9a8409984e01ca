import tempfile

import pytest

from conformance.model import say


def system_prompt(harness, *options):
    harness.model.will(say("Done."))
    assert harness.cli("run", "Go.", *options).returncode == 0
    return harness.model.last_request.system


@pytest.mark.parametrize(
    ("options", "said", "unsaid"),
    [
        ((), "write only in the working directory and $TMPDIR.", "change nothing"),
        ((), "No network but your own servers.", "change nothing"),
        (("--profile", "review"), "write only in $TMPDIR.", "Fix the cause"),
        (("--allow-host", "*.test"), "No network but *.test, your", "change nothing"),
        (("--network",), "write only in", "No network"),
        (("--allow-port", "5432"), "No network but localhost:5432, your", "change nothing"),
        (("--sandbox", "danger-full-access"), "Working directory", "write only"),
    ],
)
def test_where_nobody_can_grant_a_permission_the_model_is_told_what_is_closed(
    harness, options, said, unsaid
):
    system = system_prompt(harness, *options)

    assert said in system and unsaid not in system


def test_where_a_parent_can_the_mode_stays_out_of_the_prompt(harness):
    harness.model.will(say("One."), say("Two."))
    server = harness.serve()

    # In /tmp, a read-only workspace would cost the session its private /tmp, and the line on it.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as cwd:
        for mode in ("read-only", "workspace-write"):
            server.new_session(cwd, sandbox=mode).prompt()

    first, second = (request.system for request in harness.model.requests)
    assert first == second and "write only" not in first


def test_a_shared_tmp_is_not_called_private(harness):
    assert "/tmp is private" not in system_prompt(harness, "--writable", "/tmp")
