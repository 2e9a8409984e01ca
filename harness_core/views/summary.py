"""What a listing says of one session."""

from collections.abc import Iterable

import msgspec

from harness_core.log import events
from harness_core.store.catalog import open_log
from harness_core.views.transcript import ending

TITLE_CHARACTERS = 80


class Summary(msgspec.Struct, rename="camel", gc=False):
    id: str
    log: str
    title: str = ""
    cwd: str = ""
    created_at: int = 0
    updated_at: int = 0
    status: str = "interrupted"  # while a turn is open, until `check_live` knows better
    turns: int = 0
    tokens: int | None = None  # its own requests': not a subagent's, nor those before a fork
    lineage: events.Lineage | None = None
    match: str | msgspec.UnsetType = msgspec.UNSET

    @classmethod
    def of(cls, location: str, header: events.Header) -> "Summary":
        times = header.created_at, header.created_at
        return cls(header.id, location, "", header.cwd, *times, lineage=header.lineage)

    def advance(self, news: Iterable[events.Event]) -> None:
        inherited = self.lineage.inherited if self.lineage else 0
        for event in news:
            if event.seq < inherited:
                continue
            self.updated_at = event.time
            match event.data:
                case events.RequestEnd(usage=usage) if usage:
                    self.tokens = (self.tokens or 0) + usage.total
                case events.UserMessage(message=message) if not (self.title or message.source):
                    words = message.content.split(maxsplit=TITLE_CHARACTERS)
                    title = " ".join(words[:TITLE_CHARACTERS])
                    too_long = len(title) > TITLE_CHARACTERS
                    self.title = f"{title[: TITLE_CHARACTERS - 1]}…" if too_long else title
                case events.TurnStart():
                    self.turns, self.status = event.data.turn, "interrupted"
                case events.TurnEnd():
                    self.status = ending(event.data)

    def check_live(self) -> None:
        if self.status == "interrupted" and open_log(self.log, self.id).is_live():
            self.status = "running"
