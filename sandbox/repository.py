"""Finds what git needs around a workspace.

All that is read here may have been written by an attacker, so a pointer earns a grant only when
its target points back.
"""

import os
from collections.abc import Container

from msgspec import Struct

from sandbox.gitconfig import Reader, Setting, last_values
from sandbox.paths import parents, read_small, require_access, resolve, within

# What a commit in a linked worktree writes to in the folder that all worktrees share.
SHARED_STORES = ("objects", "refs", "logs", "reftable", "rr-cache", "lfs")


class Repository(Struct, frozen=True):
    top: str
    git_dir: str
    common_dir: str

    @property
    def writable(self) -> list[str]:
        if self.git_dir == self.common_dir:
            return [self.git_dir]
        stores = (f"{self.common_dir}/{name}" for name in SHARED_STORES)
        return [self.git_dir, *(s for s in stores if os.path.isdir(s) and not os.path.islink(s))]

    def settings(self, reader: Reader) -> list[Setting]:
        """Its own, without following includes."""
        shared = reader.file(f"{self.common_dir}/config")
        return shared + reader.file(f"{self.git_dir}/config.worktree")


def is_git_dir(path: str) -> bool:
    """The config is enough, since a command can move all the rest away for a while."""
    require_access(path)
    return os.path.isfile(f"{path}/config") or (
        os.path.lexists(f"{path}/HEAD") and os.path.isdir(f"{path}/objects")
    )


def pointer(folder: str, name: str, prefix: str = "") -> str:
    return resolve(folder, read_small(f"{folder}/{name}").removeprefix(prefix).rstrip("\r\n"))


def configured_top(git_dir: str, reader: Reader) -> str:
    top = last_values(reader.file(f"{git_dir}/config")).get("core.worktree")
    return resolve(git_dir, top) if top else ""


def _open(top: str) -> Repository | None:
    dot_git = f"{top}/.git"
    is_folder = os.path.isdir(dot_git)
    git_dir = os.path.realpath(dot_git) if is_folder else pointer(top, ".git", "gitdir: ")
    if within(git_dir, top):
        return Repository(top, git_dir, git_dir) if is_git_dir(git_dir) else None
    common_dir, _, name = git_dir.rpartition("/worktrees/")
    if "/" not in name and is_git_dir(common_dir) and pointer(git_dir, "gitdir") == dot_git:
        return Repository(top, git_dir, common_dir)
    if is_git_dir(git_dir) and configured_top(git_dir, Reader(top)) == top:
        return Repository(top, git_dir, git_dir)  # a submodule's own checkout
    return None


def find_top(cwd: str, hidden: Container[str] = ()) -> str | None:
    """The search stops at a hidden folder: a home that is a repository stays closed."""
    for folder in (cwd, *parents(cwd)):
        if folder == "/" or (folder != cwd and folder in hidden):
            break
        if os.path.lexists(f"{folder}/.git"):
            return folder
    return None


def find_repository(cwd: str, hidden: Container[str] = ()) -> Repository | None:
    top = find_top(cwd, hidden)
    return _open(top) if top else None
