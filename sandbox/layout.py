"""Turns a policy into what may be done at which path, whatever back end will enforce it.

A layout is a table of rules, from a path to an access, in which the nearest rule above a file
decides. It starts with the whole machine readable, hides the homes and the shared temp folders,
and then opens places inside those again: toolchains and the repository for reading, the workspace
for writing. Guards come last: files such as git's hooks, which lie in a writable folder and must
not change.

Every path in the table is real, that is, free of symbolic links. The kernel applies a rule to the
file that a path leads to, so a link that a command had planted would otherwise carry the rule
somewhere else.

Back ends take the table in one of two forms. With mounts, each rule is a mount over the one above
it, and `mounts` lists them. Landlock alone can grant but never take back, so grants.py splits a
readable folder into the pieces that lie around its hidden parts, and cannot guard at all.
"""

import os
import pwd
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

from sandbox.gitconfig import Reader, named_paths
from sandbox.paths import links, parents, require_access, within, within_any
from sandbox.policy import Policy, SandboxUnavailable
from sandbox.repository import find_repository
from sandbox.scratch import scratch_base
from sandbox.toolchains import shareable_configs, toolchain_paths

if TYPE_CHECKING:
    from sandbox.owner import Owner

Access = Literal["hide", "read", "guard", "write", "device"]
Rules = dict[str, Access]

_SHARED = ("/tmp", "/var/tmp", "/run", "/var/run", "/dev")
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
_PRIVATE_VARIABLES = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME")


def _real_folders(paths: Iterable[str]) -> list[str]:
    real = (os.path.realpath(path) for path in paths if os.path.isabs(path) and os.path.isdir(path))
    return [path for path in dict.fromkeys(real) if path != "/"]


def _holds_any(folder: str, paths: Iterable[str]) -> bool:
    return any(within(path, folder) for path in paths)


def account_home(uid: int) -> str:
    try:
        home = pwd.getpwuid(uid).pw_dir
        return home if os.stat(home).st_uid == uid else ""  # a daemon's may be /usr/sbin
    except (KeyError, OSError):
        return ""  # containers run under ids that have no account


def _other_owner(workspace: str) -> "Owner | None":
    status = os.stat(workspace) if os.geteuid() == 0 and os.path.isdir(workspace) else None
    if not status or status.st_uid == 0:
        return None
    from sandbox.owner import Owner

    return Owner(status.st_uid, status.st_gid)


class _Host:
    """The part that is the same for every session, and so is worked out once."""

    def __init__(self, owners_home: str) -> None:
        homes = [os.environ.get("HOME", ""), account_home(os.geteuid()), owners_home]
        self.homes = _real_folders(homes)
        self.private = self.homes + _real_folders(os.getenv(n, "") for n in _PRIVATE_VARIABLES)
        temp = (os.environ.get(name, "") for name in ("TMPDIR", "XDG_RUNTIME_DIR"))
        self.shared = _real_folders([*_SHARED, *temp])
        self.toolchains = list(self._hidden_toolchains())

    def _hidden_toolchains(self) -> Iterator[tuple[str, str]]:
        """Each toolchain as it is named, with a real path that must be opened for it to run."""
        closed = self.private + self.shared
        for named in dict.fromkeys(toolchain_paths(self.homes)):
            if not (os.path.isabs(named) and os.path.exists(named)):
                continue
            real = os.path.realpath(named)
            for needed in [real] if real == named else [real, *links(named)]:
                if within_any(needed, closed) and not _holds_any(needed, closed):
                    yield named, needed


@lru_cache(maxsize=4)
def _host(owners_home: str, _environment: tuple[str | None, ...]) -> _Host:
    return _Host(owners_home)


