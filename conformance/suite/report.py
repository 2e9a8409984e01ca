"""Findings as a table, as transcripts that can be replayed, and as JUnit XML."""

import inspect
import json
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from conformance.suite.explore import Findings
from conformance.suite.inputs import ANSWERS, ENDINGS, METAS, NOTICES, REQUESTS
from conformance.suite.parent import ACTIONS, Parent, Step
from conformance.suite.properties import Property
from conformance.suite.script import BEATS

HOLDS, BROKEN, NOT_OFFERED = "holds", "BROKEN", "not offered"
_NEVER_SEEN = {
    Property.GRANTS: "the agent asked for no permission",
    Property.TEXT: "the agent finished no turn with the scripted model",
    Property.CANCEL: "no turn stayed open long enough to cancel",
    Property.HISTORY: "the agent never called the scripted model",
    Property.TURNS: "the agent answered no prompt",
    Property.SUCCESS: "no prompt with conditions succeeded; only --strict sends any",
}


class BadTranscript(Exception):
    """A file that `transcript` did not write."""


def verdict(findings: Findings, held: Property) -> str:
    return BROKEN if held in findings.breaches else HOLDS if findings.checks[held] else NOT_OFFERED


def transcript(steps: list[Step]) -> str:
    return "".join(json.dumps({"step": action, **arguments}) + "\n" for action, arguments in steps)


def read_transcript(path: Path) -> list[Step]:
    steps: list[Step] = []
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").split("\n"), 1):
        try:
            if line.strip():
                steps.append(_step(json.loads(line), first=not steps))
        except (ValueError, TypeError, KeyError) as error:
            problem = f"{path}, line {number}, is not a step ({error})"
            raise BadTranscript(f"{problem}; copy the lines that conform printed") from None
    if not steps:
        raise BadTranscript(f"{path} is empty; copy into it the lines that conform printed")
    return steps


def _step(record: dict[str, Any], first: bool) -> Step:
    arguments = {**record}
    action = arguments.pop("step")
    if action not in (["start"] if first else ACTIONS):
        raise ValueError(f"{action!r} cannot come here")
    inspect.signature(getattr(Parent, action)).bind(None, **arguments)
    tables: dict[str, Container[str]] = {"script": BEATS, "answers": ANSWERS, "meta": METAS}
    tables["ending"] = ENDINGS
    tables["name"] = NOTICES if action == "notify" else REQUESTS
    for key, table in tables.items():
        given = arguments.get(key) or []
        for name in [given] if isinstance(given, str) else given:
            if name not in table:
                raise ValueError(f"{key} cannot hold {name!r}")
    str(arguments.get("latin1")).encode("latin-1")  # or it could not be sent
    return Step(action, arguments)


def text(findings: Findings) -> Iterator[str]:
    width = max(len(held.value) for held in Property)
    for number, held in enumerate(Property, 1):
        result = f"{verdict(findings, held):11}  {_note(findings, held)}"
        yield f"{number}  {held.value:{width}}  {result}"
    yield f"\n{findings.steps:,} steps in {findings.runs:,} runs"
    for number, held in enumerate(Property, 1):
        if breach := findings.breaches.get(held):
            yield f"\n{number} is broken: {breach.problem}\nSave these lines for --replay:"
            yield transcript(breach.steps).rstrip()


def junit(findings: Findings) -> bytes:
    verdicts = [verdict(findings, held) for held in Property]
    counts = {"tests": len(verdicts), "failures": verdicts.count(BROKEN)}
    counts |= {"skipped": verdicts.count(NOT_OFFERED), "errors": 0}
    suite = ElementTree.Element("testsuite", {k: str(v) for k, v in counts.items()}, name="conform")
    for held in Property:
        case = ElementTree.SubElement(suite, "testcase", classname="conform", name=held.value)
        if breach := findings.breaches.get(held):
            failure = ElementTree.SubElement(case, "failure", message=breach.problem)
            failure.text = transcript(breach.steps)
        elif not findings.checks[held]:
            ElementTree.SubElement(case, "skipped", message=_note(findings, held))
    document: bytes = ElementTree.tostring(suite, "utf-8", xml_declaration=True)
    return document


def _note(findings: Findings, held: Property) -> str:
    count = findings.checks[held]
    return f"{count:,} checks" if count else _NEVER_SEEN.get(held, "no run got that far")
