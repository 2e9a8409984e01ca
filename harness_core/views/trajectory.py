"""A session and its descendants as one HTML page. Every string from a log is escaped."""

import hashlib
import html
from base64 import b64encode
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import get_args

from msgspec.structs import replace

from harness_core.errors import HarnessError
from harness_core.log import events
from harness_core.log.events import Event
from harness_core.log.messages import Usage
from harness_core.store.catalog import open_log
from harness_core.store.stored import StoredLog
from harness_core.text import harmless
from harness_core.views.entries import Entry, Narrator, Source
from harness_core.views.index import list_sessions
from harness_core.views.summary import Summary
from harness_core.views.transcript import clock, ending, origin

_BRIEF_CHARACTERS = 100  # so short a text stands beside its label
_FOLDED = ("system", "reasoning")
_DIFF_LINES = {"+": "added", "-": "removed", "@": "hunk"}


def page(home: str, log: StoredLog) -> str:
    style, script = (
        files(__package__).joinpath(f"trajectory.{kind}").read_text("utf-8")
        for kind in ("css", "js")
    )
    policy = "default-src 'none'; base-uri 'none'; form-action 'none'"
    policy += f"; style-src {_digest(style)}; script-src {_digest(script)}"
    counts: Counter[str] = Counter()
    family = [_Session(log, counts, whole=True)]
    others = [each for each in reversed(list_sessions(home)) if each.lineage]
    for member in family:  # it grows meanwhile
        for child in [c for c in others if c.lineage and c.lineage.parent_id == member.summary.id]:
            others.remove(child)
            try:
                family.append(_Session(open_log(child.log, child.id), counts, whole=False))
            except HarnessError:  # pruned or damaged since it was listed
                continue
            member.children.append(child)
    body = "".join(part for member in family for part in member.parts())
    filters = "".join(
        f'<label class="{source}"><input type="checkbox" value="{source}" checked>{source}'
        f"<small>{counts[source]:,}</small></label>"
        for source in get_args(Source)
        if counts[source]
    )
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{_text(family[0].summary.title)}</title><style>{style}</style>"
        f'<nav><b>acp-harness</b>{filters}<input type="search" placeholder="Filter by text" '
        f'aria-label="Filter by text"></nav><main>{body}</main><script>{script}</script></html>'
    )


