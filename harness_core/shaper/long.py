"""Output that is too long to arrive whole, shaped in bounded memory however long it is."""

from harness_core.agent.seams import MODEL
from harness_core.agent.session import Session
from harness_core.shaper.excerpt import LINE_CHARACTERS, Sample
from harness_core.shaper.saved import SavedOutput

EXCERPT_CHARACTERS = 8_000


class LongOutput:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._sample = Sample()
        self.saved = SavedOutput(session)
        self._unfinished_line = ""
        self._broke_lines = False

    def add(self, text: str) -> None:
        """Passes on finished lines, with a line end put into any that is too long."""
        text, start, parts = self._unfinished_line + text, 0, []
        while True:
            if stop := text.rfind("\n", start, start + LINE_CHARACTERS + 1) + 1:
                parts.append(text[start:stop])
            elif (stop := start + LINE_CHARACTERS) < len(text):
                parts.append(f"{text[start:stop]}\n")
                self._broke_lines = True
            else:
                break
            start = stop
        self._unfinished_line = text[start:]
        if lines := "".join(parts):
            self._sample.add(lines)
            self.saved.add(lines)

    async def shaped(self, succeeded: bool) -> str:
        if self._unfinished_line:
            self.add("\n")
        limit = min(EXCERPT_CHARACTERS, self._session.scope.get(MODEL).context_window // 2)
        return f"{self._sample.excerpt(limit, succeeded=succeeded)}\n[{await self._how_to_fetch()}]"

    async def _how_to_fetch(self) -> str:
        if not (path := await self.saved.finish()):
            return "the rest could not be saved; to see it, make the output shorter"
        has_read = "read" in self._session.tools
        fetch = f"read {path} with offset=N" if has_read else f"sed -n 'N,+200p' {path}"
        note = f"to see from line N on: {fetch}"
        if not self.saved.complete:
            note += f"; it holds only the first {self.saved.lines} lines"
        if self._broke_lines:
            note += f"; long lines are broken every {LINE_CHARACTERS} characters"
        return note
