"""The `hooks` fixture: writes hooks files, and reads back what the hooks were sent."""

import json
import shlex

import pytest


class Hooks:
    record = "cat >> payloads.jsonl; echo >> payloads.jsonl"

    def __init__(self, harness):
        self.harness = harness
        self.folder = harness.user_home / "guards"

    @staticmethod
    def group(*hooks, matcher=""):
        """Each hook is a command, or a dict of its fields."""
        fields = ({"command": hook} if isinstance(hook, str) else hook for hook in hooks)
        return {"matcher": matcher, "hooks": [{"type": "command"} | each for each in fields]}

    @staticmethod
    def prints(**output):
        return f"printf %s {shlex.quote(json.dumps(output))}"

    def answers(self, **specific):
        return self.prints(hookSpecificOutput=specific)

    def write(self, path=None, **events):
        """Each event is a command, or a list of groups."""
        path = path or self.folder / "hooks.json"
        groups = {k: [self.group(v)] if isinstance(v, str) else v for k, v in events.items()}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"hooks": groups}))
        return path

    def session(self, *options, **events):
        return self.harness.session("--hooks", self.write(**events), *options)

    @property
    def payloads(self):
        lines = self.harness.read("payloads.jsonl").split("\n")
        return [json.loads(line) for line in lines if line]


@pytest.fixture
def hooks(harness):
    return Hooks(harness)
