import json
import os

import pytest

from conformance.driver import RpcError
from conformance.model import bash, say
from harness_core.errors import HarnessError
from harness_core.plugins.hooks.file import read_hooks

DENY = {"type": "command", "command": "exit 2"}


def guards(*hooks, event="PreToolUse", **group):
    return json.dumps({"hooks": {event: [{"hooks": hooks, **group}]}})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "line 1 column 2"),
        ("[" * 100_000, "nested too deep"),
        (" " * (2 << 20), "at most 1048576 bytes"),
        ('{"PreToolUse": []}', "under the key"),
        ('{"hooks": {"Stop": [], "Stop": []}}', "'Stop' is repeated"),
        ('{"hooks": {}, "disableAllHooks": true}', "disableAllHooks"),
        (json.dumps({"hooks": {"PreToolUse": [DENY]}}), "PreToolUse: .* field `hooks`"),
        (guards(DENY, event="PreTooluse"), "did you mean 'PreToolUse'"),
        (guards(DENY, event="PostToolBatch"), "'PostToolBatch' is not supported"),
        (guards(DENY, matcher="Bash("), "not a regular expression"),
        (guards({"type": "prompt", "prompt": "Safe?"}), "type 'prompt' cannot run here"),
        (guards({"type": "command", "comand": "exit 2"}), "has no command"),
        (guards(DENY | {"shell": "powershell"}), "powershell"),
        (guards(DENY | {"if": "Bash(rm"}), "malformed"),
    ],
    ids=lambda value: value[:40],
)
def test_a_file_that_would_lose_a_guard_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "hooks.json").write_text(text)

    with pytest.raises(HarnessError, match=f"hooks.json: .*{message}"):
        read_hooks("hooks.json", str(tmp_path), None)


def test_a_workspace_cannot_pass_off_a_pipe_or_an_outside_file_as_its_hooks(harness, hooks):
    os.mkfifo(harness.workspace / "pipe.json")
    (harness.workspace / ".claude").symlink_to(hooks.write(Stop="true").parent)

    with pytest.raises(HarnessError, match="regular file"):
        read_hooks("pipe.json", str(harness.workspace), None)
    with pytest.raises(HarnessError, match="leads out of the workspace"):
        read_hooks(".claude/hooks.json", str(harness.workspace), None)


def test_a_bad_absolute_file_fails_at_start(harness):
    done = harness.cli("serve", "--hooks", harness.root / "absent.json")

    assert done.returncode != 0 and done.stdout == ""
    assert "absent.json: No such file" in done.stderr and "Traceback" not in done.stderr


def test_a_relative_file_is_each_sessions_own_and_its_lack_fails_that_session(harness):
    server = harness.serve("--hooks", "hooks.json")
    guarded = harness.write("guarded/hooks.json", guards(DENY)).parent
    harness.model.will(bash("true"), say("Done."))

    with pytest.raises(RpcError, match=f"{harness.workspace}/hooks.json: No such file"):
        server.new_session()
    assert len(server.new_session(guarded).prompt()["denials"]) == 1


def test_a_workspaces_hooks_never_run_unless_named(harness, hooks):
    for name in (".claude/settings.json", ".codex/hooks.json", "hooks.json"):
        hooks.write(harness.workspace / name, SessionStart="touch ran", PreToolUse="touch ran")
    harness.model.will(bash("true"), say("Done."))

    harness.session().prompt()

    assert not (harness.workspace / "ran").exists()


def test_a_whole_settings_file_from_windows_runs_and_what_is_skipped_is_named(harness):
    script = "${CLAUDE_PROJECT_DIR}/.claude/hooks/my guard.sh"
    guard = DENY | {"command": script, "args": ["a b"], "if": "Bash(rm *)", "statusMessage": "…"}
    settings = {
        "env": {"LEVEL": "strict"},
        "model": "opus",
        "permissions": {"allow": ["Bash(ls:*)"], "deny": ["Read(./.env)"]},
        "hooks": {
            "Notification": [{"hooks": [{"type": "http", "url": "http://localhost/"}]}],
            "PreToolUse": [{"matcher": "Bash", "hooks": [guard]}],
        },
    }
    text = "\ufeff" + json.dumps(settings, indent=2).replace("\n", "\r\n")
    harness.write(".claude/settings.json", text)
    harness.write(".claude/hooks/my guard.sh", '#!/bin/sh\necho "$1" >&2; exit 2').chmod(0o755)
    harness.model.will(bash("ls"), bash("ls && rm -f x"), say("Done."))
    session = harness.session("--hooks", ".claude/settings.json")

    result = session.prompt()

    assert [denial["reason"] for denial in result["denials"]] == ["a b"]
    skipped = session.events("hook/loaded")[0]["data"]["skipped"]
    assert skipped == ["Notification", "permissions.deny", "env"]
    harness.wait_until(lambda: "permissions.deny" in session.server.stderr_text)


def test_codexs_config_file_is_read_in_its_dialect(harness):
    toml = '[[hooks.Stop]]\n[[hooks.Stop.hooks]]\ntype = "command"\ncommand = "true"\n'
    trust = '[hooks.state."config.toml:stop:0:0"]\ntrusted_hash = "sha256:0"\n'
    harness.write(".codex/config.toml", f'model = "any"\n{toml}{trust}')

    file = read_hooks(".codex/config.toml", str(harness.workspace), None)

    assert (file.dialect, file.hooks["Stop"][0][1].command) == ("codex", "true")


@pytest.mark.parametrize(("dialect", "matches"), [("claude", False), ("codex", True)])
def test_only_codex_reads_a_plain_matcher_as_part_of_a_name(tmp_path, dialect, matches):
    (tmp_path / "hooks.json").write_text(guards(DENY, matcher="mcp__memory"))

    ((matcher, _),) = read_hooks("hooks.json", str(tmp_path), dialect).hooks["PreToolUse"]

    assert matcher.matches(["mcp__memory__store"]) is matches


def test_a_settings_file_without_hooks_has_none_and_says_so(harness):
    harness.write(".claude/settings.json", '{"model": "opus"}')
    harness.model.will(say("Done."))

    done = harness.cli("run", "Go.", "--hooks", ".claude/settings.json")

    assert (done.returncode, done.stdout) == (0, "Done.\n")
    assert "has no hooks" in done.stderr
