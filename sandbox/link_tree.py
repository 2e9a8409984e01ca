"""A new tree of folders and of links to the host's files. Nothing is ever made through a link."""

import contextlib
import os
import time

_MIRROR_SECONDS = 5  # what a vast cache holds beyond that is built or fetched again


class LinkTree:
    def __init__(self, root: str) -> None:
        self.folders = {root}
        self._links: set[str] = set()
        self.deadline = time.monotonic() + _MIRROR_SECONDS  # for mirror.py

    def stop_mirroring(self) -> None:
        self.deadline = 0

    def make_folder(self, folder: str) -> bool:
        """False if a link is in the way."""
        if folder not in self.folders:
            if folder in self._links or not self.make_folder(os.path.dirname(folder)):
                return False
            os.mkdir(folder, 0o700)
            self.folders.add(folder)
        return True

    def link(self, host: str, path: str) -> None:
        """What is at `path` already stays. If that is a folder, it gains the host's entries."""
        if path in self.folders:
            with contextlib.suppress(OSError):
                for name in os.listdir(host):
                    self.link(f"{host}/{name}", f"{path}/{name}")
        elif self.make_folder(os.path.dirname(path)):
            with contextlib.suppress(FileExistsError):
                os.symlink(host, path)
            self._links.add(path)
