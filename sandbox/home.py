"""A session's private home: the shareable parts of the user's, and caches that can be written.

It is built from links, so it needs no mounts and opens nothing: the kernel judges where a link
leads. An installed toolchain is one link, and a cache is a mirror of the host's. All other folders
are read-only, so that nothing seems saved there and then vanishes.

A store is a cache that its tool also builds from. Where one is not mirrored, a variable points the
tool at the host's, until the session can download; from then on it has an empty one of its own.
"""

import os
import sys
from collections import deque
from functools import cached_property
from typing import NamedTuple

from sandbox.gitconfig import SharedConfig
from sandbox.layout import Layout
from sandbox.link_tree import LinkTree
from sandbox.paths import entries, parents, within, within_any
from sandbox.toolchains import CACHES, CONFIGS, INSTALLED, MOVED_BY, NPM_CACHE, Cache, on_host

_WRITABLE = (
    ".cache", ".npm", ".yarn/berry", ".cargo", "go/pkg", ".m2/repository", ".m2/wrapper", ".gradle",
)  # fmt: skip
_WRITABLE_ON_MACOS = ("Library/Caches",)
# Programs must be able to write to these. In the home, they would pass for the user's own.
_SET_ASIDE = {".config": "config", ".local/share": "data", ".local/state": "state"}
_PRIVATE_FOLDERS = {
    "XDG_CONFIG_HOME": "config",
    "XDG_DATA_HOME": "data",
    "XDG_STATE_HOME": "state",
    "XDG_RUNTIME_DIR": "run",  # or programs fall back on the host's /tmp
    "XDG_CACHE_HOME": "home/.cache",
}
_GRADLE_CACHE = ".gradle/caches/modules-2"  # Gradle takes it as a second cache, beside its own
_PNPM_LOCK = "pnpm-lock.yaml"
_SEARCHED_FOLDERS = 200


class _Store(NamedTuple):
    path: str
    variable: str
    option: str = ""  # what comes before the path in the variable
    sources: str = ""  # builds record the paths in it, and would start afresh from a mirror


_CARGO = _Store(".cargo", "CARGO_HOME", sources=".cargo/registry/src")
_YARN = _Store(".yarn/berry", "YARN_GLOBAL_FOLDER", sources=".yarn/berry/cache")
_STORES = (
    _CARGO,
    _YARN,
    _Store("go/pkg/mod", "GOMODCACHE", sources="go/pkg/mod"),
    _Store(".m2/repository", "MAVEN_OPTS", "-Dmaven.repo.local="),
)


