"""Which lines of a long output are worth a model's attention. No I/O.

Always its start, its end, and the lines that report a failure. The rest depends on what it is.
A log, such as a build's, consists of lines that are like many others: those are folded, and the
unusual ones are shown. Anything else, such as source code or a diff, is shown from its start.
So is a listing or JSON, whose lines are alike too: it comes from a command that succeeded, and
does not tell of work going on.

Words can only hint at a failure, so they decide nothing but what is shown first.
"""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import count, takewhile
from random import Random

from harness_core.text import clip

LINE_CHARACTERS = 2_000  # `read` shows no more of a line, so longer ones are saved in parts
_EDGE_WEIGHT = 1 << 17  # of each end of a flood; between them, only failures are looked for
_PIECE_CHARACTERS = 1 << 14
_LEAST_LINE_COST = 16  # in characters: many short lines take time, and are dear in tokens
_MIDDLE_LINES = 2_000
_LOG_SHARE = 0.73  # of its text is in lines of a frequent kind; source code seldom reaches 0.7
_WORK_SHARE = 0.1  # of the lines; a test that passed may print nine more
_JUDGED_LINES = 1_000  # are enough to measure that share
_LOG_LINE_CHARACTERS = 500
_GAP_CHARACTERS = 30

# How compilers, test runners and package managers mark a failure. Plain text, for speed.
_FAILURE_MARKS = (
    *("error:", "error[", "error TS", "Error:", "ERROR", "ERR!", "npm error", "Exception:"),
    *("FAIL", "Failed", "not ok ", "fatal", "FATAL", "panic:", "panicked", "Traceback"),
    *("Segmentation fault", "Exception in ", "CMake Error"),
    *("undefined reference", "*** ", "E   ", "\u2717", "\u2716", "\u2715", "\u25cf"),
)
_FAILURE_WORDS = re.compile(
    r"(?<![\w/.=-])(?<!\b0 )(?<!\bno )(?:errors?|fail(?:s|ed|ing|ures?)?|cannot|can't|could not"
    r"|unable to|denied|refused|not found|no such|timed out|killed|abort(?:ed)?|conflicts?)"
    r"(?![\w/-]|\.\w|[:=] ?0\b)"
)
_PASSED = re.compile(r"^\s*(?:ok |[\u2713\u2714\u221a]|--- PASS|=== RUN)|PASSED|XFAIL|\.\.\. ok$")
# Tests that passed, whatever their names say, and source code that catches an error.
_NO_FAILURE = re.compile(rf"{_PASSED.pattern}|^\s*except ")
# Work going on: "Compiling", a count in brackets, a time of day, a compiler's call or its warning.
_PROGRESS = re.compile(
    r"^\W*(?:[A-Z][a-z]+(?:ing|ed)|[a-z]+ing|INFO|DEBUG|WARN(?:ING)?|PASS|Requirement|npm)[\]:]? "
    r"|^\[ *\d+[%/]|^\W?(?:[\d/-]+[T ])?\d\d:\d\d:\d\d|^\S*(?:cc|\+\+|clang) |warning:"
)
# The first word that is no part of a path, a number or a name; or a sign, such as a tick.
_FIRST_WORD = re.compile(r"(?<![^\s\[(])(?:[A-Za-z]+(?![^\s\]):,])|[^\w\0-\x7f])")
_NUMBERS = re.compile(r"\d[\da-f]*")


def shorten(text: str, limit: int) -> str:
    """At most about `limit` characters of `text`, in whole lines, with the gaps marked.

    Unlike `shape`, this saves nothing, so the caller says how to get the rest.
    """
    if len(text) <= limit:
        return text
    sample = Sample()
    sample.add(text)
    return sample.excerpt(limit)


class Sample:
    """The lines of an output that could be shown, by number."""

    def __init__(self) -> None:
        self._start = ""
        self._middle: dict[int, str] = {}
        self._middle_kinds: set[str] = set()
        self._end: deque[tuple[str, int]] = deque()  # pieces, with their numbers of lines
        self._start_weight = self._end_weight = 0
        self._middle_count = 0  # of all the lines between start and end, kept or not

    def add(self, lines: str) -> None:
        start = 0
        while start < len(lines):
            stop = lines.find("\n", start + _PIECE_CHARACTERS) + 1 or len(lines)
            self._add_piece(lines[start:stop])
            start = stop

    def excerpt(self, limit: int, *, succeeded: bool = False) -> str:
        start, end = _split(self._start), _split("".join(piece for piece, _ in self._end))
        lines = dict(zip(count(1), start))
        lines |= {len(start) + 1 + index: line for index, line in self._middle.items()}
        lines |= zip(count(len(start) + self._middle_count + 1), end)
        return _choose(lines, limit, succeeded)

    def _add_piece(self, piece: str) -> None:
        line_count = piece.count("\n")
        if self._start_weight < _EDGE_WEIGHT:
            self._start += piece
            self._start_weight += _weight(piece, line_count)
            return
        self._end.append((piece, line_count))
        self._end_weight += _weight(piece, line_count)
        while self._end_weight - _weight(*self._end[0]) > _EDGE_WEIGHT:
            piece, line_count = self._end.popleft()
            self._end_weight -= _weight(piece, line_count)
            self._skim(piece)
            self._middle_count += line_count

    def _skim(self, piece: str) -> None:
        """Keep each new kind of failure, with the lines after it."""
        for mark in _FAILURE_MARKS:
            found = -1
            for _ in range(3):  # or a flood of errors would be slow
                found = piece.find(mark, found + 1)
                if found < 0 or len(self._middle) > _MIDDLE_LINES:
                    break
                start = piece.rfind("\n", 0, found) + 1
                lines = piece[start : found + 2_000].split("\n", 6)[:-1]
                if lines and (kind := _NUMBERS.sub("", lines[0])) not in self._middle_kinds:
                    self._middle_kinds.add(kind)
                    first = self._middle_count + piece.count("\n", 0, start)
                    self._middle |= zip(count(first), lines)


