"""Run acp-harness and its peers on the same scripted work, and print the tables as Markdown."""

import argparse
import functools
import gc
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from conformance.bench import alone, compared
from conformance.bench.stage import OUR_NAMES, OURS, OURS_AS_IN_DOCKER, Stage, WorkNotDone
from conformance.bench.table import Cell, Figure, Row, markdown, middle, show
from conformance.bench.wheel import install_wheel
from conformance.driver import AgentGone, RpcError
from conformance.kernels import call_as_on
from conformance.peers import CACHE, PEERS, has_loopback_only, install_node, loopback_only

FAILED, GAVE_UP = "failed", "gave up"


def _names_from(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = text.lower().split(",")
        if unknown := [name for name in names if name not in known]:
            raise argparse.ArgumentTypeError(f"no {unknown[0]!r}; choose from {','.join(known)}")
        return [name for name in known if name in names]

    return parse


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m conformance.bench", description=__doc__)
    choices = {"--agents": [*PEERS, *OUR_NAMES], "--rows": [*compared.ROWS, *alone.ROWS]}
    for flag, known in choices.items():
        parser.add_argument(
            flag, type=_names_from(known), default=known, help=f"some of {', '.join(known)}"
        )
    parser.add_argument("--command", help="an acp-harness to use instead of a freshly built wheel")
    parser.add_argument(
        "--seed", type=int, default=random.randrange(10_000), help="draws the bill's commands"
    )
    parser.add_argument(
        "--rounds", type=int, default=1, help="measure each row this often, and take the median"
    )
    parser.add_argument("--quick", action="store_true", help="only check that the rows work")
    return parser.parse_args()


def _measure(name: str, row: Row, stage: Stage, notes: list[str]) -> Sequence[Cell]:
    began = time.monotonic()
    cells: Sequence[Cell]
    try:
        with stage.with_model():
            measure = functools.partial(row.measure, stage)
            cells = call_as_on("docker", measure) if stage.name == OURS_AS_IN_DOCKER else measure()
    except (compared.GaveUp, WorkNotDone, RpcError, AgentGone, TimeoutError) as error:
        outcome = GAVE_UP if isinstance(error, compared.GaveUp) else FAILED
        cells = [outcome] * len(row.figures)
        notes.append(f"- {stage.name} {outcome} in `{name}`: {' '.join(str(error).split())[:400]}")
    took = time.monotonic() - began
    print(f"{name}, {stage.name}: {'; '.join(map(show, cells))} ({took:.0f} s)", file=sys.stderr)
    return cells


def _print_table(rows: Mapping[str, Row], stages: Sequence[Stage], rounds: int) -> bool:
    """Agents take turns within each row, so that a change in the machine's load hits all alike."""
    results: dict[Figure, dict[str, Cell]] = {}
    notes: list[str] = []
    for name, row in rows.items():
        measured: dict[str, list[Sequence[Cell]]] = {stage.name: [] for stage in stages}
        for stage in list(stages) * rounds:
            earlier = measured[stage.name]
            if not earlier or earlier[-1][0] not in (FAILED, GAVE_UP):
                earlier.append(_measure(name, row, stage, notes))
        for agent, each_round in measured.items():
            for figure, cells in zip(row.figures, zip(*each_round, strict=True), strict=True):
                results.setdefault(figure, {})[agent] = middle(cells)
    if results:
        print(markdown([stage.name for stage in stages], results), "", *notes, "", sep="\n")
    return not any(
        cells.get(name) in (FAILED, GAVE_UP) for cells in results.values() for name in OUR_NAMES
    )


def main() -> int:
    options = _options()
    install_node()
    for name in PEERS.keys() & options.agents:
        PEERS[name].install()
    command = Path(options.command or install_wheel(CACHE / "bench", "[console]")).absolute()
    if not has_loopback_only():
        again = [sys.executable, "-m", "conformance.bench", *sys.argv[1:], f"--command={command}"]
        return subprocess.call(loopback_only(again))

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gc.disable()  # A collection over the frames received so far would count as the agent's time.
    # /tmp is often in memory, where syncing a log costs nothing.
    with tempfile.TemporaryDirectory(prefix="acp-bench-", dir="/var/tmp") as scratch:
        stages = [
            Stage(name, command, Path(scratch), options.seed, options.quick)
            for name in options.agents
        ]
        ours = [stage for stage in stages if stage.name == OURS]
        load = os.getloadavg()[0]
        print(f"{os.cpu_count()} cores, load {load:.1f} at the start, seed {options.seed}.\n")
        done = []
        for rows, those in ((compared.ROWS, stages), (alone.ROWS, ours)):
            wanted = {name: rows[name] for name in options.rows if name in rows}
            done.append(_print_table(wanted, those, options.rounds))
    return 0 if all(done) else 1


if __name__ == "__main__":
    sys.exit(main())
