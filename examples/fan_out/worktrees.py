"""Do tasks side by side, each in a git worktree of its own, and print one JSON report per task.

python worktrees.py REPOSITORY "First task" "Second task" --check "pytest -q" --protect tests
"""

import argparse
import json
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


async def patch_of(worktree: Path, base: str) -> str:
    """In the sandbox, since git runs programs that a worktree's contents can name."""
    script = 'git add --all && git diff --cached --binary "$1"'
    confined = [sys.executable, "-P", "-m", "acp_server", "sandbox", "--cwd", worktree, "--"]
    done = await anyio.run_process([*confined, "sh", "-c", script, "sh", base], check=False)
    if done.returncode:
        raise ClientError(f"no patch could be made: {done.stderr.decode(errors='replace')}")
    return done.stdout.decode(errors="surrogateescape")


async def work(agent: Agent, worktree: Path, base: str, task: str, demands: Demands) -> Report:
    report: Report = {"task": task, "worktree": str(worktree), "ok": False}
    try:
        async with await agent.new_session(worktree) as session:
            report["log"] = session.log
            result = await session.prompt(
                task, output=REPORT, report_changes=True, timeout=SECONDS_PER_TASK, **demands
            )
        if not result.ok:
            return report | {"error": result.stop_reason}
        files, patch = result.changed_files, await patch_of(worktree, base)
        return report | {"ok": True, "output": result.output, "files": files, "patch": patch}
    except ClientError as error:  # one failed task does not end the others
        return report | {"error": str(error)}


async def fan_out(repository: str, tasks: list[str], demands: Demands, into: Path) -> list[Report]:
    git = ["git", "-C", repository]
    base = (
        (await anyio.run_process([*git, "rev-parse", "HEAD"], stderr=None)).stdout.decode().strip()
    )
    worktrees = [into / f"task-{number}" for number in range(1, len(tasks) + 1)]
    for worktree in worktrees:
        add = [*git, "worktree", "add", "--quiet", "--detach", str(worktree), base]
        await anyio.run_process(add, stderr=None)

    reports: dict[Path, Report] = {}
    slots = anyio.Semaphore(SIDE_BY_SIDE)

    async def one(worktree: Path, task: str) -> None:
        async with slots:
            reports[worktree] = await work(agent, worktree, base, task, demands)

    async with connect() as agent, anyio.create_task_group() as group:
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
    finish(anyio.run(fan_out, given.repository, given.tasks, demands_of(given), kept))
