"""Rows, their targets, and the results as Markdown."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from conformance.bench.stage import OUR_NAMES, Stage
from conformance.peers import PEERS

Measure = Callable[[Stage], Sequence[float]]
Cell = float | str  # a figure, or why there is none


class Figure(NamedTuple):
    """One line of a table. Its target is a `lead` over every peer, or a `limit` of its own."""

    label: str
    lead: float | None = None
    limit: float | None = None
    higher_is_better: bool = False


class Row(NamedTuple):
    measure: Measure
    figures: tuple[Figure, ...]


class Rows(dict[str, Row]):
    def add(self, name: str, *figures: Figure) -> Callable[[Measure], Measure]:
        def register(measure: Measure) -> Measure:
            self[name] = Row(measure, figures)
            return measure

        return register


def middle(rounds: Sequence[Cell]) -> Cell:
    """The median; but an agent that failed in any round has failed."""
    failures = [cell for cell in rounds if isinstance(cell, str)]
    return failures[0] if failures else median(map(float, rounds))


def show(cell: Cell) -> str:
    if isinstance(cell, str):
        return cell
    return f"{cell:,.{0 if abs(cell) >= 100 else 1 if abs(cell) >= 10 else 2}f}"


def _lead(figure: Figure, ours: float, peer: float) -> float:
    more, less = (ours, peer) if figure.higher_is_better else (peer, ours)
    return more / less if less else float("inf")


def _verdict(figure: Figure, cells: Mapping[str, Cell]) -> tuple[str, str, str]:
    """Our lead over the best peer, the target, and whether it is met: all by our worse figure."""
    figures = {name: cell for name, cell in cells.items() if not isinstance(cell, str)}
    own = cells.keys() & OUR_NAMES.keys()
    worse = min if figure.higher_is_better else max
    ours = worse(figures[name] for name in own) if own and own <= figures.keys() else None
    peers = [cell for name, cell in figures.items() if name not in own]
    leads = [] if ours is None else [_lead(figure, ours, peer) for peer in peers]
    target, met = "", None
    if figure.limit is not None:
        target = f"{'at least' if figure.higher_is_better else 'at most'} {figure.limit:,g}"
        met = None if ours is None else _lead(figure, max(ours, 0), figure.limit) >= 1
    elif figure.lead is not None:
        target = f"{figure.lead:g}x"
        met = min(leads) >= figure.lead if leads else None
    lead = f"{min(leads):.2f}x" if leads else ""
    return lead, target, {True: "yes", False: "**no**", None: ""}[met]


def markdown(agents: Sequence[str], results: Mapping[Figure, Mapping[str, Cell]]) -> str:
    """Without a peer there is no lead to show."""
    skip = 0 if PEERS.keys() & agents else 1

    def line(label: str, cells: Iterable[str], verdict: Sequence[str]) -> str:
        return f"| {' | '.join([label, *cells, *verdict[skip:]])} |"

    names = [PEERS[name].name if name in PEERS else OUR_NAMES[name] for name in agents]
    lines = [
        line("Row", names, ("Lead over the best peer", "Target", "Met")),
        line("---", ["---:"] * len(agents), ("---:", "---", "---")),
    ]
    for figure, cells in results.items():
        lines.append(line(figure.label, (show(cells[n]) for n in agents), _verdict(figure, cells)))
    return "\n".join(lines)
