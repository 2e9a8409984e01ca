"""The process's descriptors: the protocol's are private, and no slow reader can block us."""

import os
import select
import sys
import threading
from contextlib import suppress

PATIENCE_SECONDS = 0.15


def claim_stdio() -> tuple[int, int]:
    """Move stdin and stdout to descriptors that no child inherits and no library knows."""
    null = os.open(os.devnull, os.O_RDWR)
    private = os.dup(0), os.dup(1)
    os.dup2(null, 0)
    os.dup2(2, 1)
    os.close(null)
    return private


class StderrRelay:
    """Passes on what is written to descriptors 1 and 2, dropping it while nobody reads stderr."""

    def __enter__(self) -> None:
        self._stderr = os.dup(2)
        source, sink = os.pipe()
        os.dup2(sink, 1)
        os.dup2(sink, 2)
        os.close(sink)
        self._thread = threading.Thread(target=self._relay, args=(source,), daemon=True)
        self._thread.start()

    def __exit__(self, *exception: object) -> None:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os.dup2(self._stderr, 1)
        os.dup2(self._stderr, 2)
        self._thread.join(PATIENCE_SECONDS)

    def _relay(self, source: int) -> None:
        patience = PATIENCE_SECONDS
        while data := os.read(source, select.PIPE_BUF):
            ready = select.select([], [self._stderr], [], patience)[1]
            patience = PATIENCE_SECONDS if ready else 0
            if ready:
                with suppress(OSError):
                    os.write(self._stderr, data)
