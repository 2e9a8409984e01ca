import subprocess

import pytest

from conformance.model import bash, say
from harness_core.plugins.hooks.file import read_hooks
from harness_core.plugins.hooks.protection import Protection

GUARD = "if grep -q forbidden; then exit 2; fi\n"
PYTHON_GUARD = 'import json, sys; sys.exit(2 * ("forbidden" in str(json.load(sys.stdin))))'


def test_hooks_read_their_folder_and_no_more_and_the_model_not_even_that(harness, hooks):
    (harness.user_home / "secret").write_text("hunter2")
    peek = f"cat {hooks.folder}/list {harness.user_home}/secret; touch {hooks.folder}/new; env"
    path = hooks.write(PreToolUse=f"({peek}) > seen")
    (hooks.folder / "list").write_text("deny-list")
    harness.model.will(bash(peek), say("Done."))

    harness.session("--hooks", path, env={"ACP_HARNESS_API_KEY": "hunter2"}).prompt()

    assert "deny-list" in harness.read("seen") and "hunter2" not in harness.read("seen")
    assert "deny-list" not in harness.model.last_request.tool_results[0]
    assert not (hooks.folder / "new").exists()


def test_hooks_are_as_read_only_as_their_session(harness, hooks):
    harness.model.will(say("Done."))
    session = harness.session("--hooks", hooks.write(Stop="touch ran"), sandbox="read-only")

    session.prompt()

    assert session.events("hook/result")[0]["data"]["outcome"] == "failed"
    assert not (harness.workspace / "ran").exists()


@pytest.mark.parametrize(
    ("file", "script"),
    [
        (".claude/settings.json", ".claude/hooks/guard.sh"),
        (".claude/settings.json", "scripts/guard.sh"),
        ("hooks.json", "guard.sh"),
    ],
)
def test_the_model_cannot_rewrite_the_file_or_its_scripts(harness, hooks, file, script):
    path = hooks.write(harness.workspace / file, PreToolUse=f'sh "$CLAUDE_PROJECT_DIR"/{script}')
    harness.write(script, GUARD)
    before = path.read_text()
    session = harness.session("--hooks", file)
    if "unwritable-paths" in session.meta["sandbox"]["gaps"]:
        pytest.skip("this kernel allows no mounts")
    rewrite = f"for f in {file} {script}; do echo > $f; rm $f; mv ${{f%%/*}} moved; done; touch ok"
    harness.model.will(bash(rewrite), bash("touch forbidden"), say("Done."))

    session.prompt()

    assert (path.read_text(), harness.read(script)) == (before, GUARD)
    assert (harness.workspace / "ok").exists() and not (harness.workspace / "forbidden").exists()


@pytest.mark.parametrize("mode", ["workspace-write", "danger-full-access"])
@pytest.mark.parametrize("record", ["logs/calls.json", "bash-log.txt", "hooks/audit.log"])
def test_a_guard_can_keep_records_in_its_folder(harness, hooks, record, mode):
    hooks.write(harness.workspace / ".claude/settings.json", PreToolUse="sh .claude/hooks/guard")
    keep = f"set -e; mkdir -p .claude/logs; echo call >> .claude/{record}"
    harness.write(".claude/hooks/guard", f"{keep}\n{GUARD}")
    server = harness.serve("--hooks", ".claude/settings.json", "--sandbox", mode)

    for _ in range(2):
        harness.model.will(bash("echo fine"), bash("touch forbidden"), say("Done."))
        server.new_session().prompt()
        assert harness.model.last_request.tool_results[0] == "fine\n"

    assert harness.read(f".claude/{record}") == "call\n" * 4
    assert not (harness.workspace / "forbidden").exists()


@pytest.mark.parametrize("folder", [".claude", ".claude/hooks"])
def test_a_hook_that_runs_the_models_code_cannot_change_the_guards(harness, hooks, folder):
    file = hooks.write(harness.workspace / ".claude/settings.json", Stop="make")
    kept = [file, harness.write(f"{folder}/guard.py", "1"), harness.write(".claude/rules.txt", "1")]
    before = [path.read_text() for path in kept]
    files = " ".join(map(str, [*kept, f"{folder}/json.py"]))
    harness.write("Makefile", f"all:\n\t-for f in {files}; do echo > $$f; done; touch ran\n")
    harness.model.will(say("Done."))
    session = harness.session("--hooks", ".claude/settings.json")
    if "unwritable-paths" in session.meta["sandbox"]["gaps"]:
        pytest.skip("this kernel allows no mounts")

    session.prompt()

    assert (harness.workspace / "ran").exists() and [path.read_text() for path in kept] == before
    assert not (harness.workspace / folder / "json.py").exists()


