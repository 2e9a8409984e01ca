"""A store that is not ours: nothing may read a session's log behind its back."""

import json
from pathlib import Path

import pytest

from conformance.model import bash, call, say

MANUAL = Path(__file__).parents[3] / "docs/reference/plugin-interface.md"
DECODE = MANUAL.read_text().partition("```python")[2].partition("```")[0]
LINES_STORE = """
from harness_core.api import ARCHIVE, HOME, STORE, Header, Past, Plugin

class Log:
    def __init__(self, folder, header, events):
        self.path, self.location = f"{folder}/{header.id}", f"lines:{header.id}"
        self.header, self.events = header, list(events)

    def append(self, events):
        self.events += events
        with open(self.path, "wb") as file:
            file.write(msgspec.json.Encoder().encode_lines([self.header, *self.events]))

    def close(self):
        pass

class Store:
    def __init__(self, folder):
        self.folder = folder

    def create(self, header):
        return Log(self.folder, header, [])

    def read(self, name):
        with open(f"{self.folder}/{name}", "rb") as file:
            header, *lines = file
        return Past(msgspec.json.decode(header, type=Header), list(map(decode, lines)))

    def resume(self, name):
        past = self.read(name)
        return Past(past.header, past.events, Log(self.folder, past.header, past.events))

def apply(scope, config):
    store = Store(scope.get(HOME))
    scope.provide(STORE, store)
    scope.provide(ARCHIVE, store)

PLUGIN = Plugin(apply, needs=(HOME,), provides=(STORE, ARCHIVE))
"""


@pytest.fixture
def run(harness):
    harness.home.mkdir()
    harness.plugin(DECODE + LINES_STORE, "lines")
    store = harness.patch('[[rows]]\nid = "store"\nplugin = "lines"\n')
    return lambda *arguments: json.loads(harness.cli("run", *arguments, "--json", *store).stdout)


@pytest.mark.parametrize("how", ["--resume", "--fork"])
def test_a_session_goes_on_and_its_subagent_sees_the_earlier_turn(harness, run, how):
    harness.model.will(say("It is 7."))
    first = run("Think of a number.")
    harness.model.will(call("subagent", prompt="Which?", fork=True), say("7"), say("Done."))

    second = run("Ask a subagent.", how, first["sessionId"])

    assert (second["stopReason"], second["log"]) == ("end_turn", f"lines:{second['sessionId']}")
    seen = [message.text for message in harness.model.requests[-2].messages]
    assert seen[:2] == ["Think of a number.", "It is 7."] and seen[-1].endswith("Which?")


def test_a_protected_file_is_still_owed_after_a_resume(harness, run):
    harness.write("test_it.py", "assert False\n")
    harness.model.will(bash("echo > test_it.py"))
    harness.model.respond = lambda _: say("Done.")
    first = run("Fix it.", "--protect", "test_it.py")

    second = run("Go on.", "--protect", "test_it.py", "--resume", first["sessionId"])

    assert [each["error"]["kind"] for each in (first, second)] == ["check_failed"] * 2
