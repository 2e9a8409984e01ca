"""The whole check of one agent: explore, shrink, report."""

import signal
import sys
import tempfile
from pathlib import Path

from hypothesis.configuration import set_hypothesis_home_dir

from conformance.suite import report
from conformance.suite.explore import Findings, explore, replay, shrink
from conformance.suite.parent import Step
from conformance.suite.properties import Property
from conformance.suite.subjects import Subject

# Each prompt to an agent that uses some other model may cost money.
STEPS_WITHOUT_OUR_MODEL = 100
MAX_STUCK_RUNS = 8  # each may have cost a whole timeout
_ONE_TURN = [
    Step("start", {"options": [], "ending": "eof"}),
    Step("prompt", {"slot": 0, "script": [], "text": ""}),
    Step("settle", {"slot": 0}),
]
# The search seldom ends a run while a command is running, which is when agents leave one behind.
_ENDED_IN_A_COMMAND = [
    Step("start", {"options": [], "ending": "eof"}),
    Step("prompt", {"slot": 0, "script": ["hang"], "text": ""}),
    Step("advance", {"slot": 0}),
]


class NoSession(Exception):
    """The agent speaks ACP but will not work, so a pass would mean nothing."""


def examine(subject: Subject, steps: int, seed: int, shrink_seconds: float) -> Findings:
    _clean_up_when_stopped()
    findings = Findings()
    findings.add(first := replay(subject, _ONE_TURN))
    if not first.judge.valid_responses:  # it does not speak ACP at all
        return findings
    if not (first.judge.sessions or findings.breaches):
        raise NoSession(f"the agent opens no session, so set it up first: {first.judge.errors!a}")
    if not findings.checks[Property.HISTORY]:
        steps = min(steps, STEPS_WITHOUT_OUR_MODEL)
        _say(
            f"The agent did not call the scripted model, so this run stops after {steps} steps. "
            "It must stream from {url}, given in its arguments, or from OPENAI_BASE_URL."
        )
        for refusal in first.judge.errors:
            _say(f"The agent said: {refusal!a}")

    def enough() -> bool:
        if sys.stderr.isatty():
            print(f"{findings.steps:,} of {steps:,} steps", end="\r", file=sys.stderr)
        return findings.steps >= steps or findings.stuck_runs >= MAX_STUCK_RUNS

    with tempfile.TemporaryDirectory(prefix="conform-", dir=subject.scratch) as caches:
        set_hypothesis_home_dir(caches)  # else it leaves a folder in the user's directory
        explore(subject, findings, seed, enough)
    if findings.checks[Property.HISTORY]:
        findings.add(replay(subject, _ENDED_IN_A_COMMAND))
    for held, breach in findings.breaches.items():
        _say(f"Shrinking {len(breach.steps)} steps: {breach.problem}")
        findings.breaches[held] = shrink(subject, held, breach, shrink_seconds)
    return findings


def examine_again(subject: Subject, steps: list[Step]) -> Findings:
    _clean_up_when_stopped()
    findings = Findings()
    findings.add(replay(subject, steps))
    return findings


def conclude(findings: Findings, junit: Path | None = None) -> int:
    """Report, and return the exit status."""
    print(*report.text(findings), sep="\n")
    if junit:
        junit.write_bytes(report.junit(findings))
    return 1 if findings.breaches else 0


def _clean_up_when_stopped() -> None:
    """Unwind as for Ctrl-C. The agent has a session of its own, which no signal to us reaches."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def _say(message: str) -> None:
    print(message, file=sys.stderr)
