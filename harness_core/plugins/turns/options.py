"""The options that rest on a record of the workspace, and the middleware that takes one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta

from harness_core.api import BEFORE_RECORD, Key, Next, StopReason, Turn, TurnOption, events

if TYPE_CHECKING:
    from harness_core.plugins.turns.workspace.transaction import Transaction

MAX_ATTEMPTS = 100

_GLOBS = Annotated[list[Annotated[str, Meta(max_length=1_000)]], Meta(max_length=1_000)]


def _vet_globs(patterns: list[str]) -> None:
    from harness_core.plugins.turns.protect_globs import Globs

    Globs(patterns)


def command_option(name: str, example: str) -> TurnOption[str]:
    def runnable(command: str) -> None:
        if not command.strip() or "\0" in command:
            raise ValueError(f"it is blank or holds NUL; give a shell command, such as {example!r}")

    return TurnOption(name, Annotated[str, Meta(max_length=30_000)], runnable)


PROTECT: TurnOption[list[str]] = TurnOption("protect", _GLOBS, _vet_globs)
ALLOW_ADDING: TurnOption[list[str]] = TurnOption("allowAdding", _GLOBS, _vet_globs)
REPORT_CHANGES: TurnOption[bool] = TurnOption("reportChanges", bool)
REPORT_DIFF: TurnOption[bool] = TurnOption("reportDiff", bool)
REVERT_ON_FAILURE: TurnOption[bool] = TurnOption("revertOnFailure", bool)
ATTEMPTS: TurnOption[int] = TurnOption("attempts", Annotated[int, Meta(ge=1, le=MAX_ATTEMPTS)])

_RESTING_ON_A_RECORD: list[TurnOption[Any]] = [PROTECT, REPORT_CHANGES, REPORT_DIFF, ATTEMPTS]
_PROGRESS = ("workspace/record", "workspace/revert", "workspace/reverted")

TRANSACTION: Key[Transaction] = Key("transaction")


def may_revert(turn: Turn) -> bool:
    asked = turn.option(REVERT_ON_FAILURE) or (turn.option(ATTEMPTS) or 1) > 1
    return bool(asked) or revert_was_cut_short(turn)


def crashed_turn(turn: Turn) -> tuple[int, str] | None:
    """If the last turn that did anything crashed: its number, and the last thing that it did."""
    history, ending = turn.session.log.history, None
    for seq in reversed(range(turn.first_seq if turn.session.resumed else 0)):
        event = history[seq]
        if isinstance(event.data, events.TurnEnd):
            ending = event.data
        elif event.type == "step/start" or event.type in _PROGRESS:
            crashed = ending and ending.error and ending.error.kind == "interrupted"
            return (ending.turn, event.type) if ending and crashed else None
    return None


def revert_was_cut_short(turn: Turn) -> bool:
    crash = crashed_turn(turn)
    return crash is not None and crash[1] == "workspace/revert"


async def transact(turn: Turn, proceed: Next[Turn, StopReason]) -> StopReason:
    """The rows `changes` and `check` both add this, so that each works without the other."""
    asked = any(turn.option(each) for each in _RESTING_ON_A_RECORD) or may_revert(turn)
    if asked and turn.scope.find(TRANSACTION) is None:
        from harness_core.plugins.turns.workspace.transaction import Transaction

        for prepare in turn.scope.all(BEFORE_RECORD):
            await prepare(turn)
        turn.scope.provide(TRANSACTION, transaction := Transaction(turn))
        await transaction.begin()
    return await proceed(turn)
