"""The signals that end a command in good order."""

import asyncio
import signal
from collections.abc import Callable


def on_ending_signals(handle: Callable[[int], object]) -> None:
    """Call `handle` in the running loop, with the signal's number."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    for number in numbers:
        asyncio.get_running_loop().add_signal_handler(number, handle, number)
