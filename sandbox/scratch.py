"""A session's private folder: its TMPDIR and its home."""

import asyncio
import contextlib
import os
import shutil
import stat
import string
import subprocess
from typing import TYPE_CHECKING

from sandbox.policy import SandboxBroken
from sandbox.threads import in_thread

if TYPE_CHECKING:
    from sandbox.home import Home

PRIVATE_TMP = "slash-tmp"  # where there are mounts, it stands in for /tmp
_LETTERS = string.ascii_letters + string.digits


def scratch_base() -> str:
    """One folder holds them all, so that hiding it keeps sessions apart."""
    temp = os.environ.get("TMPDIR", "")
    temp = temp if os.path.isabs(temp) and os.path.isdir(temp) else "/tmp"
    return f"{os.path.realpath(temp)}/acp-{os.geteuid()}"


class Scratch:
    """Once commands can reach it, the server writes here only through a keeper."""

    def __init__(self) -> None:
        # Short, since the path of a socket in TMPDIR must fit in 107 bytes.
        name = "".join(_LETTERS[byte % len(_LETTERS)] for byte in os.urandom(6))
        self.root = f"{scratch_base()}/{name}"
        self.tmpdir = f"{self.root}/tmp"
        self.created = False
        self.home: Home | None = None
        self._building: asyncio.Future[None] | None = None

    def create(self) -> None:
        if self.created:
            return
        base = os.path.dirname(self.root)
        try:
            with contextlib.suppress(FileExistsError):
                os.mkdir(base, 0o700)
            status = os.lstat(base)
            if status.st_uid != os.geteuid() or not stat.S_ISDIR(status.st_mode):
                raise PermissionError(f"{base} is not a folder of this user's")
            os.mkdir(self.root, 0o700)
            self.created = True
            os.mkdir(self.tmpdir, 0o700)
            os.mkdir(f"{self.root}/{PRIVATE_TMP}", 0o700)
        except OSError as error:
            raise _unusable(error) from error

    async def furnish(self, home: "Home") -> None:
        """Builds the first home that it is given. Later callers wait for that one."""
        if not self._building:
            self.home, self._building = home, in_thread(home.build, quick=True)
        try:
            await asyncio.shield(self._building)
        except OSError as error:
            raise _unusable(error) from error

    async def remove(self) -> None:
        if self.home and self._building:
            self.home.tree.stop_mirroring()
            await asyncio.wait([self._building])
        if self.created:
            self.created = False
            await in_thread(_remove_tree, self.root)


def _unusable(error: OSError) -> SandboxBroken:
    return SandboxBroken(f"no private temp folder ({error}). Set TMPDIR to a writable folder.")


def _remove_tree(root: str) -> None:
    """Nothing runs in the tree any more. Its home is read-only, and so are Go's downloads."""
    with contextlib.suppress(OSError, RecursionError):
        for folder, _, _ in os.walk(root) if os.geteuid() else ():
            os.chmod(folder, 0o700)
        return shutil.rmtree(root)
    # Unlike shutil, these cope with any depth, and with folders that cannot be listed.
    script = 'chmod -R u+rwX -- "$0"; rm -rf -- "$0"'
    quiet = subprocess.DEVNULL
    command = ["/bin/sh", "-c", script, root]
    subprocess.run(command, env={"PATH": os.defpath}, stdin=quiet, stdout=quiet, stderr=quiet)
