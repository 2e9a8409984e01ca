"""Looking at the workspace from outside the sandbox: no link is followed, and no loop is held."""

import asyncio
import errno
import hashlib
import os
import stat
import sys
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import wait
from contextlib import closing
from typing import Any, BinaryIO, TypeVar

import msgspec

from sandbox import in_thread

T = TypeVar("T")

MAX_DEPTH = 128
NO_LINK = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
CACHES = {".hypothesis", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
UNWATCHED = {".git", *CACHES}
# Full of other projects' tests and manifests, and of more files than all the rest.
DEPENDENCIES = {".nox", ".tox", ".venv", "node_modules", "site-packages"}

_CHUNK_BYTES = 256 << 10
_SWITCH_SECONDS = 0.0005
_USER = os.geteuid()
_MAY_LIST = stat.S_IRUSR | stat.S_IXUSR
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)  # a command removed or replaced it meanwhile

Stamp = tuple[int, int]  # inode and ctime: it moves with every change, and cannot be set back


class Entry(msgspec.Struct, gc=False, array_like=True, omit_defaults=True):
    """A file, link or folder as it was seen."""

    mode: int
    size: int
    inode: int
    ctime: int
    mtime: int
    uid: int = 0
    gid: int = 0
    content: bytes | None = None  # a digest, or a link's target; None if it was not read
    copy_at: int | None = None  # where its bytes start in the record's file of copies
    ignored: bool = False  # it is in no patch, and a revert leaves it alone
    closed: bool = False  # a folder that was not looked into

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def stamp(self) -> Stamp:
        return self.inode, self.ctime

    @property
    def git_mode(self) -> int:
        if stat.S_ISLNK(self.mode):
            return 0o120000
        return 0o100755 if self.mode & stat.S_IXUSR else 0o100644

    @property
    def has_copy(self) -> bool:
        """Whether the record holds all that it takes to make it again."""
        return self.copy_at is not None or (stat.S_ISLNK(self.mode) and self.content is not None)

    @property
    def shape(self) -> tuple[int, int]:
        """Its type with the executable bit, and its size: the part of a status that git sees."""
        return stat.S_IFMT(self.mode) | self.mode & stat.S_IXUSR, self.size


def entry_of(status: os.stat_result) -> Entry:
    return Entry(
        status.st_mode,
        status.st_size,
        status.st_ino,
        status.st_ctime_ns,
        status.st_mtime_ns,
        status.st_uid,
        status.st_gid,
    )


def folders_above(path: str) -> Iterator[str]:
    """Nearest first, without the workspace itself."""
    while path := path.rpartition("/")[0]:
        yield path


def source_of(path: str) -> str | None:
    """The Python file that `path` is the cached bytecode of, if it is such a thing."""
    folder, cache, name = f"/{path}".rpartition("/__pycache__/")
    if cache and name.endswith(".pyc") and "/" not in name:
        return f"{folder}/{name.partition('.')[0]}.py"[1:]
    return None


