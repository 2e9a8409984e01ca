"""Builds the keeper as part of the package. Run as a script, it rebuilds it in place."""

import os
import shlex
import subprocess
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

NATIVE = Path(__file__).resolve().parent
PACKAGED = "sandbox/bin/acp-keeper"
FLAGS = ["-std=c11", "-O2", "-Wall", "-Wextra", "-Wshadow", "-Werror", "-fstack-protector-strong"]


def compile_keeper(output: Path, compiler: Sequence[str], *attempts: Sequence[str]) -> None:
    """Build with the first set of extra flags that works, and publish the program atomically."""
    output.parent.mkdir(parents=True, exist_ok=True)
    draft = output.with_name(f"{output.name}.{os.getpid()}")
    sources = sorted(map(str, NATIVE.glob("*.c")))
    for flags in attempts:
        command = [*compiler, *FLAGS, *flags, *sources, "-o", str(draft)]
        try:
            result = subprocess.run(command, capture_output=True, text=True)
        except FileNotFoundError:
            raise SystemExit(
                f"Building acp-harness needs a C compiler, and {compiler[0]} was not found: "
                "install gcc or clang, set CC, or install a prebuilt wheel."
            ) from None
        if result.returncode == 0:
            draft.replace(output)
            return
    raise SystemExit(f"The keeper did not build: {shlex.join(command)}\n{result.stderr}")


def compile_for_this_machine(output: Path) -> None:
    # macOS, and some Linux distributions by default, have no static C library.
    compile_keeper(output, shlex.split(os.environ.get("CC", "cc")), ["-static", "-s"], [])


class KeeperHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if os.name == "nt":
            raise SystemExit("acp-harness has no sandbox for Windows: install it inside WSL 2.")
        # build_wheels.py hands over a cross-compiled keeper and the platform that it is for.
        keeper = Path(os.environ.get("KEEPER_PROGRAM", NATIVE.parent / PACKAGED))
        platform = os.environ.get("KEEPER_PLATFORM")
        if platform is None:
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            compile_for_this_machine(keeper)
        if version != "editable":
            build_data["force_include"][str(keeper)] = PACKAGED
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform}"


if __name__ == "__main__":
    compile_for_this_machine(NATIVE.parent / PACKAGED)
