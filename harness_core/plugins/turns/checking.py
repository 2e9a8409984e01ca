"""Judges a turn by its check command and its protected files."""

from harness_core.api import Turn
from harness_core.plugins.turns.commands import run_check
from harness_core.plugins.turns.conditions import Trial, Unmet
from harness_core.plugins.turns.options import ALLOW_ADDING, CHECK, PROTECT
from harness_core.plugins.turns.workspace.bytecode import remove_doubtful_bytecode


async def begin(turn: Turn) -> Trial:
    command, guard = turn.option(CHECK), None
    if patterns := turn.option(PROTECT):
        from harness_core.plugins.turns.workspace.transaction import transaction_of

        guard = (await transaction_of(turn)).guard
        rule = f"Do not add, change or remove files matching: {', '.join(patterns)}"
        if addable := turn.option(ALLOW_ADDING):
            rule += f"\nYou may still add new files matching: {', '.join(addable)}"
        turn.tell("check", rule)
    if command:
        turn.tell("check", f"When you finish, this command must succeed:\n{command}")

    async def judge() -> Unmet | None:
        await remove_doubtful_bytecode(turn.session, guard.globs.names if guard else set())
        # Before the command, as a changed test can undo its own change; after, as it can make one.
        unmet = await guard.objection(check_follows=bool(command)) if guard else None
        if unmet or not command:
            return unmet
        failure = await run_check(turn, command)
        unmet = await guard.objection(checked=True) if guard else None
        return failure or unmet

    return Trial("check", "check_failed", judge)
