"""The options for the parent's commands and for a transaction, and whether a turn may revert."""

from typing import Annotated, Any

from msgspec import Meta

from harness_core.api import Turn, TurnOption, events

MAX_ATTEMPTS = 100

_GLOBS = Annotated[list[Annotated[str, Meta(max_length=1_000)]], Meta(max_length=1_000)]


def _vet_globs(patterns: list[str]) -> None:
    from harness_core.plugins.turns.protect_globs import Globs

    Globs(patterns)


def _command(name: str, example: str) -> TurnOption[str]:
    def runnable(command: str) -> None:
        if not command.strip() or "\0" in command:
            raise ValueError(f"it is blank or holds NUL; give a shell command, such as {example!r}")

    return TurnOption(name, Annotated[str, Meta(max_length=30_000)], runnable)


SETUP = _command("setup", "npm ci")
CHECK = _command("check", "pytest -q")
PROTECT: TurnOption[list[str]] = TurnOption("protect", _GLOBS, _vet_globs)
ALLOW_ADDING: TurnOption[list[str]] = TurnOption("allowAdding", _GLOBS, _vet_globs)
REPORT_CHANGES: TurnOption[bool] = TurnOption("reportChanges", bool)
REPORT_DIFF: TurnOption[bool] = TurnOption("reportDiff", bool)
REVERT_ON_FAILURE: TurnOption[bool] = TurnOption("revertOnFailure", bool)
ATTEMPTS: TurnOption[int] = TurnOption("attempts", Annotated[int, Meta(ge=1, le=MAX_ATTEMPTS)])
OF_CHANGES: list[TurnOption[Any]] = [REPORT_CHANGES, REPORT_DIFF, REVERT_ON_FAILURE, ATTEMPTS]

_PROGRESS = ("workspace/record", "workspace/revert", "workspace/reverted")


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