class Tree:
    """Paths are relative to the root. A prefix is a folder's path and a slash, or else empty."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.abandoned = False
        self._loop = asyncio.get_running_loop()
        self._way: list[tuple[str, int]] = []  # open folders, from the root to the last one used

    def stop_if_abandoned(self) -> None:
        if self.abandoned:
            raise asyncio.CancelledError

    def ask(self, question: Coroutine[Any, Any, T]) -> T:
        """Waits for work that belongs on the event loop, such as a command in the sandbox."""
        answer = asyncio.run_coroutine_threadsafe(question, self._loop)
        try:
            while not wait([answer], timeout=0.1).done:
                self.stop_if_abandoned()
            return answer.result()
        finally:
            answer.cancel()

    def folder(self, prefix: str) -> int:
        """Opened name by name, since a command may put a link in a folder's place."""
        self.stop_if_abandoned()
        way = self._way
        if not way:
            way.append(("", os.open(self.root, NO_LINK | os.O_DIRECTORY)))
        while not prefix.startswith(way[-1][0]):
            os.close(way.pop()[1])
        for name in prefix[len(way[-1][0]) :].split("/")[:-1]:
            above, fd = way[-1]
            way.append((f"{above}{name}/", os.open(name, NO_LINK | os.O_DIRECTORY, dir_fd=fd)))
        return way[-1][1]

    def locate(self, path: str) -> tuple[int, str]:
        """Its folder, good until the next call, and its name there."""
        above, slash, name = path.rpartition("/")
        return self.folder(above + slash), name

    def look(self, path: str) -> Entry | None:
        try:
            folder, name = self.locate(path)
            return entry_of(os.lstat(name, dir_fd=folder))
        except OSError:
            return None

    def names(self, prefix: str) -> list[str]:
        """Any failure but a removal is raised, since what is missed now would later look new."""
        try:
            return os.listdir(self.folder(prefix))
        except OSError as error:
            if error.errno in _GONE:
                return []
            raise

    def statuses(self, prefix: str, names: list[str]) -> dict[str, os.stat_result]:
        """Of those that still exist."""
        found, folder = {}, self.folder(prefix) if names else None
        for name in names:
            try:
                found[name] = os.lstat(name, dir_fd=folder)
            except FileNotFoundError:
                continue
        return found

    def now(self) -> int | None:
        """By the clock that stamps these files: that of a file with no name, if one can be made."""
        try:
            fd = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o600, dir_fd=self.folder(""))
        except (OSError, AttributeError):
            return None
        try:
            return os.fstat(fd).st_ctime_ns
        finally:
            os.close(fd)

    def can_enter(self, path: str, entry: Entry) -> bool:
        if path.count("/") >= MAX_DEPTH:
            return False
        if entry.uid == _USER and entry.mode & _MAY_LIST == _MAY_LIST:  # saves a system call
            return True
        folder, name = self.locate(path)
        return os.access(name, os.R_OK | os.X_OK, dir_fd=folder)

    def chunks(self, path: str, size: int) -> Iterator[bytes]:
        """The first `size` bytes of a file."""
        folder, name = self.locate(path)
        file = os.open(name, NO_LINK, dir_fd=folder)
        try:
            while size and (chunk := os.read(file, min(size, _CHUNK_BYTES))):
                self.stop_if_abandoned()
                size -= len(chunk)
                yield chunk
        finally:
            os.close(file)

    def content(
        self, path: str, entry: Entry, copies: BinaryIO | None = None, *, as_git: bool = False
    ) -> bytes | None:
        """What `Entry.content` holds, or None if it cannot be read. `as_git` gives a blob's id."""
        try:
            if stat.S_ISLNK(entry.mode):
                folder, name = self.locate(path)
                return os.fsencode(os.readlink(name, dir_fd=folder))
            if not stat.S_ISREG(entry.mode):
                return None
            digest = hashlib.sha1(b"blob %d\0" % entry.size) if as_git else hashlib.sha256()
            for chunk in self.chunks(path, entry.size):
                digest.update(chunk)
                if copies:
                    copies.write(chunk)
            return digest.digest()
        except OSError as error:
            if error.errno in (*_GONE, errno.EACCES, errno.EPERM):
                return None
            raise

    def close(self) -> None:
        while self._way:
            os.close(self._way.pop()[1])


async def with_tree(root: str, work: Callable[[Tree], T]) -> T:
    """Does the work in a thread. A cancel returns at once, and stops it."""
    # After each system call the loop waits this long for a busy thread: by default, 5 ms.
    sys.setswitchinterval(_SWITCH_SECONDS)
    tree = Tree(root)

    def work_and_close() -> T:
        with closing(tree):
            return work(tree)

    try:
        return await in_thread(work_and_close)
    finally:
        tree.abandoned = True
