"""Harmless files and folders in the place of guarded paths that do not exist yet."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator

from sandbox.git_guards import FOLDER
from sandbox.paths import read_small


class StandIns:
    """A mount needs something to cover, so a guarded path that is absent gets a stand-in.

    Sessions on one repository share them. Each holds a shared lock on the folder, and the last
    one out removes the files; empty folders mean nothing to git, and stay.
    """

    def __init__(self, guards: dict[str, str | None]) -> None:
        self._wanted = {path: text for path, text in guards.items() if text is not None}
        self._held: dict[str, int] = {}
        for path, stand_in in self._wanted.items():
            self._place(path, stand_in)

    def renew(self) -> Iterator[str]:
        """Puts back what the parent removed, as `git gc` does, and yields what is still absent."""
        for path, stand_in in self._wanted.items():
            if os.path.lexists(path):
                continue
            if os.path.isdir(os.path.dirname(path)):  # never revive what was removed whole
                self._place(path, stand_in)
            if not os.path.lexists(path):
                yield path

    def _place(self, path: str, text: str) -> None:
        parent, name = os.path.split(path)
        with contextlib.suppress(OSError):  # `renew` reports what is absent
            if text != FOLDER and parent not in self._held:
                self._held[parent] = _make_folder(parent)
                _lock_shared(self._held[parent])
            if os.path.lexists(path):
                return
            if text == FOLDER:
                os.close(_make_folder(path))
            else:
                _make_file(self._held[parent], name, text)

    def release(self) -> None:
        for path, text in self._wanted.items():
            parent, name = os.path.split(path)
            if text != FOLDER and parent in self._held:
                with contextlib.suppress(OSError):
                    fcntl.flock(self._held[parent], fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if os.lstat(path).st_size == len(text) and read_small(path) == text:
                        os.unlink(name, dir_fd=self._held[parent])
        while self._held:
            os.close(self._held.popitem()[1])


def _make_file(folder: int, name: str, text: str) -> None:
    draft = f"{name}.{os.urandom(4).hex()}"  # git dies if it meets a half-written file
    fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder)
    try:
        os.write(fd, text.encode())
        _give_away(draft, folder)
        os.link(draft, name, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
    finally:
        os.close(fd)
        os.unlink(draft, dir_fd=folder)


def _make_folder(path: str) -> int:
    """Follows no link: this runs unconfined, in a tree that a command may be changing."""
    fd = os.open("/", os.O_PATH)
    try:
        for name in path.split("/")[1:]:
            if not os.access(name, os.F_OK, dir_fd=fd):
                os.mkdir(name, dir_fd=fd)
                _give_away(name, fd)
            fd, parent = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd), fd
            os.close(parent)
        return os.open(".", os.O_RDONLY, dir_fd=fd)
    finally:
        os.close(fd)


def _give_away(name: str, folder: int) -> None:
    """What root adds to another user's repository must be that user's."""
    if os.geteuid() == 0:
        owner = os.fstat(folder)
        with contextlib.suppress(OSError):  # root may lack the capability
            os.chown(name, owner.st_uid, owner.st_gid, dir_fd=folder, follow_symlinks=False)


def _lock_shared(fd: int) -> None:
    """A rival holds the lock for microseconds, but a hostile command could hold it for good."""
    for _ in range(5):
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        time.sleep(0.001)
