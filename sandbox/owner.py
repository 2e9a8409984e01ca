"""Root in a checkout that another user owns. Commands then run as that user."""

import contextlib
import os
import stat
from typing import NamedTuple

from sandbox.layout import Layout, account_home
from sandbox.paths import entries, parents, within, within_any
from sandbox.policy import SandboxUnavailable
from sandbox.scratch import scratch_base

_HOMES = "/home"


class Owner(NamedTuple):
    uid: int
    gid: int

    def can_enter(self, folder: str) -> bool:
        status = os.stat(folder)
        if status.st_uid == self.uid:
            return bool(status.st_mode & stat.S_IXUSR)
        return bool(status.st_mode & (stat.S_IXGRP if status.st_gid == self.gid else stat.S_IXOTH))

    def folders_in(self, place: str) -> list[str]:
        found = []
        for entry in entries(place):
            with contextlib.suppress(OSError):
                if entry.is_dir() and entry.stat().st_uid == self.uid:
                    found.append(entry.path)
        return sorted(found)

    def home(self, workspace: str) -> str:
        """Hidden like the server's own, unless it is the workspace, as /app is in some images."""
        # In a container, the owner often has no account.
        home = account_home(self.uid) or next(iter(self.folders_in(_HOMES)), "")
        return "" if home and within(os.path.realpath(home), workspace) else home

    def hide_private_folders(self, layout: Layout, sparing: list[str]) -> None:
        """Those that root could not enter, where they are likely: no search would find all."""
        for place in sorted({os.path.realpath(_HOMES), *parents(layout.cwd)}):
            for folder in self.folders_in(place) if layout.access(place) != "hide" else ():
                with contextlib.suppress(FileNotFoundError):
                    if not _ROOT.can_enter(folder) and not within_any(folder, sparing):
                        layout.rules[folder] = "hide"

    def out_of_reach(self, layout: Layout, mounts: bool) -> tuple[str, ...]:
        readable = (path for path, access in layout.rules.items() if access == "read")
        return tuple(sorted(path for path in readable if self._obstacle(layout, mounts, path)))

    def check(self, layout: Layout, backend: str, mounts: bool) -> None:
        """Refuses a session whose commands could not work as this user."""
        for path in (layout.cwd, os.path.dirname(scratch_base())):
            if backend in ("bubblewrap", "seatbelt"):
                cause = f"{backend} cannot run commands as that user"
            elif closed := self._obstacle(layout, mounts, path):
                cause = f"commands run as that user, who cannot enter {closed}"
            else:
                continue
            raise SandboxUnavailable(
                f"{layout.cwd} belongs to another user, and {cause}. Run acp-harness as the "
                "folder's owner (in Docker, with --user), or chown it."
            )

    def _obstacle(self, layout: Layout, mounts: bool, path: str) -> str | None:
        """A folder on the way that the owner cannot enter. Under a mount, a hidden one is gone."""
        for step in filter(os.path.isdir, (path, *parents(path))):
            covered = mounts and layout.access(step) == "hide"
            if not covered and not self.can_enter(step):
                return step
        return None

    def take(self, scratch: str) -> None:
        """Only for a new private folder, which no command has been able to touch."""
        os.chmod(os.path.dirname(scratch), 0o711)  # the owner may pass, but not swap its folder
        for folder, subfolders, files in os.walk(scratch, topdown=False):
            for name in (*subfolders, *files):
                os.lchown(f"{folder}/{name}", *self)
        os.lchown(scratch, *self)


_ROOT = Owner(0, 0)  # without capabilities, as in the sandbox
