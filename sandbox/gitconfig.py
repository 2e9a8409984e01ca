"""What git says its configuration is, and the part of it that commands are given.

Git is asked outside any repository and handed each file's text, so nothing of a workspace runs,
no file can make it wait, and an answer can be kept for as long as the text stays the same.
Conditions on includes are never judged here: a command can switch branch at any time. The copies
that commands get keep the conditions, and whatever any included file names is guarded.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

from sandbox.paths import read_small, within
from sandbox.policy import SandboxUnavailable
from sandbox.toolchains import PASSWORD_IN_URL

_TIMEOUT_SECONDS = 10
_MAX_INCLUDES = 200
_SYSTEM_PATH = "/usr/bin:/usr/local/bin:/run/current-system/sw/bin"
_INCLUDE = r"include(if\..*)?\.path"
# What decides the content of a commit or a checkout. The user's other settings may hold tokens,
# or name helpers that the sandbox hides, such as a signer.
_SHARED = (
    r"(user|author|committer)\.(name|email)|user\.useconfigonly|init\.default\w+|safe\.\w+"
    r"|core\.(autocrlf|eol|safecrlf|filemode|symlinks|ignorecase|whitespace|commentchar)"
    r"|core\.(excludesfile|attributesfile|hookspath|checkroundtripencoding|sharedrepository)"
    r"|(filter|merge|pull|rebase|apply|am|i18n)\..*|commit\.cleanup|lfs\.storage"
)
_PATH_KEYS = ("core.excludesfile", "core.attributesfile", "core.hookspath")
_SANDBOX_SETTINGS = {
    # Housekeeping runs in the background, and would be killed halfway when the session ends.
    "gc.auto": "0",
    "maintenance.auto": "false",
    "branch.autosetupmerge": "false",  # `checkout -b` would fail to write the guarded config
}


class Setting(NamedTuple):
    key: str
    value: str
    file: str = ""  # none for those in GIT_CONFIG_* variables

    @property
    def included(self) -> str | None:
        """The file that this setting includes, whatever its condition."""
        if not re.fullmatch(_INCLUDE, self.key):
            return None
        return os.path.join(os.path.dirname(self.file) or "/", os.path.expanduser(self.value))


@lru_cache(maxsize=256)
def _ask(git: str, text: str, variables: tuple[tuple[str, str], ...] = ()) -> list[Setting]:
    """The settings in `text`; or, given variables, the user's, with `text` as the cache's key."""
    command = [git, "--git-dir=/dev/null", "config", "--list", "--null", "--show-origin"]
    command += ["--no-includes"] if variables else ["--no-includes", "--file", "-"]
    done = subprocess.run(
        command,
        input=os.fsencode(text),
        capture_output=True,
        cwd="/",
        env=dict(variables),
        timeout=_TIMEOUT_SECONDS,
        check=True,
    )
    fields = os.fsdecode(done.stdout).split("\0")
    settings = []
    for origin, entry in zip(fields[::2], fields[1::2], strict=False):
        key, has_value, value = entry.partition("\n")
        settings.append(Setting(key, value if has_value else "true", origin.partition(":")[2]))
    return settings


class Reader:
    """Without git on the machine, every file reads as empty."""

    def __init__(self, workspace: str) -> None:
        folders = filter(os.path.isabs, os.environ.get("PATH", "").split(":"))
        outside = (path for path in folders if not within(os.path.realpath(path), workspace))
        self._git = shutil.which("git", path=_SYSTEM_PATH)
        self._git = self._git or shutil.which("git", path=":".join(outside))

    def _ask(self, what: str, text: str, *variables: tuple[str, str]) -> list[Setting]:
        try:
            return _ask(self._git, text, variables) if self._git else []
        except subprocess.CalledProcessError as error:
            cause = error.stderr.decode(errors="replace").strip()
        except (OSError, subprocess.TimeoutExpired) as error:
            cause = str(error)
        raise SandboxUnavailable(f"git cannot read {what} ({cause}). Correct it.")

    def file(self, path: str) -> list[Setting]:
        text = read_small(path)
        return [found._replace(file=path) for found in self._ask(path, text)] if text else []

    @cached_property
    def user(self) -> list[Setting]:
        """The settings that hold outside any repository, weakest first."""
        folder = (os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")) + "/git"
        names = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_")
        variables = {name: value for name, value in os.environ.items() if name.startswith(names)}
        files = (
            variables.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig"),
            variables.get("GIT_CONFIG_GLOBAL", os.path.expanduser("~/.gitconfig")),
            f"{folder}/config",
        )
        texts = "\0".join(map(read_small, files))
        defaults = {"core.excludesfile": "ignore", "core.attributesfile": "attributes"}
        return [
            Setting(key, f"{folder}/{name}", f"{folder}/config")
            for key, name in defaults.items()
            if os.path.isfile(f"{folder}/{name}")
        ] + self._ask("the user's configuration", texts, ("LC_ALL", "C"), *variables.items())

    def includes(self, settings: list[Setting]) -> dict[str, list[Setting]]:
        """Every file that these could include, at any depth, with its settings."""
        found: dict[str, list[Setting]] = {}
        pending = list(settings)
        while pending:
            setting = pending.pop()
            if (path := setting.included) and path not in found:
                if len(found) == _MAX_INCLUDES:
                    raise SandboxUnavailable(f"{setting.file} includes over {len(found)} files.")
                found[path] = self.file(path)
                pending += found[path]
        return found

    def expand(self, settings: list[Setting]) -> list[Setting]:
        """These, and all that could be included."""
        return settings + [found for file in self.includes(settings).values() for found in file]


def last_values(settings: list[Setting]) -> dict[str, str]:
    return {found.key: found.value for found in settings}


def named_paths(settings: list[Setting]) -> list[str]:
    """The ignore rules, attributes and hooks that git will need to read."""
    paths = (os.path.expanduser(found.value) for found in settings if found.key in _PATH_KEYS)
    return list(filter(os.path.isabs, paths))


class SharedConfig:
    """The user's configuration less its secrets, as `files` for `folder` and as `variables`."""

    def __init__(
        self, reader: Reader, local: list[Setting], is_hidden: Callable[[str], bool], folder: str
    ) -> None:
        user, local = reader.user, reader.expand(local)
        # Git finds the repository's own settings, but not a hidden file that they include.
        lost = [found for found in local if found.included and is_hidden(found.included)]
        included = reader.includes(user + lost)
        self._copies = {path: f"{folder}/gitconfig.{n}" for n, path in enumerate(included)}
        self._keys = {found.key for found in reader.expand(user) + local}
        main = [
            *self._require_filters(local),
            *self._share([found for found in user if found.file] + lost),
            *(Setting(key, value) for key, value in _SANDBOX_SETTINGS.items()),
        ]
        self.files = {f"{folder}/gitconfig": _render(main)}
        for path, settings in included.items():
            self.files[self._copies[path]] = _render(self._share(settings))
        self.variables = _as_variables(self._share([found for found in user if not found.file]))
        if "GIT_CONFIG_SYSTEM" in os.environ:  # its settings are in the copy
            self.variables["GIT_CONFIG_NOSYSTEM"] = "1"

    def _share(self, settings: list[Setting]) -> list[Setting]:
        shared = []
        for found in settings:
            if found.included:
                shared.append(Setting(_anchor_condition(found), self._copies[found.included]))
            elif re.fullmatch(_SHARED, found.key):
                shared.append(_shareable(found))
        return [*shared, *self._require_filters(shared)]

    def _require_filters(self, settings: list[Setting]) -> Iterator[Setting]:
        """Unless a filter is required, git stores the raw bytes when the filter cannot run."""
        for found in settings:
            if found.value and re.fullmatch(r"filter\..*\.(clean|smudge|process)", found.key):
                name = found.key.rpartition(".")[0]
                yield Setting(f"{name}.required", "true")
                # A required filter needs a command for each direction.
                missing = {f"{name}.clean", f"{name}.smudge"} - self._keys
                yield from (Setting(key, "cat") for key in missing)


