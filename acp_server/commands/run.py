"""`acp-harness run`: one task, for scripts and CI. Stdout gets the answer and nothing else."""

import argparse
import asyncio
import os
import signal
import sys
from collections import Counter
from contextlib import AsyncExitStack, ExitStack
from typing import Any

import msgspec

from acp_server import options
from acp_server.cli import BAD_USAGE, FAILED, INTERRUPTED
from acp_server.signals import on_ending_signals
from acp_server.wire.framing import encode
from acp_server.wire.stdio import StderrRelay, claim_stdio
from harness_core.agent.seams import STORED
from harness_core.agent.session import Session, SessionSpec, open_session
from harness_core.agent.turn import Turn
from harness_core.errors import HarnessError, as_harness_error
from harness_core.kernel import Scope
from harness_core.log import events
from harness_core.text import harmless, one_line, well_formed

PROFILE = "headless"
LIMITED = 3
PROGRESS_CHARACTERS = 160
CHECK_LINES = 30

_STATUS = {"end_turn": 0, "cancelled": INTERRUPTED}
_CAUSES = {
    "maxSteps": " at its limit; raise --max-steps",
    "maxTokens": " at its limit; raise --max-tokens",
    "maxCostUsd": " at its limit; raise --max-cost",
    "repetition": ", as the model kept repeating the same calls; narrow the task",
    "hooks": ", as a hook stopped it; its reason is in the `denials` of --json",
}


class Ending(msgspec.Struct, frozen=True):
    status: int
    fields: dict[str, Any]  # for --json
    answer: str | None = None
    complaint: str | None = None


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("task", nargs="?", metavar="TASK", help="what to do; - reads it from stdin")
    add("--cwd", metavar="DIR", help="the workspace (default: here, or a stored session's own)")
    add("--json", action="store_true", help="print one object with all of the result")
    add(
        "--events", action="store_true", help="print the log's events as JSON lines, not the answer"
    )
    add("--quiet", action="store_true", help="no progress on stderr")
    add("--output-schema", metavar="FILE", help="the answer must match this JSON Schema")
    add("--setup", metavar="COMMAND", action="append", help="run it first, with the network")
    add("--check", metavar="COMMAND", action="append", help="must succeed, in the sandbox")
    add("--protect", metavar="GLOB", action="append", help="files that must stay as they are")
    add("--allow-adding", metavar="GLOB", action="append", help="new files that --protect allows")
    add("--report-changes", action="store_true", help="list the files that changed")
    add("--diff", metavar="FILE", help="write all that changed as a patch, even after a failure")
    add("--revert-on-failure", action="store_true", help="put the workspace back after a failure")
    add("--attempts", metavar="N", type=int, help="revert and start over, up to N tries in all")
    add("--max-steps", metavar="N", type=int, help="stop after this many model replies")
    add("--max-tokens", metavar="N", type=int, help="stop after this many, input plus output")
    add("--max-cost", metavar="DOLLARS", type=float, help="stop after spending this much")
    add("--timeout", metavar="SECONDS", type=float, help="fail after this long")
    past = parser.add_mutually_exclusive_group().add_argument
    past("--resume", metavar="ID", help="carry on a stored session")
    past("--fork", metavar="ID", help="carry on a copy of a stored session")
    past("--replay", metavar="ID", help="run a stored session's calls again, and compare")
    add("--at-turn", metavar="N", type=int, help="with --fork: copy through this turn")
    options.add_options(parser, options.AGENT_OPTIONS)


