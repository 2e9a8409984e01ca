"""What differs between two versions of a file, in bounded size and time. For the log alone."""

import difflib
import re
from bisect import bisect_left

DIFF_CHARACTERS = 32_000
_DIFF_LINES = 1_000  # difflib is quadratic or worse
_CONTEXT = 3


def shared_ends(old: bytes, new: bytes) -> tuple[int, int]:
    """How many bytes are the same at the start, and how many of the rest at the end."""
    view, sizes = memoryview(new), range(1, min(len(old), len(new)) + 1)
    head = bisect_left(sizes, True, key=lambda size: not old.startswith(view[:size]))
    rest = sizes[: len(sizes) - head]
    return head, bisect_left(rest, True, key=lambda size: not old.endswith(view[-size:]))


def unified_diff(name: str, old: bytes, new: bytes) -> str:
    """A large change shows its beginning, and says so."""
    start, tail = shared_ends(old, new)
    for _ in range(_CONTEXT + 1):
        start = old.rfind(b"\n", 0, max(start, 0))
    start += 1
    (before, old_cut), (after, new_cut) = _window(old, start, tail), _window(new, start, tail)
    skipped, text = old.count(b"\n", 0, start), ""
    for line in difflib.unified_diff(before, after, name, name, n=_CONTEXT):
        if line.startswith("@@"):
            line = re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + skipped), line)
        text += line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
    cut = old_cut or new_cut
    if cut and text.count("\n@@") > 1:  # cut windows may differ at their ends where files do not
        text = text[: text.rindex("\n@@") + 1]
    if cut or len(text) > DIFF_CHARACTERS:
        return f"{text[:DIFF_CHARACTERS]}[… the rest of the diff is omitted]\n"
    return text


def _window(data: bytes, start: int, tail: int) -> tuple[list[str], bool]:
    """The lines from `start` to a few into the last `tail` bytes, and whether that was cut."""
    stop = len(data) - tail
    for _ in range(_CONTEXT + 1):
        stop = data.find(b"\n", stop) + 1 or len(data)
    kept = min(stop, start + 1_000 * _DIFF_LINES)
    lines = re.findall(r".*\n|.+", data[start:kept].decode(errors="replace"))
    return lines[:_DIFF_LINES], kept < stop or len(lines) > _DIFF_LINES
