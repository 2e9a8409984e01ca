import json
import os
import subprocess
import sys

import psutil
import pytest

from conformance import peers
from conformance.model import ScriptedModel, bash, call, calls, say, shell, stall

DELEGATE = call("subagent", prompt="Make a file.")


def delegating(harness, command, *options, env=None, seconds=60):
    variables = ", ".join(f"{name} = {json.dumps(value)}" for name, value in (env or {}).items())
    patch = harness.patch(f"""
        [[rows]]
        id = "subagent-local"
        disabled = true
        [[rows]]
        id = "subagent-acp"
        config = {{ command = {json.dumps(command)}, env = {{ {variables} }}, seconds = {seconds} }}
    """)
    return harness.session(*patch, *options, env={"OPENAI_API_KEY": "hunter2"})


def ourselves(harness):
    model = ["--base-url", harness.model.url, "--model", "child"]
    return [harness.executable, "serve", *model, "--home", str(harness.root / "child-home")]


def test_our_own_server_does_the_task_off_the_wire_and_gets_no_permission(harness):
    wider = bash("touch ../out", sandbox_permissions="danger-full-access", justification="Please.")
    harness.model.will(DELEGATE, bash("touch made"), wider, say("Made it."), say("It is made."))
    session = delegating(harness, ourselves(harness))
    session.server.answer_permissions("allow_once")

    result = session.prompt()

    assert harness.model.last_request.tool_results == ["Made it."]
    assert (session.text, session.server.permission_requests) == ("It is made.", [])
    assert result["usage"] == {"inputTokens": 50, "outputTokens": 25}
    assert [denial["by"] for denial in result["denials"]] == ["parent"]
    assert (harness.workspace / "made").exists()
    assert not (harness.root / "out").exists()
    first, child = harness.model.requests[:2]
    assert (child.body["model"], child.body["tools"]) == ("child", first.body["tools"])


def test_a_read_only_session_has_a_read_only_subagent(harness):
    harness.model.will(DELEGATE, bash("touch made"), say("I could not."), say("Neither can I."))

    result = delegating(harness, ourselves(harness), "--sandbox", "read-only").prompt()

    assert [denial["by"] for denial in result["denials"]] == ["sandbox"]
    assert list(harness.workspace.iterdir()) == []


def test_an_unconfined_server_is_narrowed_to_the_parents_mode(harness):
    harness.model.will(DELEGATE, bash("touch ../out"), say("I could not."), say("Good."))

    delegating(harness, [*ourselves(harness), "--sandbox", "danger-full-access"]).prompt()

    assert harness.model.last_request.tool_results == ["I could not."]
    assert not (harness.root / "out").exists()


def test_cancel_reaches_the_agent_and_it_is_closed(harness):
    harness.model.will(DELEGATE, stall())
    session = delegating(harness, ourselves(harness))
    prompt = session.start_prompt()
    harness.model.wait_for_requests(2)

    session.cancel()

    assert session.wait(prompt, timeout=5)["stopReason"] == "cancelled"
    harness.wait_until(lambda: not psutil.Process(session.server.pid).children())
    (log,) = (harness.root / "child-home").rglob("*.zstd")
    assert harness.read_log(log)[-1]["data"]["stopReason"] == "cancelled"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["no-such-agent"], "cannot start"),
        (["sh", "-c", "echo key=$OPENAI_API_KEY in $PWD. >&2"], "key= in /."),
        (["yes"], "speaks ACP"),
        (None, "timeout of 1 s"),
    ],
)
def test_a_dead_flooding_or_slow_agent_is_a_tool_error(harness, command, cause):
    harness.model.will(DELEGATE)
    harness.model.respond = lambda request: say("It failed.") if request.tool_results else stall()

    delegating(harness, command or ourselves(harness), seconds=1).prompt()

    assert cause in harness.model.last_request.tool_results[0]


@pytest.mark.clients
@pytest.mark.timeout(900)
def test_dsh_does_the_task(harness, request):
    dsh = peers.PEERS["dsh"]
    dsh.install()
    if not peers.has_loopback_only():
        again = [sys.executable, "-m", "pytest", "-q", "-m", "clients", request.node.nodeid]
        subprocess.run(peers.loopback_only(again), cwd=request.config.rootpath, check=True)
        return
    harness.model.will(DELEGATE, say("Delegated."), DELEGATE, say("Refused."))
    with ScriptedModel() as theirs:
        theirs.respond = lambda asked: (
            shell(asked, "touch made")
            if asked.tool_names and not asked.tool_results
            else say("Made.")
        )
        argv, env = dsh.launch(theirs.url, harness.root / "dsh-home")
        session = delegating(harness, argv, env=env)

        session.wait(session.start_prompt(), timeout=120)
        assert harness.model.last_request.tool_results == ["Made."]
        assert (harness.workspace / "made").exists()

        session.server.new_session(sandbox="read-only").prompt()
        assert "does not take sandbox" in harness.model.last_request.tool_results[0]


def test_what_the_agent_cost_counts_against_the_budget(harness):
    harness.env["ACP_HARNESS_MODEL"] = "gpt-6.1-terra"
    harness.model.will(DELEGATE, say("Made it.", usage=(1_000_000, 5)), say("It is made."))
    child = [*ourselves(harness), "--model", "gpt-6.1-terra"]

    result = delegating(harness, child).prompt(maxCostUsd=0.1)

    assert (result["stopReason"], result["limit"]) == ("max_tokens", "maxCostUsd")


@pytest.mark.parametrize("budget", [{"maxTokens": 3_000}, {"maxCostUsd": 0.0001}])
def test_the_agent_stops_at_what_is_left_of_the_budget(harness, budget):
    harness.env["ACP_HARNESS_MODEL"] = "gpt-6.1-terra"
    steps = [calls(bash(f"echo {step}"), usage=(2_000, 5)) for step in range(5)]
    harness.model.will(calls(DELEGATE, usage=(1, 1)), *steps, say("Made it."))
    child = [*ourselves(harness), "--model", "gpt-6.1-terra"]

    result = delegating(harness, child).prompt(**budget)

    assert (result["stopReason"], result["limit"]) == ("max_tokens", *budget)
    assert len(harness.model.requests) == (3 if "maxTokens" in budget else 2)


def test_an_agent_that_knows_no_price_still_works_under_a_limit_on_cost(harness):
    harness.env["ACP_HARNESS_MODEL"] = "gpt-6.1-terra"
    harness.model.will(DELEGATE, say("Made it."), say("It is made."))

    delegating(harness, ourselves(harness)).prompt(maxCostUsd=1)

    assert harness.model.last_request.tool_results == ["Made it."]


def test_our_own_server_can_work_for_a_turn_that_may_revert(harness):
    harness.model.will(DELEGATE, say("Made it."), say("It is made."))

    delegating(harness, ourselves(harness)).prompt(revertOnFailure=True)

    assert harness.model.last_request.tool_results == ["Made it."]


def test_the_agent_is_not_looked_for_in_the_workspace(harness):
    harness.write(".venv/bin/acp-harness", "#!/bin/sh\nexit 1\n").chmod(0o755)
    folders = [harness.workspace / ".venv/bin", os.path.dirname(harness.executable)]
    harness.env["PATH"] = os.pathsep.join([*map(str, folders), harness.env["PATH"]])
    harness.model.will(DELEGATE, say("Made it."), say("It is made."))

    delegating(harness, ["acp-harness", *ourselves(harness)[1:]]).prompt()

    assert harness.model.last_request.tool_results == ["Made it."]