def main(arguments: argparse.Namespace) -> int:
    if options.dump_if_asked(arguments, PROFILE):
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    input_fd, output_fd = claim_stdio()  # before any plugin is imported
    diff_file = None
    with StderrRelay():
        try:
            if arguments.diff is not None:
                from acp_server.diff_file import DiffFile

                diff_file = DiffFile(arguments.diff)
            ending = _perform(arguments, input_fd, output_fd)
        except KeyboardInterrupt:
            ending = _INTERRUPTED_EARLY
        except Exception as error:
            failure = as_harness_error(error)
            ending = Ending(BAD_USAGE, {"error": _described(failure)}, None, str(failure))
    try:
        if diff_file:
            diff_file.fill(ending.fields.get("diffFile"))
    except HarnessError as error:
        fields = {name: value for name, value in ending.fields.items() if name != "stopReason"}
        ending = Ending(FAILED, fields | {"error": _described(error)}, None, str(error))
    if ending.complaint:
        print(f"acp-harness: {one_line(ending.complaint)}", file=sys.stderr, flush=True)
    with open(output_fd, "wb") as stdout:
        if arguments.json:
            stdout.write(encode(ending.fields))
        elif ending.answer is not None and not arguments.events:
            answer = harmless(ending.answer) if stdout.isatty() else ending.answer
            stdout.write(answer.removesuffix("\n").encode() + b"\n")
    os._exit(ending.status)  # a thread that hangs on a disk or a name lookup must not keep us alive


_INTERRUPTED_EARLY = Ending(INTERRUPTED, {"stopReason": "cancelled"}, None, "interrupted")


def _perform(arguments: argparse.Namespace, input_fd: int, output_fd: int) -> Ending:
    rows = options.rows_of(arguments, PROFILE)
    if arguments.at_turn is not None and arguments.fork is None:
        raise HarnessError("invalid", "--at-turn goes with --fork; add that, or leave it out")
    asked = _turn_options(arguments)
    if arguments.replay is None:
        task = _task(arguments.task, input_fd)
    elif arguments.task or asked.keys() - {"setup"}:
        problem = "--replay repeats the recorded tasks with their options"
        raise HarnessError("invalid", f"{problem}; give it no task, check or limit")
    else:
        from acp_server.from_log import set_up_replay

        set_up_replay(rows)
        task = ""
    root = options.start(arguments, rows)
    if not arguments.quiet:
        steps: Counter[str] = Counter()
        root.add(STORED, lambda stored: _show_progress(steps, *stored))
    with ExitStack() as running:
        if arguments.events:
            from acp_server.live_events import printing_events

            running.enter_context(printing_events(root, output_fd))
        loop = asyncio.new_event_loop()
        running.callback(loop.close)  # closed, it lets signals end us again
        return loop.run_until_complete(_in_loop(root, arguments, task, asked))


async def _in_loop(
    root: Scope, arguments: argparse.Namespace, task: str, asked: dict[str, Any]
) -> Ending:
    this, turn, interruptible = asyncio.current_task(), None, True

    def interrupt(number: int) -> None:
        nonlocal interruptible
        if turn:
            turn.cancel()
        elif this and interruptible:
            interruptible = False
            this.cancel()

    on_ending_signals(interrupt)
    async with AsyncExitStack() as opened:
        opened.push_async_callback(root.aclose)
        try:
            if arguments.replay is not None:
                return await _replay(root, arguments, asked.get("setup"))
            session = await open_session(root, _spec(root, arguments))
            opened.push_async_callback(session.aclose)
            turn = session.start_turn(task, asked)
            await turn.finished()
            return _ending(turn, arguments)
        except asyncio.CancelledError:
            return _INTERRUPTED_EARLY
        finally:
            interruptible = False


def _spec(root: Scope, arguments: argparse.Namespace) -> SessionSpec:
    if arguments.resume is None and arguments.fork is None:
        return SessionSpec(options.absolute(arguments.cwd or "."))
    from acp_server.from_log import continued

    return continued(root, arguments)


async def _replay(root: Scope, arguments: argparse.Namespace, setup: str | None) -> Ending:
    from acp_server.from_log import replayed

    outcome = await replayed(root, arguments, setup)
    return Ending(FAILED if outcome.difference else 0, msgspec.to_builtins(outcome), str(outcome))


def _task(given: str | None, input_fd: int) -> str:
    if given is None:
        raise HarnessError("invalid", "there is no task; give it in quotes, or - to read stdin")
    if given != "-":
        return given
    from acp_server.input_files import read_text

    return read_text(input_fd, "the task on stdin")


