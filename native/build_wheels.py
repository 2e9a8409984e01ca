"""Builds wheels that install without a compiler, by cross-compiling the keeper with Zig."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from build_hook import NATIVE, compile_keeper

# A static keeper needs no C library, so one wheel serves both glibc and musl.
TARGETS = {
    "x86_64-linux-musl": "manylinux_2_17_x86_64.musllinux_1_1_x86_64",
    "aarch64-linux-musl": "manylinux_2_17_aarch64.musllinux_1_1_aarch64",
    "aarch64-macos.11.0": "macosx_11_0_arm64",
}


def build_wheel(target: str, platform: str, output: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        keeper = Path(folder, "acp-keeper")
        compiler = [sys.executable, "-m", "ziglang", "cc", "-target", target]
        compile_keeper(keeper, compiler, ["-s", *["-static"] * ("linux" in target)])
        subprocess.run(
            [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "-d", output],
            cwd=NATIVE.parent,
            env=os.environ | {"KEEPER_PROGRAM": str(keeper), "KEEPER_PLATFORM": platform},
            check=True,
        )


if __name__ == "__main__":
    destination = Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else NATIVE.parent / "dist"
    for zig_target, platform_tag in TARGETS.items():
        build_wheel(zig_target, platform_tag, destination)