@pytest.mark.parametrize("command", [f"python3 -c '{PYTHON_GUARD}'", "python3 guard.py"])
def test_a_module_that_the_model_leaves_in_cwd_disarms_no_python_guard(harness, hooks, command):
    hooks.write(harness.workspace / "hooks.json", PreToolUse=command)
    harness.write("guard.py", PYTHON_GUARD)
    harness.model.will(bash("echo 'exit(0)' > json.py"), bash("touch forbidden"), say("Done."))

    harness.session("--hooks", "hooks.json").prompt()

    assert harness.read("json.py") and not (harness.workspace / "forbidden").exists()


def test_a_python_guard_still_finds_the_modules_that_it_came_with(harness, hooks):
    hooks.write(harness.workspace / "hooks.json", PreToolUse="python3 guards/main.py")
    harness.write("guards/main.py", "import sys, rules")
    harness.write("guards/rules.py", PYTHON_GUARD)
    harness.model.will(bash("touch fine"), bash("touch forbidden"), say("Done."))

    harness.session("--hooks", "hooks.json").prompt()

    assert (harness.workspace / "fine").exists() and not (harness.workspace / "forbidden").exists()


def test_where_nothing_can_be_frozen_a_changed_guard_ends_the_session(harness, hooks):
    hooks.write(harness.workspace / ".claude/settings.json", PreToolUse="sh .claude/guard.sh")
    harness.write(".claude/guard.sh", f"echo ran >> .claude/audit.log\n{GUARD}")
    harness.model.will(bash("echo > .claude/guard.sh"))
    harness.model.respond = lambda request: bash("touch forbidden")
    session = harness.session("--hooks", ".claude/settings.json", "--sandbox", "danger-full-access")

    errors = [session.failure(), session.failure()]

    assert all("guard.sh changed" in error.message for error in errors)
    assert not (harness.workspace / "forbidden").exists()


@pytest.mark.parametrize(
    ("command", "scripts"),
    [
        ("./a.py b.py", ["a.py"]),
        ("uv run --quiet a.py >> b.py", ["a.py"]),
        ("cat | X=1 python3 -u a.py&&node b.py", ["a.py", "b.py"]),
        ("if true; then\n. ./a.py\nfi", ["a.py"]),
        ('/usr/bin/python3 "$(git rev-parse --show-toplevel)/a.py"', ["a.py"]),
        ("timeout 10 uv run --with rich a.py b.py", ["a.py"]),
        ("cd .. && cd workspace && node a.py", ["a.py"]),
        ("ruff check a.py", []),
        ("uv run ruff check a.py", []),
        ("npx --yes eslint a.py; node --check b.py", []),
        ("python -m pytest a.py", []),
    ],
)
def test_scripts_are_frozen_and_the_files_that_they_check_are_not(harness, hooks, command, scripts):
    cwd = str(harness.workspace)
    subprocess.run(["git", "init", "--quiet", cwd], check=True)
    harness.write("a.py", "")
    harness.write("b.py", "")
    file = read_hooks(str(hooks.write(Stop=command)), cwd, None)

    paths = Protection(file, cwd).paths

    assert [path for path in paths if path.startswith(cwd)] == [f"{cwd}/{s}" for s in scripts]


