"""Work on the descriptors that a keeper hands back: inline when small, in a thread when large."""

import asyncio
import errno
import os
import stat
from collections.abc import Callable
from typing import TypeVar

from sandbox.threads import in_thread

INLINE_BYTES = 1 << 18

T = TypeVar("T")


async def consume(fd: int, use: Callable[[int], T]) -> T:
    """Closes the descriptor, even if the caller is cancelled."""

    def use_and_close() -> T:
        try:
            return use(fd)
        finally:
            os.close(fd)

    if os.fstat(fd).st_size > INLINE_BYTES:
        return await asyncio.shield(in_thread(use_and_close))
    return use_and_close()


def read_whole(fd: int, path: str, limit: int) -> bytes:
    status = os.fstat(fd)
    if not stat.S_ISREG(status.st_mode):
        number = errno.EISDIR if stat.S_ISDIR(status.st_mode) else errno.EINVAL
        raise OSError(number, "Not a regular file", path)
    with open(fd, "rb", closefd=False) as file:
        data = file.read(limit + 1) if status.st_size <= limit else None
    if data is None or len(data) > limit:
        raise OSError(errno.EFBIG, f"Larger than {limit:,} bytes", path)
    return data
