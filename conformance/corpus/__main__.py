"""Runs a slice of each project's tests in four ways, and prints what the sandbox costs.

Exits with 1 if a test that passes unconfined does not pass in the sandbox.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from conformance.corpus import projects
from conformance.corpus.projects import Project
from conformance.kernels import as_on
from conformance.peers import loopback_only

WAYS = {"confined": "Confined", "docker": "As in Docker", "ubuntu": "As on Ubuntu 24.04"}
_PASSED = {
    "pytest": r"^PASSED (\S+)",
    "tap": r"^ok \d+ (?!.*# SKIP)(.*)",
    "go": r"--- PASS: (\S+)",
    "cargo": r"^test (.*) \.\.\. ok$",
    "surefire": r'<testcase (name="[^"]*" classname="[^"]*")[^>]*/>',
    "ctest": r"Test +#\d+: (\S+) .* Passed",
    "hiredis": r"^#\d+ (.*)PASSED",
}
_TIMEOUT_SECONDS = 180
_STARTED = "corpus: started"
# Ubuntu 24.04 has Landlock ABI 4. strace gives the keeper that answer, and leaves before the tests.
_OLD_ABI = ["strace", "-D", "-f", "-qq", "-o", "/dev/null", "-e", "trace=landlock_create_ruleset"]
_OLD_ABI += ["-e", "inject=landlock_create_ruleset:retval=4:when=1"]
_AS_NOBODY = ["unshare", "--map-user=65534", "--map-group=65534"]


class Run(NamedTuple):
    passed: Counter[str]
    seconds: float


def _command(project: Project, way: str) -> list[str]:
    timed = f'time timeout -s KILL {_TIMEOUT_SECONDS} bash -c "$0" </dev/null'
    script = f"echo {_STARTED}; read -r; TIMEFORMAT='corpus: %R s'; {timed}"
    argv = ["bash", "-c", script, project.test]
    if way != "unconfined":
        argv = [str(Path(sys.executable).with_name("acp-harness")), "sandbox", "--", *argv]
    if way in ("docker", "ubuntu"):
        argv = as_on(way, _OLD_ABI * (way == "ubuntu") + argv)
    return loopback_only(_AS_NOBODY * (project.as_user and os.geteuid() == 0) + argv)


def _end_tracer(pid: int) -> None:
    tracer = re.search(r"TracerPid:\s*([1-9]\d*)", Path(f"/proc/{pid}/status").read_text())
    if tracer:
        os.kill(int(tracer[1]), signal.SIGKILL)


def run(project: Project, way: str) -> Run:
    """The time is the tests' own: a session starts its sandbox once, not for each command."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as temp:
        # In /tmp, root would leave a folder that the real user `nobody` could then not use.
        own_temp = {"TMPDIR": temp} if project.as_user else {}
        process = subprocess.Popen(
            _command(project, way),
            cwd=project.workspace,
            env=projects.environment() | own_temp,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        assert process.stdout
        output = process.stdout.readline()
        if way == "ubuntu" and output.startswith(_STARTED):
            _end_tracer(process.pid)
        output += process.communicate("\n")[0]
    with _log(project, way).open("a") as log:  # a test may be lost in one round only
        log.write(output)
    seconds = re.search(r"corpus: ([\d.]+) s", output)
    passed = Counter(re.findall(_PASSED[project.format], output, re.MULTILINE))
    return Run(passed, float(seconds[1]) if seconds else float("nan"))


def compare(project: Project, rounds: int) -> dict[str, Run]:
    """For each way, the tests that passed in every round, and the best time."""
    found: dict[str, Run] = {}
    for way in ("unconfined", *WAYS):
        _log(project, way).unlink(missing_ok=True)
    for _ in range(rounds):
        for way in ("unconfined", *WAYS):
            new = run(project, way)
            old = found.get(way, new)
            found[way] = Run(old.passed & new.passed, min(old.seconds, new.seconds))
    return found


def _log(project: Project, way: str) -> Path:
    return projects.FOLDER / f"{project.name}.{way}.log"


def _cell(lost: int, seconds: float, unconfined_seconds: float) -> str:
    return f"{lost} lost, {seconds / unconfined_seconds - 1:+.0%}"


def main() -> int:
    known = projects.load()
    parser = argparse.ArgumentParser(prog="python -m conformance.corpus", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PROJECT", help=f"of {', '.join(known)}")
    parser.add_argument("--rounds", type=int, default=2, help="the best time counts (default 2)")
    parser.add_argument("--install-only", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - known.keys():
        parser.error(f"no project is named {', '.join(sorted(unknown))}")
    chosen = [known[name] for name in arguments.names or known]
    projects.install_debian(sorted({"strace", *(name for one in chosen for name in one.debian)}))
    for project in chosen:
        if projects.install(project):
            run(project, "unconfined")  # builds, and fills the host's caches
    if arguments.install_only:
        return 0

    print(f"| Project | Passed unconfined | {' | '.join(WAYS.values())} |\n{'|---' * 5}|")
    tests, failed = 0, False
    lost: Counter[str] = Counter()
    seconds = dict.fromkeys(("unconfined", *WAYS), 0.0)
    for project in chosen:
        runs = compare(project, max(1, arguments.rounds))
        base = runs["unconfined"]
        tests += base.passed.total()
        seconds["unconfined"] += base.seconds
        if not base.passed:
            failed = True
            print(f"Nothing passed: see {_log(project, 'unconfined')}", file=sys.stderr)
        cells = []
        for way in WAYS:
            confined = runs[way]
            if missing := base.passed - confined.passed:
                failed = True
                print(f"Lost {list(missing)[:5]}: see {_log(project, way)}", file=sys.stderr)
            lost[way] += missing.total()
            seconds[way] += confined.seconds
            cells.append(_cell(missing.total(), confined.seconds, base.seconds))
        start = f"{project.name} ({project.kind}) | {base.passed.total()} in {base.seconds:.1f} s"
        print(f"| {start} | {' | '.join(cells)} |", flush=True)
    cells = [_cell(lost[way], seconds[way], seconds["unconfined"]) for way in WAYS]
    print(f"| **All** | {tests} in {seconds['unconfined']:.0f} s | {' | '.join(cells)} |")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
