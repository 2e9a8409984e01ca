"""A layout for Landlock alone, as where namespaces are refused. It can only add rights."""

import os
from collections.abc import Iterator

from sandbox.layout import Layout, Rules, essentials
from sandbox.paths import entries, parents, within

# Tools look for these in each folder above a project, and give up on one that is forbidden.
_SOUGHT_UPWARDS = (
    ".yarnrc", ".yarnrc.yml", ".cargo/config.toml", ".cargo/config", ".editorconfig",
    "package.json", "pyproject.toml", "setup.cfg", "Cargo.toml", "go.work",
)  # fmt: skip


def grants(layout: Layout, scratch: str) -> Rules:
    """A tree with a hidden part is granted in pieces."""
    hidden = [path for path, access in layout.rules.items() if access == "hide"]
    rules: Rules = {"/dev/ptmx": "device", "/dev/pts": "device"}
    for path, access in layout.rules.items():
        if access != "hide":
            rules |= dict.fromkeys(_around(path, hidden if access == "read" else []), access)
    return rules | essentials(scratch)


def hides_sought_config(layout: Layout) -> bool:
    """Whether a tool that searches upwards from the workspace would meet a hidden file."""
    folders = (folder for folder in parents(layout.cwd) if layout.access(folder) == "hide")
    files = (f"{folder}/{name}" for folder in folders for name in _SOUGHT_UPWARDS)
    return any(os.path.isfile(file) and layout.access(file) == "hide" for file in files)


def _around(path: str, holes: list[str]) -> Iterator[str]:
    """The largest pieces of `path` that hold none of the holes."""
    holes = [hole for hole in holes if within(hole, path)]
    if not holes:
        yield path
    elif path not in holes:
        for entry in entries(path):
            yield from _around(entry.path, holes)
