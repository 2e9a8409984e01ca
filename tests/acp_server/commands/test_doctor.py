import json

from conformance.model import bash, fail, say
from sandbox import GAPS


def examine(harness, *arguments, **more):
    done = harness.cli("doctor", "--json", *arguments, **more)
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report.pop("ok") else 1)
    return report


def faults(report):
    return {name: each["message"] for name, each in report.items() if each["status"] == "fault"}


def test_a_sound_set_up_passes_after_one_request_and_leaves_no_session(harness):
    harness.model.respond = lambda _: say("OK")

    report = examine(harness)

    assert (list(report), faults(report)) == (["provider", "sandbox", "storage"], {})
    assert "--context-window" in report["provider"]["message"]
    [request] = harness.model.requests
    assert {"bash", "edit", "grep"} <= request.tools.keys()
    assert f"{harness.model.url}/chat/completions, with no cred" in report["provider"]["message"]
    gaps = harness.session().meta["sandbox"]["gaps"]
    assert report["sandbox"].get("gaps", {}) == {gap: GAPS[gap] for gap in gaps}
    assert list(harness.home.rglob("*.zstd")) == []
    assert faults(examine(harness, "--store", "sqlite", cwd=harness.user_home)) == {}


def test_a_failing_provider_is_given_up_on_quickly(harness):
    harness.model.respond = lambda _: fail(502)

    done = harness.cli("doctor")

    assert (done.returncode, len(harness.model.requests)) == (1, 3)
    assert done.stdout.startswith("provider fault") and "502" in done.stdout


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


def test_it_names_the_kind_of_each_credential_and_runs_no_tool(harness):
    harness.model.respond = lambda _: bash("touch ran")
    options = ("--key-command", "echo secret", "--header", "X-Team: secret")

    status, message = examine(harness, *options)["provider"].values()

    assert status == "ok"
    assert "with a bearer token from --key-command, the header x-team" in message
    assert "secret" not in message and len(harness.model.requests) == 1
    assert not (harness.workspace / "ran").exists()


def test_it_finds_what_only_a_real_request_would(harness):
    no_tools = fail(400, {"error": {"message": "this model does not support tools"}})
    harness.model.respond = lambda asked: no_tools if asked.tools else say("OK")
    (harness.workspace / "token.sh").touch()

    assert "support tools" in faults(examine(harness))["provider"]
    assert "workspace" in faults(examine(harness, "--key-command", "sh token.sh"))["provider"]
    harness.model.will(say("OK"))
    assert "too few" in examine(harness, "--provider", "ollama")["provider"]["message"]
    harness.model.will(say('<tool_call>{"name": "bash"}</tool_call>'))
    status, message = examine(harness)["provider"].values()
    assert status == "warning" and "called no tool" in message


def test_no_sandbox_is_a_warning(harness):
    harness.model.will(say("OK"))

    assert examine(harness, "--sandbox", "danger-full-access")["sandbox"]["status"] == "warning"


def test_a_server_that_refuses_an_optional_field_is_sound(harness):
    refusal = fail(400, {"error": {"message": "Unrecognized request argument: stream_options"}})
    harness.model.respond = lambda asked: refusal if "stream_options" in asked.body else say("OK")

    assert faults(examine(harness)) == {}
    assert len(harness.model.requests) == 2


def test_it_refuses_the_key_command_that_a_session_would(harness):
    harness.model.respond = lambda _: say("OK")
    (cache := harness.root / "cache").mkdir()
    (cache / "mint").write_text(f"touch {cache}/ran; echo token")

    report = examine(harness, "--key-command", f"sh {cache}/mint", "--writable", cache)

    assert "which the model can change" in report["provider"]["message"]
    assert not (cache / "ran").exists()


FORGETFUL_STORE = """
from types import SimpleNamespace
from harness_core.api import STORE, Plugin

log = SimpleNamespace(location="nowhere", append=lambda events: None, close=lambda: None)
store = SimpleNamespace(create=lambda header: log)
PLUGIN = Plugin(lambda scope, config: scope.provide(STORE, store), provides=(STORE,))
"""


def test_another_plugins_store_is_no_fault(harness):
    harness.model.will(say("OK"))
    harness.plugin(FORGETFUL_STORE, "forgetful")

    report = examine(harness, *harness.patch('[[rows]]\nid = "store"\nplugin = "forgetful"\n'))

    assert (faults(report), report["storage"]["status"]) == ({}, "warning")