def _weight(piece: str, line_count: int) -> int:
    return max(len(piece), line_count * _LEAST_LINE_COST)


def _split(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _choose(lines: dict[int, str], limit: int, succeeded: bool) -> str:
    """Each kind of line has a share of `limit`, so a log without failures comes out far shorter."""
    kinds = {number: _kind(line) for number, line in lines.items() if line.strip()}
    frequency, often = Counter(kinds.values()), max(10, len(kinds) // 50)
    alike = {number for number, kind in kinds.items() if frequency[kind] >= often}
    is_log = sum(len(lines[n]) for n in alike) >= _LOG_SHARE * sum(map(len, lines.values()))
    if is_log and succeeded:
        is_log = _tells_of_work([lines[number] for number in kinds])
    page = _Page(lines, limit, min(_LOG_LINE_CHARACTERS, limit // 8))
    failures = _unlike_first(_marked_as_failures(lines), lines, kinds)

    page.show(reversed(lines), limit // 10)
    page.show(lines, limit // 20)
    page.show(failures[:10], limit // 4)
    if not is_log:
        page.show((n for n in kinds if lines[n].startswith("diff --git ")), limit // 4)
        page.width = limit // 3
        page.show(reversed(lines), limit // 8)
        page.show(lines, limit)
        return page.text()
    for number in failures[:4]:
        page.show(_context(number, lines, alike), limit // 10)
    page.show(failures, limit // 8)
    suspects = (n for n in kinds if _FAILURE_WORDS.search(lines[n].lower()))
    page.show(_unlike_first(suspects, lines, kinds), limit // 12)
    unusual = [number for number in kinds if number not in alike]
    page.show(sorted(unusual, key=lambda n: (frequency[kinds[n]], -n)), limit // 16)
    return page.text()


def _kind(line: str) -> str:
    if len(line) >= LINE_CHARACTERS:  # a part of a longer one: data, and not a log
        return line
    word = _FIRST_WORD.search(line)
    return word[0] if word else ""


def _tells_of_work(lines: list[str]) -> bool:
    if len(lines) > _JUDGED_LINES:  # seeded, so that equal output gets an equal excerpt
        lines = Random(0).sample(lines, _JUDGED_LINES)
    of_work = sum(bool(_PROGRESS.search(line) or _PASSED.search(line)) for line in lines)
    return of_work >= _WORK_SHARE * len(lines)


def _marked_as_failures(lines: dict[int, str]) -> list[int]:
    text = "\n".join(lines.values())
    marks = [mark for mark in _FAILURE_MARKS if mark in text]  # few, so the lines go quickly
    return sorted({number for mark in marks for number, line in lines.items() if mark in line})


def _unlike_first(
    numbers: Iterable[int], lines: dict[int, str], kinds: dict[int, str]
) -> list[int]:
    """The first failure of each kind, then the second, so that no kind crowds out another.

    A line that differs from an earlier one only in its numbers is left out.
    """
    distinct: dict[str, int] = {}
    for number in numbers:
        if not _NO_FAILURE.search(lines[number]):
            distinct.setdefault(_NUMBERS.sub("", lines[number]), number)
    seen: Counter[str] = Counter()
    ranked = []
    for number in distinct.values():
        seen[kinds[number]] += 1
        ranked.append((seen[kinds[number]], number))
    return [number for _, number in sorted(ranked)]


def _context(number: int, lines: dict[int, str], alike: set[int]) -> Iterator[int]:
    """The lines around a failure, nearest first: a few in any case, and more if unusual."""
    yield from (near for near in (number + 1, number + 2, number - 1) if near in lines)
    for side in (range(number - 2, number - 5, -1), range(number + 3, number + 15)):
        yield from takewhile(lambda near: near in lines and near not in alike, side)


class _Page:
    """The lines chosen so far."""

    def __init__(self, lines: dict[int, str], room: int, width: int) -> None:
        self._lines, self._room, self.width = lines, room, width
        self._shown: dict[int, str] = {}

    def show(self, numbers: Iterable[int], share: int) -> None:
        """Add these lines in turn until `share` characters are spent, or the page is full."""
        for number in numbers:
            line, shown = clip(self._lines[number], self.width), self._shown
            if number in shown:
                cost = len(line) - len(shown[number])
            else:
                gaps = 1 - (number - 1 in shown) - (number + 1 in shown)
                cost = len(line) + 1 + gaps * _GAP_CHARACTERS
            if share <= 0 or cost > self._room:
                return
            shown[number] = line
            share, self._room = share - max(cost, _LEAST_LINE_COST), self._room - cost

    def text(self) -> str:
        parts, expected = [], 1
        for number, line in sorted(self._shown.items()):
            gap = f"[… lines {expected}-{number - 1} left out]"
            if number - expected < 4:  # a few short lines take less room than saying so
                skipped = "\n".join(self._lines.get(n, gap) for n in range(expected, number))
                gap = min(gap, skipped, key=len)
            parts += [gap, line] if number > expected else [line]
            expected = number + 1
        return "\n".join(parts)
