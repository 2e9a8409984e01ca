"""Reads git's configuration files, because running git in a workspace could run its code."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from sandbox.paths import read_small

_MAX_INCLUDES = 32
_SECTION = r'\[([\w.-]+)(?:\s+"(.*)")?\]'
_VALUE = r'(?:"(?:\\.|[^"\\])*"|\\.|[^#;"\\])*'
_LINE = rf"\s*(?:{_SECTION})?\s*(?:([\w-]+)\s*=\s*({_VALUE}))?"


def _settings(path: str) -> Iterator[tuple[str, str, str]]:
    """Each assignment as (section.key, subsection, value)."""
    section = subsection = ""
    for line in read_small(path).removeprefix("\ufeff").splitlines():
        match = re.match(_LINE, line)
        assert match, "every part of the pattern is optional"
        if match[1]:
            section, subsection = match[1].lower(), match[2] or ""
        if match[3]:
            value = re.sub(r'\\(.)|"', r"\1", match[4].strip())
            yield f"{section}.{match[3].lower()}", subsection, value


def _applies(condition: str, config: str, git_dir: str) -> bool:
    kind, _, pattern = condition.partition(":")
    if pattern.startswith("./"):
        pattern = os.path.dirname(config) + pattern[1:]
    pattern = os.path.expanduser(pattern)
    pattern = ("" if pattern.startswith("/") else "*/") + pattern
    pattern += "*" if pattern.endswith("/") else ""
    if kind == "gitdir/i":
        return fnmatchcase(git_dir.lower(), pattern.lower())
    return kind == "gitdir" and fnmatchcase(git_dir, pattern)


def read_config(
    path: str, git_dir: str = "", included: list[str] | None = None
) -> list[tuple[str, str]]:
    """Keys and values in order. `included` gains every file named, whatever its condition."""
    included = [] if included is None else included
    found = []
    for key, subsection, value in _settings(path):
        if key in ("include.path", "includeif.path") and len(included) < _MAX_INCLUDES:
            included.append(os.path.join(os.path.dirname(path), os.path.expanduser(value)))
            if not subsection or _applies(subsection, path, git_dir):
                found += read_config(included[-1], git_dir, included)
        elif not subsection:
            found.append((key, value))
    return found


def user_settings(git_dir: str) -> list[tuple[str, str]]:
    """The user's global configuration."""
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    files = [f"{folder}/git/config", os.path.expanduser("~/.gitconfig")]
    if "GIT_CONFIG_GLOBAL" in os.environ:
        files = [os.environ["GIT_CONFIG_GLOBAL"]]
    settings = [item for path in files for item in read_config(path, git_dir)]
    if os.path.isfile(f"{folder}/git/ignore"):
        settings.insert(0, ("core.excludesfile", f"{folder}/git/ignore"))
    return settings


def render_config(settings: list[tuple[str, str]]) -> str:
    lines = []
    for key, value in settings:
        section, name = key.split(".")
        escaped = value.replace("\\", "\\\\").replace('"', '\\"')
        lines.append(f'[{section}]\n\t{name} = "{escaped}"\n')
    return "".join(lines)