class _Session:
    def __init__(self, log: StoredLog, counts: Counter[str], *, whole: bool) -> None:
        contents = log.read()
        self.summary = summary = Summary.of(log.location, contents.header)
        summary.advance(contents.events)
        summary.check_live()
        self.children: list[Summary] = []
        self._origin = origin(contents.header)
        inherited = summary.lineage.inherited if summary.lineage else 0
        self._events = contents.events[0 if whole else inherited :]
        self._hidden_by = {seq: by.seq for by in self._events for seq in by.source_event_seqs}
        self._id = _text(summary.id)
        self._counts = counts
        self._narrator = Narrator()

    def parts(self) -> Iterator[str]:
        summary = self.summary
        facts = {
            "Status": summary.status,
            "Started": clock(summary.created_at),
            "Turns": f"{summary.turns:,}",
            "Tokens": "unknown" if summary.tokens is None else f"{summary.tokens:,}",
            "Folder": summary.cwd,
            "Session": summary.id,
            "Origin": self._origin,
        }
        yield f'<article id="{self._id}"><header><h1>{_text(summary.title)}</h1><dl>'
        yield from (f"<div><dt>{k}<dd>{_text(v)}</div>" for k, v in facts.items() if v)
        yield "</dl>"
        yield from (self._link(child) for child in self.children)
        yield "</header>"
        for turn in _split(self._events, events.TurnStart, events.TurnEnd):
            yield from self._turn(_without_downtime(turn))
        yield "</article>"

    def _turn(self, turn: Sequence[Event]) -> Iterator[str]:
        parts = list(_split(turn, events.StepStart, events.StepEnd))
        yield "<section>"
        if isinstance(turn[0].data, events.TurnStart):
            steps = [part for part in parts if _is_step(part)]
            last = turn[-1].data
            end = ending(last) if isinstance(last, events.TurnEnd) else self.summary.status
            cost = " · ".join([f"{len(steps):,} step{'s' * (len(steps) != 1)}", *_cost(turn)])
            yield f'<h2>Turn {turn[0].data.turn} <span class="{end}">{end}</span>'
            yield f"<small>{cost}</small></h2>{self._timeline(steps)}"
        for part in parts:
            entries = "".join(map(self._entries, part))
            if entries or _is_step(part):
                cost = "".join(f"<span>{each}</span>" for each in _cost(part))
                side = f"<b>Step {part[0].data.step}</b>{cost}" if _is_step(part) else ""
                yield f'<div class="step" id="{self._id}-{part[0].seq}-step"><aside>{side}</aside>'
                yield f"<div>{entries}</div></div>"
        yield "</section>"

    def _timeline(self, steps: Sequence[Sequence[Event]]) -> str:
        """A bar for each step: the model's time, and above it the tools'."""
        longest = max([1, *(step[-1].time - step[0].time for step in steps)])
        bars = []
        for place, step in enumerate(steps):
            answered = [each for each in step if isinstance(each.data, events.RequestEnd)] or step
            total, model = (
                1 + 39 * (each[-1].time - step[0].time) / longest for each in (step, answered)
            )
            bars.append(
                f'<a href="#{self._id}-{step[0].seq}-step">'
                f"<title>Step {step[0].data.step} · {' · '.join(_cost(step))}</title>"
                f'<rect x="{place}" width="1" height="40"/>'
                + "".join(
                    f'<rect class="{kind}" x="{place}" y="{40 - size:.1f}" width=".8" height="40"/>'
                    for kind, size in (("tool", total), ("model", model))
                )
                + "</a>"
            )
        box = f"0 0 {max(len(steps), 40)} 40"
        return f'<svg viewBox="{box}" preserveAspectRatio="none">{"".join(bars)}</svg>' * bool(bars)

    def _entries(self, event: Event) -> str:
        shown = "".join(self._entry(event, entry) for entry in self._narrator.entries(event))
        return shown and f'<div id="{self._id}-{event.seq}">{shown}</div>'

    def _entry(self, event: Event, entry: Entry) -> str:
        self._counts[entry.source] += 1
        text = entry.text.rstrip()
        brief = len(text) <= _BRIEF_CHARACTERS and "\n" not in text
        beside, body = f"<samp>{_text(text)}</samp>", ""
        if not brief:
            beside, body = "", f"<pre>{_text(text)}</pre>"
        if entry.diff:
            lines = (
                f'<span class="{_DIFF_LINES.get(line[:1], "")}">{_text(line)}\n</span>'
                for line in entry.diff.replace("\r\n", "\n").removesuffix("\n").split("\n")
            )
            body += f'<pre class="diff">{"".join(lines)}</pre>'
        if event.source_event_seqs:
            body += f"<p>Hides {' '.join(map(self._reference, event.source_event_seqs))}</p>"
        if isinstance(event.data, events.ToolResult):
            called = (event.data.details or {}).get("sessionId")
            body += "".join(self._link(child) for child in self.children if child.id == called)
        by = self._hidden_by.get(event.seq)
        hidden = "" if by is None else f"<em>later hidden by {self._reference(by)}</em>"
        return (
            f'<details class="entry {entry.source}{" failed" * entry.failed}" '
            f'data-source="{entry.source}"{" open" * (brief or entry.source not in _FOLDED)}>'
            f"<summary><i>{entry.source}</i><b>{_text(entry.label)}</b>{beside}{hidden}"
            f"<small>#{event.seq}</small></summary>{body}</details>"
        )

    def _reference(self, seq: int) -> str:
        return f'<a href="#{self._id}-{seq}">#{seq}</a>'

    def _link(self, child: Summary) -> str:
        kind = child.lineage.kind if child.lineage else ""
        return f'<p>↳ {kind}: <a href="#{_text(child.id)}">{_text(child.title or child.id)}</a></p>'


def _split(log: Sequence[Event], start: type, end: type) -> Iterator[list[Event]]:
    """Each run from a `start` to its `end`, and each run between two such."""
    run: list[Event] = []
    for event in log:
        if run and (isinstance(event.data, start) or isinstance(run[-1].data, end)):
            yield run
            run = []
        run.append(event)
    if run:
        yield run


def _without_downtime(turn: list[Event]) -> list[Event]:
    """The events that close a crashed turn bear the time of the resume, which may be days later."""
    if not (isinstance(turn[-1].data, events.TurnEnd) and ending(turn[-1].data) == "interrupted"):
        return turn
    closing = events.ToolStart, events.ToolResult, events.StepEnd, events.TurnEnd
    alive = max((each.time for each in turn if not isinstance(each.data, closing)), default=0)
    return [replace(each, time=min(each.time, alive)) for each in turn]


def _is_step(part: Sequence[Event]) -> bool:
    return isinstance(part[0].data, events.StepStart)


def _cost(part: Sequence[Event]) -> list[str]:
    took = part[-1].time - part[0].time
    ends = [each.data for each in part if isinstance(each.data, events.RequestEnd)]
    usage = sum((end.usage for end in ends if end.usage), Usage())
    tokens = {"in": usage.input_tokens, "out": usage.output_tokens}
    known = [f"{count:,} {name}" for name, count in tokens.items() if count is not None]
    return [f"{took} ms" if took < 1000 else f"{took / 1000:,.1f} s", *known]


def _text(text: str) -> str:
    return html.escape(harmless(text))


def _digest(source: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
