"""`acp-harness conform -- AGENT…`: the conformance suite, against any ACP agent."""

import argparse
from pathlib import Path

from harness_core.errors import HarnessError


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--steps", type=_count, default=500, metavar="N", help="how many to take (default 500)")
    add("--seed", type=int, default=0, metavar="N", help="which steps to take (default 0)")
    add("--timeout", type=_count, default=20, metavar="SECONDS", help="for each wait (default 20)")
    add("--shrink", type=_count, default=60, metavar="SECONDS", help="per failure (default 60)")
    add("--strict", action="store_true", help="also demand what acp-harness promises beyond ACP")
    add("--replay", type=Path, metavar="FILE", help="take only the steps of this transcript")
    add("--junit", type=Path, metavar="FILE", help="also write the results as JUnit XML")
    add("--home", type=Path, metavar="DIR", help="where scratch folders go (default: $TMPDIR)")
    add("agent", nargs="+", metavar="AGENT", help="its command, after --; {url} is the model's URL")


def main(arguments: argparse.Namespace) -> int:
    try:
        from conformance import conform
        from conformance.suite import report, subjects
    except ModuleNotFoundError as error:
        fix = "install acp-harness with the [conform] extra"
        raise HarnessError("config", f"conform needs the package {error.name}; {fix}") from None
    try:
        launch = subjects.command(arguments.agent)
        steps = report.read_transcript(arguments.replay) if arguments.replay else None
        if arguments.junit:
            arguments.junit.write_bytes(b"")  # fail now, not after the run
        if arguments.home:
            arguments.home.mkdir(parents=True, exist_ok=True)
        subject = subjects.Subject(launch, arguments.strict, arguments.timeout, arguments.home)
        if steps:
            findings = conform.examine_again(subject, steps)
        else:
            findings = conform.examine(subject, arguments.steps, arguments.seed, arguments.shrink)
    except (OSError, report.BadTranscript, conform.NoSession) as error:
        raise HarnessError("config", str(error)) from None
    return conform.conclude(findings, arguments.junit)


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
