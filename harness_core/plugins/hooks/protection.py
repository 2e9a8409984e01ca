"""Keeps the model from rewriting the hooks that guard it."""

import os
import re
import sys
from collections.abc import Iterator
from glob import glob
from itertools import filterfalse

from msgspec.structs import replace

from harness_core.api import SANDBOX, SANDBOX_REPORT, HarnessError, Session
from harness_core.plugins.hooks.file import GATES, Hook, HookFile
from harness_core.plugins.hooks.named_files import all_named, own_scripts, simple_commands, written
from sandbox import Policy, Watch, parents, read_small, within, within_any

_IMPORTED = re.compile(r"\bfrom +([\w.]+) +import\b|\bimport +([\w.]+(?: *, *[\w.]+)*)")
# The names of what hooks write in their own folder, such as logs/ or bash-log.txt.
_RECORDS = re.compile(r"data|tmp|.*\.jsonl|.*(log|state|cache|session)s?(\.(txt|json|md))?")


class Protection:
    """What a file's hooks consist of in one workspace. It is worked out as a session opens."""

    def __init__(self, file: HookFile, cwd: str) -> None:
        self.file, self._cwd = file, cwd
        self.folder = _folder_of(file, cwd)
        # The file, its folder unless that holds the workspace, scripts, and all that gates name.
        paths = [file.path] if _holds(self.folder, cwd) else [file.path, self.folder]
        self.gates_records: set[str] = set()  # frozen for the model, but not for the hooks
        for hook in file.all_hooks():
            paths += own_scripts(file, hook, cwd)
        for gate in file.all_hooks(GATES):
            named = all_named(file, gate, cwd, inside=cwd)
            paths += named
            self.gates_records.update(written(gate, named))
        self.paths = list(dict.fromkeys(paths))

    def policy_for_hooks(self, policy: Policy) -> Policy:
        """They may read their folder and, where the session could write there, keep records."""
        open_to_hooks = {self.folder, *self.gates_records}
        frozen = [path for path in policy.unwritable if path not in open_to_hooks]
        if self.folder in policy.unwritable:
            frozen += _all_but_records(self.folder)
        readable = (*policy.readable, *self._readable_parts())
        # The session's own home has no link to the hooks' folder, and the model can write in it.
        return replace(policy, readable=readable, unwritable=tuple(frozen), real_home=True)

    def _readable_parts(self) -> set[str]:
        """Of a folder such as ~/.claude, only the parts that are the hooks'.

        A hook may run the model's code, which must not find the user's login there.
        """
        if not _is_private(self.folder):
            return {self.folder}
        parts = {f"{self.folder}/hooks"}
        for hook in self.file.all_hooks():
            for path in all_named(self.file, hook, self._cwd, inside=self.folder):
                inner = (above for above in parents(path) if within(above, self.folder))
                parts.add(min([path, *filterfalse(_is_private, inner)], key=len))
        return parts


def _folder_of(file: HookFile, cwd: str) -> str:
    """The file's folder. For a Claude Code plugin, whose hooks use all of it, the plugin's."""
    root = file.variables(cwd)["CLAUDE_PLUGIN_ROOT"]
    names_root = any("CLAUDE_PLUGIN_ROOT" in hook.text for hook in file.all_hooks())
    is_plugin = names_root and file.folder.endswith("/hooks")
    return root if is_plugin and not _holds(root, cwd) else file.folder


def _holds(folder: str, path: str) -> bool:
    return within(os.path.realpath(path), os.path.realpath(folder))


def _is_private(folder: str) -> bool:
    moved = filter(None, map(os.getenv, ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "TMPDIR")))
    closed = (os.path.expanduser("~"), "/tmp", *moved)
    is_config = os.path.basename(folder) in (".claude", ".codex", ".config", ".local")
    return is_config or any(_holds(folder, path) for path in closed)


def _all_but_records(folder: str) -> Iterator[str]:
    """A hook may run the model's code. Beside a Python script, even a new file could disarm it."""
    names = glob("*", root_dir=folder, include_hidden=True)
    if any(name.endswith(".py") for name in names):
        yield folder
        return
    for name in names:
        path = f"{folder}/{name}"
        if name == "hooks" and os.path.isdir(path) and not os.path.islink(path):
            yield from _all_but_records(path)
        elif not _RECORDS.fullmatch(name):
            yield path


def is_plain_python(file: HookFile, hook: Hook, cwd: str) -> bool:
    """Whether it is one Python program that needs no module from cwd or from beside its script.

    It can then be kept from looking there, where the model could leave a `json.py` for it.
    """
    commands, scripts = [*filter(None, simple_commands(hook))], [*own_scripts(file, hook, cwd)]
    if len(commands) != 1 or not all(script.endswith(".py") for script in scripts):
        return False
    source = "\n".join([*commands[0], *map(read_small, scripts)])
    names = (name for found in _IMPORTED.findall(source) for name in "".join(found).split(","))
    modules = {name.strip().partition(".")[0] for name in names}
    return bool(modules) and modules <= sys.stdlib_module_names - {"subprocess"}


class Seal:
    """Where the kernel cannot freeze the hooks, notices a change, and then lets none run again."""

    def __init__(self, session: Session, protection: Protection) -> None:
        policy, gaps = session.scope.get(SANDBOX).policy, session.scope.get(SANDBOX_REPORT).gaps
        is_frozen = policy.confined and "unwritable-paths" not in gaps
        watched = set() if is_frozen else {*policy.unwritable} - protection.gates_records
        self._named = {*watched, *map(os.path.realpath, watched)}
        open_folders = [os.path.realpath(folder) for folder in (policy.cwd, *policy.writable)]
        self._watch = Watch(path for path in self._named if within_any(path, open_folders))
        self._folder = os.path.realpath(protection.folder)
        self._changed: list[str] = []

    def _is_record(self, path: str) -> bool:
        folder = os.path.realpath(os.path.dirname(path))
        names = [*os.path.relpath(folder, self._folder).split("/"), os.path.basename(path)]
        is_code = path in self._named or path.endswith((".py", ".pyc", ".sh", ".js"))
        return not is_code and any(map(_RECORDS.fullmatch, names))

    def check(self) -> None:
        self._changed += (path for path in self._watch.changes() if not self._is_record(path))
        if self._changed:
            raise HarnessError(
                "sandbox",
                f"{self._changed[0]} changed, so the hooks can no longer be trusted. Restore it "
                "and open a new session; hooks kept outside the workspace are safe from this.",
            )
