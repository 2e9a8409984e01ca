"""The `agent` fixture: a real session, whose model makes the tool calls that a test names."""

import psutil
import pytest

from conformance.model import call, calls, say


class Agent:
    def __init__(self, harness, *options, **more):
        self.harness = harness
        self.session = harness.session(*options, **more)
        self.server = self.session.server

    def use(self, name, /, **arguments):
        """What the model is told."""
        return self.use_together(call(name, **arguments))[0]

    def use_together(self, *made):
        self.harness.model.will(calls(*made), say("Done."))
        self.turn = self.session.prompt()
        assert self.turn["stopReason"] == "end_turn"
        return self.harness.model.last_request.tool_results[-len(made) :]

    def bash(self, command, **more):
        return self.use("bash", command=command, **more)

    def read(self, name, **more):
        return self.use("read", file_path=str(name), **more)

    def edit(self, name, old, new, **more):
        return self.use("edit", file_path=str(name), old_string=old, new_string=new, **more)

    def write(self, name, content, **more):
        return self.use("write", file_path=str(name), content=content, **more)

    @property
    def details(self):
        return self.session.events("tool/result")[-1]["data"]["details"]

    @property
    def denials(self):
        return [(denial["by"], denial["tool"]) for denial in self.turn["denials"]]

    @property
    def peak_megabytes(self):
        with open(f"/proc/{self.server.pid}/status") as status:
            return next(int(line.split()[1]) for line in status if "VmHWM" in line) >> 10

    def running(self, name):
        """The live processes of this name that work in the workspace."""
        here = str(self.harness.workspace)
        processes = psutil.process_iter(["name", "cwd"])
        return [each for each in processes if each.info == {"name": name, "cwd": here}]


@pytest.fixture
def start_agent(harness):
    return lambda *options, **more: Agent(harness, *options, **more)


@pytest.fixture
def agent(start_agent):
    return start_agent()