class Home:
    """Built once, before any confined command can reach `root`."""

    def __init__(self, root: str, layout: Layout, online: bool) -> None:
        self.path = f"{root}/home"
        self.tree = LinkTree(root)
        self.defaults = {name: f"{root}/{path}" for name, path in _PRIVATE_FOLDERS.items()}
        self._root, self._layout, self._online = root, layout, online
        self._overrides = {"HOME": self.path}
        self._users_is_writable = self._is_writable(os.path.expanduser("~"))
        self._unmirrored: set[_Store] = set()
        self._pnpm_project: str | None = None

    def build(self) -> None:
        layout = self._layout
        for folder in ("home", "run"):
            self.tree.make_folder(f"{self._root}/{folder}")
        git = SharedConfig(layout.git, layout.git_settings, layout.hides, self._root)
        self._overrides |= git.variables
        for path, text in git.files.items():
            with open(path, "xb") as file:
                file.write(os.fsencode(text))
        self.tree.link(f"{self._root}/gitconfig", f"{self.path}/.gitconfig")
        held = {path: on_host(path) for path in (*INSTALLED, *CONFIGS) if self._held(path)}
        self._furnish(held)
        self._name_folders(held)
        if layout.owner:
            layout.owner.take(self._root)

    def variables(self, online: bool, real_home: bool) -> dict[str, str]:
        """Unlike `defaults`, these replace the user's, and change once the session downloads."""
        found = dict(self._overrides)
        if self._pnpm_project:
            from sandbox.node_stores import pnpm_variables

            found |= pnpm_variables(self._pnpm_project, online, self._is_writable)
        if real_home or self._users_is_writable:
            found["HOME"] = os.path.expanduser("~")
            found["GIT_CONFIG_GLOBAL"] = f"{self._root}/gitconfig"
            found["npm_config_cache"] = f"{self.path}/.npm"
        for store in self._unmirrored:
            downloads = f"{self._root}/{store.variable}"
            if online or any(entry.is_dir() for entry in entries(downloads)):
                found[store.variable] = store.option + downloads
        # Yarn runs packages from its cache, so what it downloads must stay, in the project's own.
        has_own_cache = os.path.isdir(f"{self._layout.cwd}/.yarn/cache")
        if has_own_cache or within(found[_YARN.variable], self._root):
            found["YARN_ENABLE_GLOBAL_CACHE"] = "false"
        return found

    def _furnish(self, held: dict[str, str]) -> None:
        """The order matters: whatever comes first to a path keeps it."""
        home = os.path.realpath(os.path.expanduser("~"))
        granted = {
            path.removeprefix(home).lstrip("/"): path
            for path, access in self._layout.rules.items()
            if access != "hide" and within(path, home) and home != "/"
        }
        for path, host in sorted(granted.items()):
            if self._layout.access(host) == "write":
                self._share(path, host)
        caches = [cache for cache in CACHES if os.path.isdir(on_host(cache.path))]
        writable = [*_WRITABLE, *(_WRITABLE_ON_MACOS if sys.platform == "darwin" else ())]
        for path in set(writable) - {cache.path for cache in caches}:
            self.tree.make_folder(f"{self.path}/{path}")
        for cache in caches:
            self._add_cache(cache)
        placed = {_GRADLE_CACHE, *(cache.path for cache in CACHES)}
        for path, host in sorted((held | granted).items(), reverse=True):
            if path not in placed:
                self._share(path, host)
        writable = [f"{self.path}/{path}" for path in writable]
        for folder in self.tree.folders:
            if within(folder, self.path) and not within_any(folder, writable):
                os.chmod(folder, 0o555)

    def _share(self, path: str, host: str) -> None:
        self.tree.link(host, f"{self.path}/{path}".rstrip("/"))
        self.tree.link(host, self._place(path))

    def _place(self, path: str) -> str:
        """Where programs look, in this session, for what is at `path` in the user's home."""
        for folder, aside in _SET_ASIDE.items():
            if within(path, folder):
                return f"{self._root}/{aside}{path.removeprefix(folder)}"
        return f"{self.path}/{path}".rstrip("/")

    def _add_cache(self, cache: Cache) -> None:
        host = os.path.realpath(on_host(cache.path))
        store = next((store for store in _STORES if within(cache.path, store.path)), None)
        wanted = not cache.project or cache.project in self._projects
        if store and store.sources and not self._online and self._held(store.sources):
            wanted = False
        if self._is_writable(host) or within(host, self._layout.cwd):
            self._share(cache.path, host)
        elif wanted and cache is NPM_CACHE:
            from sandbox.node_stores import link_npm_packages

            link_npm_packages(self.tree, self._projects[cache.project], host, self.path)
        elif wanted:
            from sandbox.mirror import mirror

            path = self._place(cache.path)
            if not mirror(self.tree, host, path, cache.whole, self._layout.hides) and store:
                self._unmirrored.add(store)  # offline, what a mirror lacks would fail the build
        elif store:
            self._share(cache.path, host)
            self._unmirrored.add(store)

    def _name_folders(self, held: dict[str, str]) -> None:
        # What a toolchain makes, such as a venv, must name a path that outlasts the session.
        self.defaults |= {MOVED_BY[path]: host for path, host in held.items() if path in MOVED_BY}
        if _GRADLE_CACHE in held:
            self.defaults["GRADLE_RO_DEP_CACHE"] = os.path.dirname(held[_GRADLE_CACHE])
        for store in _STORES:
            if store in self._unmirrored or self._is_writable(on_host(store.path)):
                self._overrides[store.variable] = store.option + on_host(store.path)
            elif not store.option:  # Maven's default is right, and its variable has other uses
                self._overrides[store.variable] = f"{self.path}/{store.path}"
        if _CARGO in self._unmirrored and (config := held.get(".cargo/config.toml")):
            self.tree.link(config, f"{self._root}/{_CARGO.variable}/config.toml")
        if "GOPATH" in os.environ and not self._is_writable(on_host("go")):
            self._overrides["GOPATH"] = f"{self.path}/go:{os.environ['GOPATH']}"
        if ".local/share/pnpm" in held or os.path.exists(f"{self._layout.cwd}/{_PNPM_LOCK}"):
            self._pnpm_project = self._projects.get(_PNPM_LOCK)

    def _is_writable(self, host: str) -> bool:
        return self._layout.access(os.path.realpath(host)) == "write"

    def _held(self, path: str) -> bool:
        return os.access(host := on_host(path), os.F_OK) and not self._layout.hides(host)

    @cached_property
    def _projects(self) -> dict[str, str]:
        """For each kind of project file, the nearest folder that has one, above cwd or below."""
        cwd, names = self._layout.cwd, {cache.project for cache in CACHES}
        top = self._layout.repository.top if self._layout.repository else cwd
        pending = deque(folder for folder in (cwd, *parents(cwd)) if within(folder, top))
        found: dict[str, str] = {}
        for _ in range(_SEARCHED_FOLDERS):
            if not pending:
                break
            for entry in entries(folder := pending.popleft()):
                if entry.name in names:
                    found.setdefault(entry.name, folder)
                elif within(folder, cwd) and entry.is_dir() and _may_hold_source(entry.name):
                    pending.append(entry.path)
        return found


def _may_hold_source(folder_name: str) -> bool:
    return not folder_name.startswith(".") and folder_name != "node_modules"
