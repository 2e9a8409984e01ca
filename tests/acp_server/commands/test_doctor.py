import json

from conformance.model import fail, say
from sandbox import GAPS


def examine(harness, *arguments, **more):
    done = harness.cli("doctor", "--json", *arguments, **more)
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report.pop("ok") else 1)
    return report


def faults(report):
    return {name: each["message"] for name, each in report.items() if each["status"] == "fault"}


def test_a_sound_set_up_passes_after_one_small_request_and_leaves_no_session(harness):
    harness.model.respond = lambda _: say("OK")

    report = examine(harness)

    assert (list(report), faults(report)) == (["provider", "sandbox", "storage"], {})
    assert "--context-window" in report["provider"]["message"]
    [request] = harness.model.requests
    assert len(request.raw) < 500
    gaps = harness.session().meta["sandbox"]["gaps"]
    assert report["sandbox"].get("gaps", {}) == {gap: GAPS[gap] for gap in gaps}
    assert list(harness.home.rglob("*.zstd")) == []
    assert faults(examine(harness, "--store", "sqlite", cwd=harness.user_home)) == {}


def test_a_failing_provider_is_given_up_on_quickly(harness):
    harness.model.respond = lambda _: fail(503)

    done = harness.cli("doctor")

    assert (done.returncode, len(harness.model.requests)) == (1, 3)
    assert done.stdout.startswith("provider fault") and "503" in done.stdout


def test_each_fault_is_found_by_itself_and_names_its_fix(harness):
    harness.model.respond = lambda _: say("OK")
    (harness.root / "file").touch()
    blocked = harness.root / "file" / "home"

    [(part, message)] = faults(examine(harness, env={"ACP_HARNESS_BASE_URL": None})).items()
    assert part == "provider" and "--base-url" in message
    [(part, message)] = faults(examine(harness, "--home", blocked)).items()
    assert part == "storage" and "--home" in message
    [(part, message)] = faults(examine(harness, "--cwd", harness.user_home)).items()
    assert part == "sandbox" and "project folder" in message
    [(part, message)] = faults(examine(harness, "--sandbox", "readonly")).items()
    assert part == "config" and "read-only" in message


def test_no_sandbox_is_a_warning(harness):
    harness.model.will(say("OK"))

    assert examine(harness, "--sandbox", "danger-full-access")["sandbox"]["status"] == "warning"


def test_a_server_that_refuses_an_optional_field_is_sound(harness):
    refusal = fail(400, {"error": {"message": "Unrecognized request argument: stream_options"}})
    harness.model.respond = lambda asked: refusal if "stream_options" in asked.body else say("OK")

    assert faults(examine(harness)) == {}
    assert len(harness.model.requests) == 2
