"""Tells a model that it is going round in a cycle, and stops the turn if it goes on.

A cycle is a run of steps that repeats with the same calls and the same results. Polling whose
results change is therefore none. Results count as the same if they differ only in what differs
from run to run, such as how long a test took. A time that keeps rising or falling is a clock,
though: the model is waiting for something.
"""

import msgspec

from harness_core.api import (
    NEXT_ATTEMPT,
    PRE_STEP,
    Key,
    Message,
    Next,
    Plugin,
    Scope,
    StopReason,
    Turn,
)

LONGEST_CYCLE = 10  # in steps
STOP_AT = 8  # in rounds of the cycle


class Step(msgspec.Struct):
    calls: list[tuple[str, str]]
    results: list[Message]
    outcome: tuple[int, float] | None = None  # what `cycles` has made of the results


_STEPS: Key[list[Step]] = Key("steps")  # this attempt's last ones, the newest first


# Not on post-execute: a call that is malformed or refused never gets there, and loops most.
async def _watch(turn: Turn, proceed: Next[Turn, StopReason | None]) -> StopReason | None:
    if step := _last_step(turn):
        steps = turn.scope.get_or_make(_STEPS, list)
        steps[:] = [step, *steps][: LONGEST_CYCLE * STOP_AT]
        if any(step.calls == earlier.calls for earlier in steps[1 : LONGEST_CYCLE + 1]):
            from harness_core.plugins.turns.cycles import tell_or_stop

            if stop := tell_or_stop(turn, steps):
                return stop
    return await proceed(turn)


async def _forget(turn: Turn, proceed: Next[Turn, StopReason | None]) -> StopReason | None:
    turn.scope.get_or_make(_STEPS, list).clear()
    return await proceed(turn)


def _last_step(turn: Turn) -> Step | None:
    """If calls and their results end the conversation."""
    results: list[Message] = []
    for node in reversed(turn.session.log.state.surface):
        message = node.message
        if node.origin < turn.first_seq or message.role == "user":
            break
        if message.role == "assistant":
            calls = [(call.name, call.arguments) for call in message.calls]
            return Step(calls, results) if calls else None
        results.append(message)
    return None


def apply(scope: Scope, config: object) -> None:
    scope.add(PRE_STEP, _watch)
    scope.add(NEXT_ATTEMPT, _forget)


PLUGIN = Plugin(apply)
