"""Replacing a file in one step: the keeper opens a draft beside it, and then renames that."""

import contextlib
import errno
import os
from collections.abc import Awaitable, Callable

from sandbox.denials import ReadOnlyFile
from sandbox.descriptors import INLINE_BYTES
from sandbox.keeper import DISCARD, OPEN, PUBLISH, STAGE, Keeper, Reply
from sandbox.threads import in_thread


async def replace_file(
    keeper: Keeper, ask: Callable[..., Awaitable[Reply]], path: str, data: bytes
) -> os.stat_result:
    draft = f".acp-{os.urandom(6).hex()}.tmp"
    try:
        with open((await ask(STAGE, path, draft)).fds[0], "wb") as file:
            if len(data) > INLINE_BYTES:
                await in_thread(file.write, data)
            else:
                file.write(data)
            file.flush()
            with (
                contextlib.suppress(FileNotFoundError, PermissionError),  # new, or unreadable
                open((await ask(OPEN, path, flags=os.O_RDONLY)).fds[0], "rb", 0) as old,
            ):
                _copy_attributes(old.fileno(), file.fileno())
            await ask(PUBLISH, path, draft)
            return os.fstat(file.fileno())
    except BaseException as error:
        if "\0" not in path:
            keeper.tell(DISCARD, path, draft)
        if isinstance(error, OSError) and error.errno == errno.ETXTBSY:
            raise ReadOnlyFile(errno.EACCES, "The file is read-only", path) from None
        raise


def _copy_attributes(old: int, new: int) -> None:
    """Extended attributes and access lists, as far as the system has them and allows it."""
    if not hasattr(os, "listxattr"):
        return
    with contextlib.suppress(OSError):  # the folder's default list may have given it one
        os.removexattr(new, "system.posix_acl_access")
    try:
        names = set(os.listxattr(old))
    except OSError:  # this file system has none
        return
    for name in names - {"security.capability"}:  # which any write takes away
        with contextlib.suppress(PermissionError):  # such as a label that only the system sets
            os.setxattr(new, name, os.getxattr(old, name))
