"""Tells a model that it is going round in a cycle, and stops the turn if it goes on.

A cycle is a run of steps that repeats with the same calls and the same results. Polling whose
results change is therefore none. Results count as the same if they differ only in what differs
from run to run, such as how long a test took. A time that keeps rising or falling is a clock,
though: the model is waiting for something.
"""

import re
from functools import cached_property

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
TELL_AT = (3, 5, 7)  # in rounds of the cycle
STOP_AT = 8

_DURATION = r"(\d(?<![\d.]\d)\d{0,8}(?:\.\d+)?) ?(ms|s|secs?|seconds?)\b"
# A duration as TAP gives it, an object's address, pytest's temp folder, a copy of long output.
_INCIDENTAL = r"duration_ms:? [\d.]+| at 0x[\da-f]+|/pytest-\d+/|/output-\d+\.txt"


class Step:
    """Its results are searched only if the same calls come again."""

    def __init__(self, reply: Message, results: list[Message]) -> None:
        self._calls = [(call.name, call.arguments) for call in reply.calls]
        self._results = results

    def repeats(self, earlier: "Step") -> bool:
        return self._calls == earlier._calls and self.outcome[0] == earlier.outcome[0]

    @cached_property
    def outcome(self) -> tuple[int, float]:
        """A hash of the results without their durations, and the sum of those in seconds."""
        lasting: list[object] = []
        seconds = 0.0
        for result in self._results:
            parts = re.split(_DURATION, re.sub(_INCIDENTAL, "", result.content))
            lasting.append((*parts[::3], result.images))  # the parts are text, number, unit, text…
            for number, unit in zip(parts[1::3], parts[2::3], strict=True):
                seconds += float(number) / (1_000 if unit == "ms" else 1)
        return hash(tuple(lasting)), seconds


_STEPS: Key[list[Step]] = Key("steps")  # this attempt's last ones, the newest first


def _lasted(steps: list[Step], length: int) -> int:
    """For how many steps a cycle of this length has gone on."""
    count = length
    while count < len(steps) and steps[count - length].repeats(steps[count]):
        count += 1
    return count


def _shows_a_clock(cycle: list[Step], length: int) -> bool:
    seconds = [step.outcome[1] for step in cycle[: length * STOP_AT]]
    each_steps_times = (seconds[step::length] for step in range(length))
    return any(
        sorted(times) in (times, times[::-1]) and abs(times[-1] - times[0]) >= 1
        for times in each_steps_times
    )


# Not on post-execute: a call that is malformed or refused never gets there, and loops most.
async def _watch(turn: Turn, proceed: Next[Turn, StopReason | None]) -> StopReason | None:
    if (step := _last_step(turn)) is None:
        return await proceed(turn)
    steps = turn.scope.get_or_make(_STEPS, list)
    steps[:] = [step, *steps][: LONGEST_CYCLE * STOP_AT]
    length = max(range(1, LONGEST_CYCLE + 1), key=lambda length: _lasted(steps, length) / length)
    lasted = _lasted(steps, length)
    rounds, into_next_round = divmod(lasted, length)
    if rounds < TELL_AT[0] or _shows_a_clock(steps[:lasted], length):
        return await proceed(turn)
    if rounds >= STOP_AT:
        turn.limit = "repetition"
        return "max_turn_requests"
    if rounds in TELL_AT and not into_next_round:
        what = "call" if length == 1 else f"{length} steps"
        turn.tell(
            "repetition",
            f"You have made the same {what} {rounds} times in a row, with the same results. Try "
            f"another way, or say what blocks you: at {STOP_AT} the task is stopped. To wait for "
            "something, use one command that ends when it has happened.",
        )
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
            return Step(message, results) if message.calls else None
        results.append(message)
    return None


def apply(scope: Scope, config: object) -> None:
    scope.add(PRE_STEP, _watch)
    scope.add(NEXT_ATTEMPT, _forget)


PLUGIN = Plugin(apply)