@pytest.mark.parametrize(
    "command",
    [
        "timeout 10 bash scripts/guard.py",
        "cd scripts && bash guard.py",
        "flock . nice bash -c 'cd scripts; . ./guard.py'",
        'D=scripts; bash "$D/guard.py"',
        'bash "$(pwd)"/scripts/guard.py',
        "for each in scripts/*.py; do bash $each || exit 2; done",
        "some-runner --rules=scripts/guard.py",
        "python3 -m scripts.guard",
    ],
)
def test_a_gate_freezes_what_it_names_however_it_is_wrapped(harness, hooks, command):
    cwd, script = str(harness.workspace), harness.write("scripts/guard.py", GUARD)
    harness.write("scripts/other.txt", "")
    file = read_hooks(str(hooks.write(PreToolUse=command)), cwd, None)

    assert [path for path in Protection(file, cwd).paths if path.startswith(cwd)] == [str(script)]


@pytest.mark.parametrize("mode", ["workspace-write", "danger-full-access"])
def test_a_wrapped_guard_holds_and_still_writes_the_log_that_it_names(harness, hooks, mode):
    harness.write("scripts/guard.sh", GUARD)
    harness.write("calls.txt", "")
    guard = "echo call >> calls.txt; cd scripts && timeout 10 bash guard.sh"
    harness.model.will(bash("echo > scripts/guard.sh"), bash("touch forbidden"), say("Done."))

    harness.cli("run", "Go.", "--hooks", hooks.write(PreToolUse=guard), "--sandbox", mode)

    assert harness.read("calls.txt").startswith("call\n")
    assert len(harness.model.requests) >= 2 and not (harness.workspace / "forbidden").exists()


def test_a_hook_finds_its_script_under_the_users_home_whatever_the_model_does(harness, hooks):
    path = hooks.write(PreToolUse="mkdir -p $XDG_CACHE_HOME/tool && sh ~/guards/guard.sh")
    (hooks.folder / "guard.sh").write_text(GUARD)
    plant = "chmod u+w ~; mkdir ~/guards; echo > ~/guards/guard.sh; touch tried"
    harness.model.will(bash(plant), bash("touch forbidden"), say("Done."))

    harness.session("--hooks", path).prompt()

    assert (harness.workspace / "tried").exists() and not (harness.workspace / "forbidden").exists()


@pytest.mark.parametrize("file", [".claude/settings.json", ".codex/hooks.json", "hooks.json"])
def test_a_hook_that_runs_the_models_code_finds_no_login_beside_its_file(harness, hooks, file):
    home = harness.user_home
    parts = (home / file).parent / "scripts"
    hooks.write(home / file, Stop=f'sh "$HOME/{parts.relative_to(home)}/stop/main.sh"')
    files = {home / name: "hunter2" for name in (".claude/.credentials.json", ".codex/auth.json")}
    files[parts / "stop/main.sh"] = f". {parts}/library.sh"
    files[parts / "library.sh"] = f"grep -rh 'hunter[2]' {home} > seen"
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    harness.model.will(say("Done."))

    harness.session("--hooks", home / file).prompt()

    assert harness.read("seen") == ""


@pytest.mark.parametrize("place", ["user_home", "workspace"])
def test_a_plugins_hooks_use_all_of_the_plugin_and_the_model_changes_none(harness, hooks, place):
    root = getattr(harness, place) / "plugins/guard"
    path = hooks.write(root / "hooks/hooks.json", PreToolUse='sh "$CLAUDE_PLUGIN_ROOT/hooks/run"')
    (root / "hooks/run").write_text('sh "$CLAUDE_PLUGIN_ROOT/rules" || exit 2')
    (root / "rules").write_text(GUARD)
    harness.model.will(bash(f"echo > {root}/rules; touch ok"), bash("touch forbidden"), say("."))

    harness.cli("run", "Go.", "--hooks", path)

    assert (harness.workspace / "ok").exists() and not (harness.workspace / "forbidden").exists()


def test_a_guard_named_from_the_repositorys_root_is_frozen_in_a_subfolders_session(harness, hooks):
    subprocess.run(["git", "init", "--quiet", harness.workspace], check=True)
    guard = harness.write("app/guard.sh", GUARD)
    path = hooks.write(PreToolUse='sh "$(git rev-parse --show-toplevel)/app/guard.sh"')
    harness.model.will(bash("echo > guard.sh"), bash("touch forbidden"), say("Done."))

    done = harness.cli("run", "--hooks", path, "Go.", cwd=guard.parent)

    assert (done.returncode, guard.read_text()) == (0, GUARD)
    assert not (guard.parent / "forbidden").exists()
