"""The paths that decide what git will later run from a repository, outside the sandbox."""

import contextlib
import os
from collections.abc import Iterator

from sandbox.gitconfig import Reader, Setting, last_values
from sandbox.paths import entries, resolve
from sandbox.repository import SHARED_STORES, Repository, configured_top, is_git_dir, pointer

_MAX_MODULE_DEPTH = 16
_HOOK_MANAGERS = (".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", "lefthook-local.yml")

FOLDER = "/"  # as a stand-in: an empty folder rather than a file's text


def sensitive(repository: Repository, reader: Reader) -> dict[str, str | None]:
    """What must not change, each with a harmless stand-in for when it is absent."""
    found = dict(_hooks_and_config(repository, reader))
    modules = f"{repository.git_dir}/modules"  # as a link, it could lead the search over a disk
    for module in () if os.path.islink(modules) else _modules(modules, _MAX_MODULE_DEPTH):
        top = configured_top(module, reader)
        found.update(_hooks_and_config(Repository(top, module, module), reader))
    return found


def run_by_hooks(repository: Repository, reader: Reader) -> list[str]:
    """What hooks, or an unfinished rebase, hand over to. A task may well be to change it."""
    top = repository.top
    found = [f"{top}/.husky", f"{repository.git_dir}/rebase-merge/git-rebase-todo"]
    settings = reader.expand(reader.user + repository.settings(reader))
    for folder in (f"{repository.common_dir}/hooks", *_hook_folders(top, settings)):
        if os.path.basename(folder) == "_":  # husky's, which run their namesakes above
            found.append(os.path.dirname(folder))
        with contextlib.suppress(OSError):
            for name in os.listdir(folder):
                if not name.endswith(".sample"):
                    found += (f"{top}/{config}" for config in _HOOK_MANAGERS)
                if os.path.islink(f"{folder}/{name}"):
                    found.append(resolve(folder, name))
    return found


def _hook_folders(top: str, settings: list[Setting]) -> list[str]:
    """All that `core.hooksPath` names, on any branch."""
    named = (found.value for found in settings if found.key == "core.hookspath")
    return [os.path.join(top, os.path.expanduser(path)) for path in named if path and top]


def _modules(folder: str, depth: int) -> Iterator[str]:
    """Looks inside each find too: a command can dress up the folder above a real one."""
    if found := is_git_dir(folder):
        yield folder
    for entry in entries(folder) if depth else ():
        if entry.is_dir() and not (found and entry.name in (*SHARED_STORES, "worktrees")):
            yield from _modules(entry.path, depth - 1)


def _hooks_and_config(repository: Repository, reader: Reader) -> Iterator[tuple[str, str | None]]:
    top, git_dir, common_dir = repository.top, repository.git_dir, repository.common_dir
    own = repository.settings(reader)
    config, settings = last_values(own), reader.expand(reader.user + own)
    yield f"{git_dir}/config.worktree", ""  # `git sparse-checkout` would bring it to life
    yield from ((found.included, None) for found in settings if found.included)
    # Git obeys a commondir file in any repository, and takes hooks and config from where it leads.
    # But with one it ignores these two settings, so a stand-in would move such a working tree.
    bare = config.get("core.bare", "").lower() in ("true", "yes", "on", "1")
    moved = "core.worktree" in config and resolve(git_dir, config["core.worktree"]) != top
    yield f"{git_dir}/commondir", None if bare or moved or git_dir != common_dir else "./\n"
    if top and f"{top}/.git" != git_dir and os.path.lexists(f"{top}/.git"):
        yield f"{top}/.git", None
    yield from ((folder, FOLDER) for folder in _hook_folders(top, settings))
    if git_dir != common_dir:
        yield f"{git_dir}/gitdir", None
        return
    yield f"{git_dir}/config", ""
    yield f"{git_dir}/hooks", FOLDER
    yield f"{git_dir}/worktrees", FOLDER
    for worktree in entries(f"{git_dir}/worktrees"):
        if os.path.isfile(dot_git := pointer(worktree.path, "gitdir")):
            yield dot_git, None
