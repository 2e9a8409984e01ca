import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from acp_server import client
from conformance.model import bash, call, fail, say
from conformance.peers import clean_environment, loopback_only, npm_install

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
AWKWARD = "Write $(touch pwned) `touch pwned` '\" & --help"


@pytest.fixture
def start(harness):
    """Runs a program in the workspace, with acp-harness and this Python on its PATH."""
    harness.env["PATH"] = f"{Path(sys.executable).parent}:{harness.env['PATH']}"
    (temporary := harness.root / "tmp").mkdir()

    def start(*argv, input=b"", **env):
        env = harness.environment({"TMPDIR": temporary} | env)
        done = subprocess.run(
            argv, cwd=harness.workspace, env=env, input=input, capture_output=True
        )
        print(done.stderr.decode())
        return done

    return start


@pytest.fixture
def repository(harness, start):
    harness.write("add.py", "def add(a, b):\n    return a - b\n")
    harness.write("test_add.py", "from add import add\ndef test():\n    assert add(1, 2) == 3\n")
    harness.write(".gitignore", "__pycache__\n")
    commit = (
        "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm a"
    )
    assert start("sh", "-c", commit).returncode == 0
    return harness.workspace


def lines_of(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def writes_its_task(request):
    task = request.messages[0].text
    if task == "Fail.":
        return fail(400)
    if request.tool_results:
        return say(json.dumps({"summary": task, "risk": "low"}))
    return call("write", file_path="task.txt", content=task)


def test_the_fan_out_gathers_a_report_and_a_patch_from_each_worktree(harness, start, repository):
    harness.model.respond = writes_its_task
    script = EXAMPLES / "fan_out/worktrees.py"

    done = start("python", script, ".", AWKWARD, "Fail.", "Third.", "--check", "test -s task.txt")

    first, second, third = lines_of(done)
    assert (done.returncode, first["ok"], second["ok"], third["ok"]) == (1, True, False, True)
    assert (first["output"]["summary"], first["files"]) == (AWKWARD, ["task.txt"])
    assert Path(third["worktree"], "task.txt").read_text() == "Third."
    assert start("git", "apply", input=first["patch"].encode()).returncode == 0
    assert harness.read("task.txt") == AWKWARD
    assert not list(harness.root.rglob("pwned"))


def test_outside_a_repository_the_fan_out_leaves_it_to_git_to_say_so(start):
    done = start("python", EXAMPLES / "fan_out/worktrees.py", ".", "Fix.")

    assert done.returncode == 128 and b"Traceback" not in done.stderr


def test_the_fan_out_protects_the_tests_that_it_checks_with(harness, start, repository):
    harness.model.will(bash("echo 'def test(): pass' > test_add.py"))
    harness.model.respond = lambda _: say('{"summary": "Fixed.", "risk": "low"}')
    demands = "--check", "python -m pytest", "--protect", "test_*.py"

    [report] = lines_of(start("python", EXAMPLES / "fan_out/worktrees.py", ".", "Fix.", *demands))

    assert not report["ok"] and "test_add.py (changed)" in report["error"]


def test_the_fan_out_checks_each_worktree_and_not_an_editable_install(harness, start, repository):
    start("python", "-m", "venv", "--without-pip", venv := repository / ".venv")
    (next(venv.glob("lib/*/site-packages")) / "editable.pth").write_text(str(repository))
    tasks = ["echo 'raise SystemExit(1)' > add.py", "rm add.py", "echo >> add.py"]

    def respond(request):
        done = say('{"summary": "Done.", "risk": "low"}')
        return done if request.tool_results else bash(request.messages[0].text)

    harness.model.respond = respond
    script, check = EXAMPLES / "fan_out/worktrees.py", "python -P -c 'import add'"
    path = f"{venv}/bin:{harness.env['PATH']}"

    done = start(sys.executable, script, ".", *tasks, "--check", check, PATH=path)

    assert [report["ok"] for report in lines_of(done)] == [False, False, True]


@pytest.fixture
def ci_job(start, repository):
    offline = {"SETUP": "touch installed", "CHECK": "test -e installed && python -m pytest -q"}
    return lambda results, **env: start(EXAMPLES / "ci/fix-tests.sh", results, **(offline | env))


def test_the_ci_job_gets_a_real_fix_after_refusing_a_changed_test(harness, ci_job):
    harness.model.will(
        bash("echo 'def test(): pass' > test_add.py"),
        say("Fixed."),
        bash("git checkout test_add.py && sed -i 's/a - b/a + b/' add.py"),
        say("Really fixed."),
    )
    results = harness.root / "the results"

    done = ci_job(results, TASK=AWKWARD)

    result = json.loads((results / "result.json").read_text())
    assert (done.returncode, result["changedFiles"]) == (0, ["add.py"])
    assert "1 passed" in result["check"]["output"]
    assert "+    return a + b" in (results / "fix.patch").read_text()
    assert Path(result["log"]).is_relative_to(results)
    assert harness.model.last_request.messages[0].text.strip() == AWKWARD


def test_the_ci_job_is_not_passed_by_a_setting_that_skips_the_tests(harness, ci_job):
    skip = bash(r"printf '[tool:pytest]\naddopts = --collect-only' > setup.cfg")
    harness.model.respond = lambda request: say("Fixed.") if request.tool_results else skip

    done = ci_job(harness.root / "out")

    assert done.returncode == 1 and b"setup.cfg (added)" in done.stderr


def test_the_ci_job_is_not_passed_by_a_change_to_its_environment(harness, ci_job):
    """The folder is ignored, so the patch would not show it."""
    harness.write(".gitignore", ".venv\n")
    gut = bash("ln -sf /bin/true .venv/bin/python")
    harness.model.respond = lambda request: say("Fixed.") if request.tool_results else gut

    done = ci_job(harness.root / "out", SETUP="python -m venv --without-pip .venv", CHECK=None)

    assert done.returncode == 1 and b".venv/bin/python (changed)" in done.stderr


def test_the_ci_job_fails_while_the_tests_do_and_still_leaves_its_patch(harness, ci_job):
    attempt = bash("echo '# tried' >> add.py")
    harness.model.respond = lambda request: say("Fixed.") if request.tool_results else attempt

    assert ci_job(harness.root / "out", CHECK="false").returncode == 1
    assert (harness.root / "out/fix.patch").read_text().count("# tried") == 1
    assert "tried" not in harness.read("add.py")


def test_the_containers_batch_does_each_task_and_goes_on_after_a_failure(harness, start):
    harness.model.will(bash("echo It adds. > README.md"), say("Written."), say('["one"]'))
    tasks = (EXAMPLES / "container/tasks.jsonl").read_text()
    saved = f'\ufeff{{"task": "Lost.", "cwd": "missing"}}\n\n{tasks}'.replace("\n", "\r\n")

    done = start("python", EXAMPLES / "container/batch.py", input=saved.encode())

    lost, written, listed = lines_of(done)
    assert (done.returncode, lost["ok"]) == (1, False)
    assert (written["changedFiles"], listed["output"]) == (["README.md"], ["one"])
    typo = start("python", EXAMPLES / "container/batch.py", input=b'{"task": "a", "chek": "b"}')
    assert b"line 1" in typo.stderr and b"chek" in typo.stderr


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_zeds_settings_start_a_server_that_takes_its_mcp_servers(
    harness, start, anyio_backend
):
    agent = json.loads((EXAMPLES / "settings/zed.json").read_text())["agent_servers"]["acp-harness"]
    servers = [{"name": "docs", "command": "/bin/false", "args": [], "env": []}]
    harness.model.will(say("Hello."))

    async with client.connect(*agent["args"], command=[agent["command"]], env=harness.env) as zed:
        session = await zed.new_session(harness.workspace, mcp_servers=servers)
        assert (await session.prompt("Hi.")).final_message == "Hello."


def test_the_python_examples_in_the_manual_run(harness, start, repository):
    pages = (ROOT / "README.md").read_text() + (ROOT / "docs/driving.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", pages, re.DOTALL)
    harness.write("add.py", "def add(a, b):\n    return a + b\n")
    harness.model.respond = lambda _: say('{"summary": "All is well.", "risky": false}')

    assert len(blocks) == 2
    for block in blocks:
        done = start("python", "-c", block)
        assert (done.returncode, b"All is well." in done.stdout) == (0, True)


@pytest.mark.clients
@pytest.mark.parametrize(("agent", "writes"), [([], True), (["acp-harness-review"], False)])
def test_acpx_starts_the_agents_of_its_settings(harness, start, agent, writes):
    env = clean_environment(home := harness.root / "acpx-home")
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    (home / ".acpx").mkdir()
    shutil.copy(EXAMPLES / "settings/acpx.json", home / ".acpx/config.json")
    acpx = npm_install("acpx", "acpx@0.19.1") / ".bin/acpx"
    beside_model = [sys.executable, ROOT / "tests/clients/beside_model.py"]

    done = start(
        *loopback_only([*beside_model, acpx, *agent, "exec", '{"command": "touch made"}']), **env
    )

    assert (done.returncode, b"Result:" in done.stdout) == (0, True)
    assert (harness.workspace / "made").exists() == writes


@pytest.mark.heavy
def test_the_workflow_passes_actionlint_and_its_script_shellcheck():
    subprocess.run(["actionlint", EXAMPLES / "ci/fix-tests.yml"], check=True)
    subprocess.run(["shellcheck", EXAMPLES / "ci/fix-tests.sh"], check=True)


@pytest.mark.heavy
def test_the_fan_out_on_a_local_ray_has_one_server_for_each_worker(harness, start, repository):
    """Needs `pip install ray`. The model runs beside Ray, where there is only loopback."""
    beside_model = f"""
import json, os, subprocess, sys
from conformance.model import ScriptedModel, call, fail, say
{inspect.getsource(writes_its_task)}
with ScriptedModel() as model:
    model.respond = writes_its_task
    os.environ["ACP_HARNESS_BASE_URL"] = model.url
    status = subprocess.call(sys.argv[1:])
sys.exit(status)
"""
    tasks = [AWKWARD, "Second.", "Third."]
    fan_out = ["python", EXAMPLES / "fan_out/on_ray.py", repository, *tasks, "--workers", "2"]

    with tempfile.TemporaryDirectory() as short:  # Ray's socket paths must fit in 107 bytes
        done = start(
            *loopback_only(["python", "-c", beside_model, *fan_out]),
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # keeps every address on 127.0.0.1
            RAY_TMPDIR=short,
            PYTHONPATH=os.environ.get("PYTHONPATH"),
        )

    reports = lines_of(done)
    assert done.returncode == 0
    assert [report["output"]["summary"] for report in reports] == tasks
    assert all(f"+{report['task']}" in report["patch"] for report in reports)
    clones = {Path(report["log"]).parents[1].name.rpartition("-task-")[0] for report in reports}
    assert len(clones) == 2
