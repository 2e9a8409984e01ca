"""From a log file's bytes to its lines, telling a torn tail from damage. No I/O."""

import re
from contextlib import suppress

import zstandard

from harness_core.store.stored import Fetched, Unreadable

MAX_LOG_BYTES = 2 << 30  # once decompressed

_MAGIC = zstandard.FRAME_HEADER
_MAX_HEADER, _BLOCK_HEADER, _CHECKSUM, _REPEATED_BYTE = 18, 3, 4, 1
# How the writer ends each frame: a last block that holds one newline, then the checksum.
_ENDING = re.compile(rb"\x09\0\0\n.{4}(?:\Z|%b)" % re.escape(_MAGIC), re.DOTALL)
_ENDING_SIZE = 8


def unpack(data: bytes, offset: int) -> Fetched:
    """`data` is the file from `offset`, where a frame starts."""
    decompressor = zstandard.ZstdDecompressor()
    ends, contents, start, total = [0], [], 0, 0
    with suppress(zstandard.ZstdError, ValueError):  # the cause may lie in an earlier frame
        while found := _measure(data, ends[-1]):
            ends.append(found[0])
            total += found[1]
    if total > MAX_LOG_BYTES:
        raise Unreadable("it holds over 2 GiB", "read it with `zstd -dc`")
    try:
        for end in ends[1:]:
            contents.append(decompressor.decompress(data[start:end]))
            start = end
        _measure(data, start)
        salvaged = _salvage(data[start:], MAX_LOG_BYTES - total)
    except (zstandard.ZstdError, ValueError) as error:
        raise Unreadable(f"the frame at byte {offset + start} is damaged ({error})") from None
    return Fetched(b"".join(contents), offset + start, salvaged, len(data) - start)


def _measure(data: bytes, start: int) -> tuple[int, int] | None:
    """Where the frame ends and how much it holds; None if the data ends first."""
    if (header := _header(data[start : start + _MAX_HEADER])) is None:
        return None
    position, room, last = start + header[0], 0, 0
    while not last and position + _BLOCK_HEADER <= len(data):
        block = int.from_bytes(data[position : position + _BLOCK_HEADER], "little")
        last, kind, size = block & 1, block >> 1 & 3, block >> 3
        position += _BLOCK_HEADER + (1 if kind == _REPEATED_BYTE else size)
        room += zstandard.BLOCKSIZE_MAX
        if not block:  # the writer makes no such block; zeros would be walked three at a time
            raise ValueError("it has an empty block")
    if not last or position + _CHECKSUM > len(data):
        return None
    if header[1] > room:
        raise ValueError("it claims more than it can hold")
    return position + _CHECKSUM, header[1]


def _header(head: bytes) -> tuple[int, int] | None:
    """The sizes of the frame's header and of its content; None if no whole header is there."""
    if not head.startswith(_MAGIC):
        if _MAGIC.startswith(head) or not any(head):
            return None
        raise ValueError("it is not zstd")
    if len(head) == len(_MAGIC) or len(head) < (size := zstandard.frame_header_size(head)):
        return None
    parameters = zstandard.get_frame_parameters(head)
    # The library would not even look at a frame that claims to be empty.
    if not parameters.has_checksum or parameters.content_size in (0, zstandard.CONTENTSIZE_UNKNOWN):
        raise ValueError("it lacks its checksum or its size")
    return size, parameters.content_size


def _salvage(tail: bytes, limit: int) -> bytes:
    """The whole lines of a frame that was cut short, unless it only seems to be."""
    if tail.startswith(b"\0") and any(tail):  # a power cut may leave zeros, but nothing after them
        raise ValueError("it is not zstd")
    if (header := _header(tail[:_MAX_HEADER])) is None:
        return b""
    size = header[1]
    if size > limit or _ENDING.search(tail) or len(_begun(tail[:-_ENDING_SIZE], size)) >= size - 1:
        raise ValueError("its length is wrong")
    content = _begun(tail, size)
    return content[: content.rfind(b"\n") + 1]


def _begun(tail: bytes, size: int) -> bytes:
    content = bytearray()
    for chunk in zstandard.ZstdDecompressor().read_to_iter(tail):
        content += chunk
        if len(content) > size:
            raise ValueError("it holds more than it claims")
    return bytes(content)
