"""Where `run --diff FILE` puts the patch."""

import os
import shutil
from contextlib import suppress

from harness_core.errors import HarnessError


class DiffFile:
    """The file may lie in the workspace, where a command can put a link in its place.

    So its folder is opened before the turn, and the file is replaced and never opened.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        real = os.path.realpath(os.path.expanduser(path))
        folder, self._name = os.path.split(real)
        if os.path.exists(real) and not os.path.isfile(real):
            raise HarnessError("invalid", f"--diff {path} is not a plain file; name one")
        if not (os.path.isdir(folder) and os.access(folder, os.R_OK | os.W_OK)):
            problem = f"--diff {path} is not in a folder that can be written"
            raise HarnessError("invalid", f"{problem}; create {folder}, or name another")
        self._folder = os.open(folder, os.O_RDONLY)

    def fill(self, kept: str | None) -> None:
        """From the patch that was kept. Without one it is left empty, and so is never stale."""
        draft = f".acp-{os.urandom(6).hex()}.tmp"
        try:
            fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=self._folder)
            with open(fd, "wb") as copy, open(kept or os.devnull, "rb") as patch:
                shutil.copyfileobj(patch, copy)
            os.rename(draft, self._name, src_dir_fd=self._folder, dst_dir_fd=self._folder)
        except OSError as error:
            with suppress(OSError):
                os.unlink(draft, dir_fd=self._folder)
            problem = f"cannot write {self._path}: {error.strerror}"
            raise HarnessError("storage", f"{problem}; the patch is in {kept}") from None