def _turn_options(arguments: argparse.Namespace) -> dict[str, Any]:
    schema = None
    if arguments.output_schema is not None:
        from acp_server.input_files import read_schema

        schema = read_schema(arguments.output_schema)
    asked = {
        "outputSchema": schema,
        "setup": _one_command("--setup", arguments.setup),
        "check": _one_command("--check", arguments.check),
        "protect": arguments.protect and [well_formed(glob) for glob in arguments.protect],
        "allowAdding": arguments.allow_adding and list(map(well_formed, arguments.allow_adding)),
        "reportChanges": arguments.report_changes or None,
        "reportDiff": None if arguments.diff is None else True,
        "revertOnFailure": arguments.revert_on_failure or None,
        "attempts": arguments.attempts,
        "maxSteps": arguments.max_steps,
        "maxTokens": arguments.max_tokens,
        "maxCostUsd": arguments.max_cost,
        "timeoutSeconds": arguments.timeout,
    }
    return {name: value for name, value in asked.items() if value is not None}


def _one_command(flag: str, given: list[str] | None) -> str | None:
    if given and len(given) > 1:  # the last would silently win
        raise HarnessError("invalid", f"{flag} was given twice; join the commands with &&")
    return well_formed(given[0]) if given else None


def _ending(turn: Turn, arguments: argparse.Namespace) -> Ending:
    fields = turn.result_fields()
    answer = fields.get("finalMessage")
    if arguments.output_schema is not None:  # the value alone, whatever was said around it
        answer = encode(fields["output"]).decode() if "output" in fields else None
    if not (arguments.json or arguments.quiet):
        if turn.error and fields.get("check", {}).get("exitCode"):
            for line in fields["check"]["output"].splitlines()[-CHECK_LINES:]:
                _progress(f"check's output: {line}")
        for path in fields.get("changedFiles", ()):
            _progress(f"changed: {path}")
        if fields.get("reverted"):
            print(one_line(f"reverted; the patch is in {fields['diffFile']}"), file=sys.stderr)
        for path in fields.get("notRestored", ()):
            print(one_line(f"deleted, and not restored: {path}"), file=sys.stderr)
    if turn.error:
        head: dict[str, Any] = {"error": _described(turn.error)}
        status, complaint = BAD_USAGE if turn.error.kind == "invalid" else FAILED, str(turn.error)
    else:
        head = {"stopReason": turn.stop_reason}
        status = _STATUS.get(str(turn.stop_reason), LIMITED)
        cause = _CAUSES.get(turn.limit or "", "")
        complaint = f"the turn ended with {turn.stop_reason}{cause}" if status else ""
    return Ending(status, {"sessionId": turn.session.id} | head | fields, answer, complaint)


def _described(error: HarnessError) -> dict[str, Any]:
    return {"kind": error.kind, "message": well_formed(str(error)), "retryable": error.retryable}


def _show_progress(steps: Counter[str], session: Session, event: events.Event) -> None:
    """`steps` follows the stored events of each session, which lag behind its turn."""
    if session.turn is None or event.seq < session.turn.first_seq:  # a fork's copied past
        return
    indent = "  " * session.log.header.depth
    match event.data:
        case events.TurnStart() if not indent:
            _progress(f"session {session.id}")
        case events.StepStart(step=step):
            steps[session.id] = step
        case events.AssistantMessage(message):
            calls = "; ".join(f"{call.name} {call.arguments}" for call in message.calls)
            _progress(f"step {steps[session.id]}: {calls or 'answer'}", indent)
        case events.UserMessage(message) if message.source and steps[session.id] > 1:
            _progress(f"{message.source}: {message.content}", indent)
        case events.Denial(by, reason):
            _progress(f"denied by the {by}: {reason}", indent)


def _progress(line: str, indent: str = "") -> None:
    """On one line: the model's text must not begin one, which CI runners take for commands."""
    more = "…" * (len(line) > PROGRESS_CHARACTERS)
    print(indent + one_line(line[:PROGRESS_CHARACTERS]) + more, file=sys.stderr, flush=True)
