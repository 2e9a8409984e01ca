"""Work that may block, kept off the event loop. Each call gets a thread, so none waits for another.

A thread gives up Python's lock at every system call, and must then win it back from a busy loop.
That costs far more than the call. So for work that is usually a burst of quick calls, the loop
stands still for a moment, and goes on with other things only if the work turns out to be slow.
"""

import asyncio
import contextlib
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import TypeVar

T = TypeVar("T")
Inbox = SimpleQueue[Callable[[], None]]

_MOMENT_SECONDS = 0.003
_MAX_IDLE = 8
_idle: list[Inbox] = []  # one for each thread that waits for more work
os.register_at_fork(after_in_child=_idle.clear)  # a child has none of them


def in_thread(work: Callable[..., T], *arguments: object, quick: bool = False) -> asyncio.Future[T]:
    """Starts at once. Cancelling the future does not stop the work."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()
    results: list[T] = []
    errors: list[BaseException] = []
    finished = threading.Lock()
    finished.acquire()

    def settle() -> None:
        if future.done():
            return
        if errors:
            future.set_exception(errors[0])
        else:
            future.set_result(results[0])

    def job() -> None:
        try:
            results.append(work(*arguments))
        except BaseException as error:
            errors.append(error)
        with contextlib.suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            loop.call_soon_threadsafe(settle)
        finished.release()

    (_idle.pop() if _idle else _new_thread()).put(job)
    if quick and finished.acquire(timeout=_MOMENT_SECONDS):
        settle()
    return future


def _new_thread() -> Inbox:
    inbox = Inbox()
    threading.Thread(target=_serve, args=(inbox,), daemon=True).start()
    return inbox


def _serve(inbox: Inbox) -> None:
    while True:
        inbox.get()()
        if len(_idle) >= _MAX_IDLE:
            return
        _idle.append(inbox)
