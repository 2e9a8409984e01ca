"""Do tasks side by side, each in a git worktree of its own, and print one JSON report per task.

python worktrees.py REPOSITORY "First task" "Second task" --check "pytest -q" --protect tests
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import anyio

from acp_server.client import Agent, ClientError, connect

SIDE_BY_SIDE = 8
SECONDS_PER_TASK = 1800
REPORT = {
    "type": "object",
    "properties": {"summary": {"type": "string"}, "risk": {"enum": ["low", "medium", "high"]}},
    "required": ["summary", "risk"],
}

Report = dict[str, Any]
Demands = dict[str, Any]  # options of each prompt

# After `pip install -e .`, Python imports the project from the main checkout wherever it runs, so
# a check would pass whatever a task broke. Loaded at start-up, this sends it to the worktree.
SITECUSTOMIZE = """
import os, sys

def moved(path):
    real = os.path.realpath(path) + "/"
    installed = (os.path.realpath(each) + "/lib" for each in (sys.prefix, sys.base_prefix))
    if real.startswith({checkout!r}) and not real.startswith(({worktree!r}, *installed)):
        return os.path.normpath({worktree!r} + real[len({checkout!r}) :])
    return path

sys.path[:] = map(moved, sys.path)
for name, finder in list(sys.modules.items()):
    if name.startswith("__editable__"):  # setuptools keeps a table of its own
        finder.MAPPING.update((package, moved(path)) for package, path in finder.MAPPING.items())
"""


def checking_in(worktree: Path, checkout: str, demands: Demands) -> Demands:
    """The demands, with a check that imports the worktree's code and not the checkout's."""
    if not demands["check"]:
        return demands
    (folder := worktree.parent / "python" / worktree.name).mkdir()
    code = SITECUSTOMIZE.format(checkout=f"{checkout}/", worktree=f"{worktree.resolve()}/")
    (folder / "sitecustomize.py").write_text(code, encoding="utf-8")
    export = f"export PYTHONPATH={shlex.quote(str(folder))}${{PYTHONPATH:+:$PYTHONPATH}}"
    return demands | {"check": f"{export}; {demands['check']}"}


async def work(agent: Agent, worktree: Path, task: str, demands: Demands) -> Report:
    report: Report = {"task": task, "worktree": str(worktree), "ok": False}
    wanted = {"output": REPORT, "report_changes": True, "report_diff": True}
    try:
        async with await agent.new_session(worktree) as session:
            report["log"] = session.log
            result = await session.prompt(task, timeout=SECONDS_PER_TASK, **wanted, **demands)
    except ClientError as error:  # one failed task does not end the others
        return report | {"error": str(error)}
    if not result.ok:
        return report | {"error": result.stop_reason}
    patch = Path(result.diff_file).read_bytes().decode(errors="surrogateescape")
    files = result.changed_files
    return report | {"ok": True, "output": result.output, "files": files, "patch": patch}


async def fan_out(repository: str, tasks: list[str], demands: Demands, into: Path) -> list[Report]:
    git = ["git", "-C", repository]
    top = await anyio.run_process([*git, "rev-parse", "--show-toplevel"], stderr=None)
    checkout = os.fsdecode(top.stdout).removesuffix("\n")
    (into / "python").mkdir()
    worktrees = [into / f"task-{number}" for number in range(1, len(tasks) + 1)]
    for worktree in worktrees:
        add = [*git, "worktree", "add", "--quiet", "--detach", str(worktree)]
        await anyio.run_process(add, stderr=None)

    reports: dict[Path, Report] = {}
    slots = anyio.Semaphore(SIDE_BY_SIDE)

    async def one(worktree: Path, task: str) -> None:
        own = checking_in(worktree, checkout, demands)
        async with slots:
            reports[worktree] = await work(agent, worktree, task, own)

    async with connect(f"--readable={into}/python") as agent, anyio.create_task_group() as group:
        for worktree, task in zip(worktrees, tasks, strict=True):
            group.start_soon(one, worktree, task)
    return [reports[worktree] for worktree in worktrees]


def command_line(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("repository")
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--check", help="a command that must succeed after each task")
    parser.add_argument("--protect", action="append", help="a glob of files that must not change")
    return parser


def demands_of(given: argparse.Namespace) -> Demands:
    return {"check": given.check, "protect": given.protect}


def finish(reports: list[Report]) -> None:
    for report in reports:
        print(json.dumps(report))
    sys.exit(0 if all(report["ok"] for report in reports) else 1)


if __name__ == "__main__":
    given = command_line(__doc__).parse_args()
    kept = Path(tempfile.mkdtemp(prefix="worktrees-"))  # until `git worktree remove`
    try:
        finish(anyio.run(fan_out, given.repository, given.tasks, demands_of(given), kept))
    except subprocess.CalledProcessError as error:  # git has said why
        sys.exit(error.returncode)