def unconfined_variables(reader: Reader) -> dict[str, str]:
    """Such a command reads the user's own files, but still gets no secret from a variable."""
    if not os.environ.keys() & {"GIT_CONFIG_COUNT", "GIT_CONFIG_PARAMETERS"}:
        return {}
    given = (found for found in reader.user if not found.file)
    wanted = f"{_SHARED}|{_INCLUDE}"
    return _as_variables([_shareable(found) for found in given if re.fullmatch(wanted, found.key)])


def _shareable(setting: Setting) -> Setting:
    """A filter whose command holds a password is made to fail, not left out."""
    value = "false" if re.search(PASSWORD_IN_URL, setting.value) else setting.value
    return Setting(setting.key, os.path.expanduser(value))


def _as_variables(settings: list[Setting]) -> dict[str, str]:
    variables = {"GIT_CONFIG_COUNT": str(len(settings))} if settings else {}
    for number, found in enumerate(settings):
        variables[f"GIT_CONFIG_KEY_{number}"] = found.key
        variables[f"GIT_CONFIG_VALUE_{number}"] = found.value
    return variables


def _anchor_condition(include: Setting) -> str:
    """A copy lies elsewhere and is read under another home, so `./` and `~/` are spelled out."""
    relative = re.fullmatch(r"(includeif\.gitdir(?:/i)?:)([.~])(/.*)", include.key)
    if not relative:
        return include.key
    condition, start, rest = relative.groups()
    if start == "~":
        return condition + os.path.realpath(os.path.expanduser("~")) + rest
    return condition + os.path.dirname(os.path.realpath(include.file)) + rest


def _quote(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _render(settings: list[Setting]) -> str:
    lines = []
    for found in settings:
        section, _, rest = found.key.partition(".")
        subsection, has_subsection, name = rest.rpartition(".")
        header = f"{section} {_quote(subsection)}" if has_subsection else section
        lines.append(f"[{header}]\n\t{name} = {_quote(found.value)}\n")
    return "".join(lines)
