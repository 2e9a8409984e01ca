"""`check` and `protect`: a turn ends well only if the parent's own test passes, unchanged."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from harness_core.api import (
    HOME,
    SANDBOX,
    TURN_OPTIONS,
    Plugin,
    Scope,
    Turn,
    TurnOption,
    clip,
    events,
    logger,
    well_formed,
)
from harness_core.plugins.turns.conditions import Judge, Unmet, require
from harness_core.plugins.turns.globs import Globs
from sandbox import explain_denial

if TYPE_CHECKING:
    from harness_core.plugins.turns.snapshot import Snapshot

KEPT_OUTPUT_BYTES = 16_000
NAMED_FILES = 20


class CheckStart(events.Payload, frozen=True):
    """The parent's check command may have had effects from here on."""

    TYPE = "check/start"
    command: str


class CheckEnd(events.Payload, frozen=True):
    """The check command ended, with the last of its output."""

    TYPE = "check/end"
    exit_code: int
    output: str


def _runnable(command: str) -> None:
    if not command.strip() or "\0" in command:
        raise ValueError("it is blank or holds NUL; give a shell command, such as 'pytest -q'")


CHECK: TurnOption[str] = TurnOption("check", Annotated[str, Meta(max_length=30_000)], _runnable)
PROTECT: TurnOption[list[str]] = TurnOption(
    "protect",
    Annotated[list[Annotated[str, Meta(max_length=1_000)]], Meta(max_length=1_000)],
    Globs,
)


async def _begin(turn: Turn) -> Judge | None:
    command, patterns, protected = turn.option(CHECK), turn.option(PROTECT), None
    if command:
        turn.tell("check", f"When you finish, this command must succeed:\n{command}")
    if patterns:
        from harness_core.plugins.turns.snapshot import Snapshot

        protected = await Snapshot(turn.session, Globs(patterns)).take()
        if not protected.entries:
            logger().warning("no file matches `protect` yet", protect=patterns)
        turn.tell("check", f"Do not add, change or remove files matching: {', '.join(patterns)}")
    return partial(_judge, turn, command, protected) if command or protected else None


async def _judge(turn: Turn, command: str | None, protected: Snapshot | None) -> Unmet | None:
    # Before the command, as a changed test can undo its own change; and after, as it can make one.
    unmet = await _tampering(turn, protected, "protected files differ")
    if unmet or not command:
        return unmet
    failure = await _run_check(turn, command)
    return failure or await _tampering(turn, protected, "the check changed protected files")


async def _tampering(turn: Turn, protected: Snapshot | None, problem: str) -> Unmet | None:
    if protected is None:
        return None
    from harness_core.plugins.turns.snapshot import source_of

    changes = await protected.changes()
    # New bytecode is no offence, but Python would run it in place of a test that was put back.
    for path in [path for path in changes if source_of(path)]:
        with suppress(OSError):
            if changes[path] != "removed":
                await turn.session.scope.get(SANDBOX).remove(path)
            del changes[path]
    if not changes:
        return None
    named = [f"{clip(path, 200)} ({how})" for path, how in list(changes.items())[:NAMED_FILES]]
    more = f" and {len(changes) - NAMED_FILES} more" if len(changes) > NAMED_FILES else ""
    return Unmet(
        well_formed(f"{problem}: {', '.join(named)}{more}"),
        "Put them back exactly as they were, and solve the task without touching them.",
        "restore them, or narrow `protect`",
    )


async def _run_check(turn: Turn, command: str) -> Unmet | None:
    log, sandbox = turn.session.log, turn.session.scope.get(SANDBOX)
    log.append(CheckStart(command))
    await log.flush()
    for each in turn.lineage():
        each.tool_ran = True
    turn.plugin_fields.pop("check", None)  # if this run is cut short, the last one's is stale
    done = await sandbox.run(["bash", "-c", "--", command], keep=KEPT_OUTPUT_BYTES, merge=True)
    exit_code = 128 + (done.signal or 0) if done.exit_code is None else done.exit_code
    output = done.stdout.decode(errors="replace")
    turn.plugin_fields["check"] = ending = CheckEnd(exit_code, output)
    log.append(ending)
    if exit_code == 0:
        return None
    if refused := explain_denial(output, sandbox.policy):
        turn.deny(events.Denial("sandbox", f"the check was denied {refused}"))
    shown = "The end of its output" if done.dropped else "Its output"
    return Unmet(
        f"the check `{clip(command, 200)}` failed with exit code {exit_code}",
        f"Fix the cause. {shown}:\n{output or '(none)'}",
        "read its output in the result's `check`, then prompt again or mend the command",
    )


def apply(scope: Scope, config: object) -> None:
    scope.add(TURN_OPTIONS, CHECK)
    scope.add(TURN_OPTIONS, PROTECT)
    require(scope, "check", "check_failed", _begin)


PLUGIN = Plugin(apply, needs=(HOME, SANDBOX))
