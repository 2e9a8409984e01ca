"""One message per line. No I/O here: bytes go in and values come out."""

import msgspec

MAX_INCOMING = 32 * 1024 * 1024
MAX_OUTGOING = 60 * 1024  # Python parents read lines of 64 KiB by default
HEAD_SIZE = 4096

_ENCODER = msgspec.json.Encoder()
# Legal inside a JSON string, but some line readers split on them.
_LINE_BREAKS = {char.encode(): b"\\u%04x" % ord(char) for char in "\x85\u2028\u2029"}


class Oversized(msgspec.Struct, frozen=True):
    head: bytes


class LineFramer:
    def __init__(self, limit: int = MAX_INCOMING) -> None:
        self._limit = limit
        self._pending = bytearray()
        self._oversized: Oversized | None = None

    def feed(self, data: bytes) -> list[bytes | Oversized]:
        """The lines that `data` completes. An oversized one is dropped as it arrives."""
        *endings, rest = data.split(b"\n")
        lines: list[bytes | Oversized] = []
        for ending in endings:
            self._extend(ending)
            lines.append(self._oversized or bytes(self._pending))
            self._pending, self._oversized = bytearray(), None
        self._extend(rest)
        return lines

    def _extend(self, data: bytes) -> None:
        if self._oversized is None:
            self._pending += data
            if len(self._pending) > self._limit:
                head = bytes(self._pending[: min(HEAD_SIZE, self._limit)])
                self._pending, self._oversized = bytearray(), Oversized(head)


def encode(message: object) -> bytes:
    frame = _ENCODER.encode(message)
    if not frame.isascii():
        for raw, escaped in _LINE_BREAKS.items():
            frame = frame.replace(raw, escaped)
    return frame + b"\n"
