"""Each way of installing gives a command that works away from the checkout."""

import os

import pytest

from conformance.bench.wheel import CHECKOUT, install, install_wheel
from conformance.driver import AgentProcess
from conformance.model import ScriptedModel, bash, say

pytestmark = [pytest.mark.clients, pytest.mark.timeout(600)]


def install_from_git(venv):
    return install(f"git+{CHECKOUT.as_uri()}", venv)


@pytest.mark.parametrize("installer", [install_wheel, install_from_git])
def test_the_installed_command_runs_a_confined_command(installer, tmp_path):
    command = installer(tmp_path / "venv")
    (workspace := tmp_path / "workspace").mkdir()
    env = {"PATH": os.defpath, "HOME": str(tmp_path / "home")}

    with ScriptedModel() as model:
        model.will(bash("echo in > inside; echo out > ../outside"), say("Done."))
        argv = [command, "serve", "--base-url", model.url, "--model", "scripted"]
        with AgentProcess(argv, env, cwd=workspace) as agent:
            agent.request("initialize", {"protocolVersion": 1})
            session = agent.request("session/new", {"cwd": str(workspace), "mcpServers": []})
            prompt = [{"type": "text", "text": "Write two files"}]
            result = agent.request(
                "session/prompt", {"sessionId": session["sessionId"], "prompt": prompt}
            )

    assert result["stopReason"] == "end_turn"
    assert (workspace / "inside").read_text() == "in\n"
    assert not (tmp_path / "outside").exists()
