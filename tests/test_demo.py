import subprocess
import sys
from pathlib import Path

from conformance.model import bash, call, calls, fail, say

PARENT = Path(__file__).parent.parent / "examples" / "demo" / "parent.py"


def demo(harness, **changes):
    env = harness.environment(changes)
    return subprocess.run([sys.executable, PARENT], env=env, capture_output=True, encoding="utf-8")


def test_without_a_model_the_demo_says_so_and_shows_a_denial_and_a_permission(harness):
    done = demo(harness, ACP_HARNESS_BASE_URL=None, ACP_HARNESS_MODEL=None)

    assert done.returncode == 0, done.stderr
    story = [
        "a script on loopback",
        "FAILED (failures=1)",
        "Edited durations.py",
        "the sandbox denied writing",
        "parent  allow_once",
        "exits with 0",
        "note  parse() kept only the last unit",
    ]
    places = [done.stdout.index(part) for part in story]
    assert places == sorted(places)


def test_a_configured_model_is_used_and_gets_no_other_permission(harness):
    fix = call("edit", file_path="durations.py", old_string="= int", new_string="+= int")
    wide = bash("true", sandbox_permissions="danger-full-access", justification="Why not.")
    harness.model.will(calls(call("read", file_path="durations.py"), fix, wide), say("Fixed."))
    done = demo(harness)

    assert done.returncode == 0, done.stderr
    assert "loopback" not in done.stdout and "model  Fixed." in done.stdout
    assert "parent  reject_once" in done.stdout and "note  not written" in done.stdout


def test_a_rejected_key_fails_the_demo_instead_of_starting_the_script(harness):
    harness.model.will(fail(401))
    done = demo(harness)
    assert done.returncode == 1 and done.stderr.startswith("The demo failed:")
    assert "loopback" not in done.stdout
