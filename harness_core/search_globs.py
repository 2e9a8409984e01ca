"""Glob patterns, matched here so that ripgrep and git agree. No pattern takes exponential time."""

import re
from fnmatch import translate

from harness_core.agent.tool import ToolError

MAX_ALTERNATIVES = 64
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")

Segments = list[re.Pattern[str] | None]  # None is `**`


class Glob:
    """A pattern without a slash matches a file's name at any depth; a leading `!` inverts it.

    `folder` is the plain start of the pattern, and `matches` takes paths from there.
    Each match ends with one of `suffixes`, which lets a search program skip most files.
    """

    def __init__(self, pattern: str) -> None:
        self.inverted = pattern.startswith("!")
        pattern = pattern.removeprefix("!") + ("**" if pattern.endswith("/") else "")
        pattern = re.sub(r"\.\{(\w+)\}", r".\1", pattern)  # *.{py}
        if re.fullmatch(r"[^{}]+, ?\*[^{}]*", pattern):  # *.ts, *.tsx
            pattern = "{" + pattern.replace(", ", ",") + "}"
        plain = None if self.inverted else re.match(r"[^*?\[{]*/", pattern)
        self.folder = plain[0] if plain else ""
        choices = _expand(pattern[len(self.folder) :])
        choices = [each if self.folder or "/" in each else f"**/{each}" for each in choices]
        if self.inverted:  # leaving out a folder leaves out all in it
            choices += [f"{each}/**" for each in choices]
        self._choices = [_segments(choice) for choice in choices]
        endings = {re.split(r"[^\w.-]", choice)[-1] for choice in choices}
        self.suffixes = [] if self.inverted or "" in endings else sorted(endings)

    def matches(self, path: str) -> bool:
        names = path.split("/")
        return any(_matches(choice, names) for choice in self._choices) != self.inverted


def _expand(pattern: str) -> list[str]:
    done: dict[str, None] = {}
    waiting = [pattern]
    for _ in range(2 * MAX_ALTERNATIVES):
        each = waiting.pop()
        if braces := _BRACES.search(each):
            before, after = each[: braces.start()], each[braces.end() :]
            waiting += [before + choice + after for choice in braces[1].split(",")]
        else:
            done[each] = None
        if not waiting:
            return list(done)
    raise ToolError("BAD_ARGUMENTS", "the glob has too many {alternatives}", "use fewer")


def _segments(pattern: str) -> Segments:
    names = pattern.split("/")
    names += ["*"] if names[-1] == "**" else []
    return [None if name == "**" else _name_pattern(name) for name in names]


def _name_pattern(name: str) -> re.Pattern[str]:
    """A name also matches itself, since web projects have folders called `[id]`."""
    return re.compile(translate(name.replace("[^", "[!")) + rf"|{re.escape(name)}\Z")


def _matches(segments: Segments, names: list[str]) -> bool:
    """From the end, since the file's own name rules out most paths."""
    left = [len(names)]  # how many names may still be unmatched, in rising order
    for segment in reversed(segments):
        if segment is None:
            left = list(range(left[-1] + 1))
        else:
            left = [count - 1 for count in left if count and segment.match(names[count - 1])]
        if not left:
            return False
    return left[0] == 0