class Layout:
    def __init__(self, policy: Policy) -> None:
        self.cwd = os.path.realpath(policy.cwd)
        self._named_cwd = policy.cwd
        self.owner = _other_owner(self.cwd)
        owners_home = self.owner.home(self.cwd) if self.owner else ""
        host = _host(owners_home, tuple(map(os.environ.get, ("HOME", "PATH", "TMPDIR"))))
        private = host.private + [os.path.realpath(path) for path in policy.hidden]
        self._require_project_folder(policy, private)
        hidden = private + host.shared
        self.repository = find_repository(self.cwd, hidden)
        self.git = Reader(self.cwd)
        self.git_settings = self.repository.settings(self.git) if self.repository else []

        self.rules: Rules = dict.fromkeys([*hidden, scratch_base()], "hide")
        self.rules["/"] = "read"
        self.writable = [self.cwd, *self._real_targets(policy.writable)]  # if the mode allows
        if self.repository:
            self.writable += self.repository.writable
        opened = [*self._readable(policy, host, hidden), *self.writable]
        if self.owner:
            self.owner.hide_private_folders(self, sparing=opened)
        self._grant(opened, "read")
        if policy.mode == "workspace-write":
            self._grant(self.writable, "write")

        self.git_guards: dict[str, str | None] = {}
        self.watched: list[str] = []
        if self.repository:
            from sandbox.git_guards import run_by_hooks, sensitive

            self.git_guards = self._exposed(sensitive(self.repository, self.git))
            run_later = run_by_hooks(self.repository, self.git)
            self.watched = [path for path in run_later if self.access(path) == "write"]
        self.named_guards = self._exposed(dict.fromkeys(map(os.path.abspath, policy.unwritable)))
        self.guards = self.git_guards | self.named_guards

    def _require_project_folder(self, policy: Policy, private: list[str]) -> None:
        opened_on_purpose = self.cwd in self._real_targets([*policy.readable, *policy.writable])
        if self.cwd == "/" or (self.cwd in private and not opened_on_purpose):
            raise SandboxUnavailable(
                f"the workspace {self.cwd} is a folder that the sandbox must keep closed. "
                "Give the session a project folder as its cwd."
            )

    def _readable(self, policy: Policy, host: _Host, hidden: list[str]) -> Iterator[str]:
        """What commands may read, even inside a hidden folder."""
        yield from self._real_targets([*policy.readable, *shareable_configs(policy.online)])
        yield from (real for named, real in host.toolchains if not self._in_workspace(named))
        for path in self._real_targets(named_paths(self.git.expand(self.git.user))):
            if not _holds_any(path, hidden):
                yield path
        for path in (policy.cwd, *policy.readable, *policy.writable):
            yield from links(os.path.abspath(path))  # so that it is found under the name given
        if self.repository:
            yield from (self.repository.top, self.repository.common_dir)

    def _in_workspace(self, path: str) -> bool:
        return within_any(path, (self.cwd, self._named_cwd))

    def _real_targets(self, paths: Iterable[str]) -> list[str]:
        """Where they lead. A link in the workspace may be an attacker's, and may not lead out."""
        real = {os.path.abspath(path): os.path.realpath(path) for path in paths}
        return [
            target
            for path, target in real.items()
            if os.path.exists(target) and (within(target, self.cwd) or not self._in_workspace(path))
        ]

    def _grant(self, paths: list[str], access: Access) -> None:
        for path in sorted(paths):
            if self.access(path) != access:
                self.rules[path] = access

    def _exposed(self, paths: dict[str, str | None]) -> dict[str, str | None]:
        """Those that a command could change, along with each link on the way to them."""
        found: dict[str, str | None] = {}
        for path, stand_in in paths.items():
            real = os.path.realpath(path)
            found |= dict.fromkeys(links(path) if real != path else ())
            found[real] = stand_in if real == path else None
        found.pop(self.cwd, None)
        return {path: found[path] for path in found if self.access(path) == "write"}

    def access(self, path: str) -> Access:
        return next(self.rules[step] for step in (path, *parents(path)) if step in self.rules)

    def hides(self, path: str) -> bool:
        return self.access(os.path.realpath(path)) == "hide"

    @property
    def shares_shm(self) -> bool:
        return self.access("/dev/shm") == "write"

    @property
    def hides_tmp(self) -> bool:
        """If so, and there are mounts, a folder of the session's own takes its place."""
        return self.rules.get("/tmp") == "hide"

    @property
    def reads_pipes_in_tmp(self) -> bool:
        """Whether something readable in /tmp is a named pipe, or a folder that could get one."""
        readable = (path for path, access in self.rules.items() if access == "read")
        in_tmp = (path for path in readable if path.startswith("/tmp/"))
        return not all(os.path.isfile(path) or os.path.islink(path) for path in in_tmp)

    def _ruled_in_tmp(self) -> set[str]:
        """The entries of /tmp that lead to a rule. The private /tmp leaves them as they are."""
        return {_entry_of_tmp(path) for path in self.rules if path.startswith("/tmp/")}

    def in_private_tmp(self, path: str) -> bool:
        in_tmp = self.hides_tmp and within(path, "/tmp")
        return in_tmp and _entry_of_tmp(path) not in self._ruled_in_tmp()

    @property
    def shared_refs(self) -> str | None:
        """The folder of `packed-refs`, if refs may change but that folder may not."""
        common = self.repository.common_dir if self.repository else None
        if common and self.access(f"{common}/refs") == "write" and self.access(common) != "write":
            return common
        return None

    def buried(self) -> list[str]:
        """Hidden folders inside a writable one, or in the workspace: only a mount can hide them."""
        return [
            path
            for path, access in self.rules.items()
            if access == "hide"
            and (within(path, self.cwd) or self.access(os.path.dirname(path)) == "write")
        ]

    def needs_mount(self) -> list[str]:
        """`--writable /tmp` knowingly opens the sessions' own folders; a cwd of /tmp does not."""
        return [path for path in self.buried() if path != scratch_base() or within(path, self.cwd)]

    def mounts(self, scratch: str) -> Rules:
        """Rules for a back end that can mount one over another, parents first."""
        rules: Rules = {}
        for path, access in self.rules.items():
            needs_cover = self.access(os.path.dirname(path)) != "hide" and os.path.isdir(path)
            if access != "hide" or needs_cover:
                rules[path] = access
        if self.hides_tmp:  # or a write beside a workspace in /tmp would seem to be saved
            rules |= {entry: self.access(entry) for entry in self._ruled_in_tmp()}
        # A folder that is a mount point cannot be renamed, so what lies in it cannot be swapped.
        for step in {step for path in (*self.guards, *self.buried()) for step in parents(path)}:
            if self.access(step) == "write" and os.path.isdir(step):
                require_access(step)
                rules[step] = "write"
        rules |= dict.fromkeys(self.guards, "guard")
        # A writable mount inside a guarded folder would open that part again.
        for path, access in rules.items():
            if access == "write" and any(rules.get(step) == "guard" for step in parents(path)):
                rules[path] = "guard"
        return dict(sorted((rules | essentials(scratch)).items()))


def _entry_of_tmp(path: str) -> str:
    return "/".join(path.split("/")[:3])


def essentials(scratch: str) -> Rules:
    rules: Rules = dict.fromkeys(_DEVICES, "device")
    return rules | {scratch: "write"}
