"""The core stays small enough to read in a day, and a run loads only the features that it uses."""

import re
import subprocess
from pathlib import Path

from conformance.model import bash, say

ROOT = Path(__file__).parents[1]


def lines_in(files):
    return sum(len(file.read_text().splitlines()) for file in files)


def test_the_core_is_under_2000_lines():
    core = ROOT / "harness_core"

    assert lines_in([core / "kernel.py", *core.glob("agent/*.py"), *core.glob("log/*.py")]) < 2_000


def test_a_run_with_a_command_imports_under_10000_of_our_lines(harness):
    subprocess.run(["git", "init", "--quiet", harness.workspace], check=True)
    harness.model.will(bash("echo hi"), say("Done."))

    done = harness.cli("run", "--quiet", "Go.", env={"PYTHONVERBOSE": "1"})

    assert done.returncode == 0
    modules = re.findall(r"import '((?:acp_server|harness_core|sandbox)[\w.]*)'", done.stderr)
    assert "sandbox.running" in modules  # which is among the last to load
    paths = {ROOT / module.replace(".", "/") for module in modules}
    files = [path / "__init__.py" if path.is_dir() else path.with_suffix(".py") for path in paths]
    assert lines_in(files) < 10_000
