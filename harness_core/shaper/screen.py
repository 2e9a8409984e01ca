"""Output as a terminal would leave it: no colours, and only the last of each redraw. No I/O."""

import re

ROWS = 200  # how far up a program can go to redraw
COLUMNS = 4_096  # how far back in a line

# Moves and erasures: a lone control character, or a count and the letter of a command.
_MOTION = re.compile(r"([\r\b])|\x1b\[(\d{0,9})([A-GJK])")
# Any other escape sequence: colours and modes, titles and links, character sets.
_DECORATION = re.compile(
    r"\x1b(?:\[(?!\d{0,9}[A-GJK])[0-?]{0,64}[ -/]?[@-~]"
    r"|\][^\a\x1b\n]{0,2048}(?:\a|\x1b\\)|[()][0B]|[78=>c])"
)
# The start of a sequence whose end may come with the next piece.
_UNFINISHED = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]?|\][^\a\x1b\n]{0,2048}\x1b?|[()])?\Z")


class Screen:
    def __init__(self) -> None:
        self._rows = [""]
        self._row = self._column = 0  # the cursor
        self._scrolled: list[str] = []
        self._unfinished = ""

    def write(self, text: str) -> str:
        """Returns what has scrolled off, and so can no longer change."""
        text, self._unfinished = self._unfinished + text, ""
        if "\x1b" in text:
            if unfinished := _UNFINISHED.search(text, max(0, len(text) - COLUMNS)):
                text, self._unfinished = text[: unfinished.start()], unfinished[0]
            text = _DECORATION.sub("", text)
        printed = 0
        if "\r" in text or "\b" in text or "\x1b" in text:  # much faster than the pattern
            text = text.replace("\r\n", "\n")
            for motion in _MOTION.finditer(text):
                self._print(text[printed : motion.start()])
                self._move(motion[1] or motion[3], int(motion[2] or 0))
                printed = motion.end()
        self._print(text[printed:])
        scrolled, self._scrolled = self._scrolled, []
        return "".join(scrolled)

    def rest(self) -> str:
        """What is still on the screen when the output ends."""
        return "\n".join(self._rows) + self._unfinished

    def _print(self, text: str) -> None:
        rows = self._rows
        while True:
            line, newline, text = text.partition("\n")
            if line:
                old, start = rows[self._row], self._column
                self._column += len(line)
                rows[self._row] = old[:start].ljust(start) + line + old[self._column :]
            if not newline:
                break
            self._row, self._column = self._row + 1, 0
            if self._row == len(rows):  # nothing below to overwrite, so all the rest goes at once
                rows += text.rsplit("\n", ROWS)
                self._scrolled += [f"{row}\n" for row in rows[:-ROWS]]
                del rows[:-ROWS]
                self._row, self._column = len(rows) - 1, len(rows[-1])
                break
        if self._column > COLUMNS:
            self._scrolled.append("\n".join(rows))
            self._rows, self._row, self._column = [""], 0, 0

    def _move(self, command: str, count: int) -> None:
        rows, steps = self._rows, max(count, 1)
        match command:
            case "\r":
                self._column = 0
            case "\b" | "D":
                self._column = max(0, self._column - steps)
            case "C":
                self._column = min(self._column + steps, COLUMNS)
            case "G":
                self._column = min(steps - 1, COLUMNS)
            case "A" | "F":
                self._row = max(0, self._row - steps)
            case "B" | "E":
                self._row = min(self._row + steps, len(rows) - 1)
            case "K" if count:  # erase the start of the line, or with 2 all of it
                rest = rows[self._row][self._column + 1 :] if count == 1 else ""
                rows[self._row] = rest and " " * (self._column + 1) + rest
            case "K" | "J" if not count:  # clearing the whole screen is ignored: it hides errors
                rows[self._row] = rows[self._row][: self._column]
                if command == "J":
                    del rows[self._row + 1 :]
        if command in "EF":
            self._column = 0
