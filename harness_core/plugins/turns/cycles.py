"""Looks for a cycle in the steps that `repetition` keeps, once the same calls have come again."""

import re

from harness_core.api import StopReason, Turn
from harness_core.plugins.turns.repetition import LONGEST_CYCLE, STOP_AT, Step

TELL_AT = (3, 5, 7)  # in rounds of the cycle

_DURATION = r"(\d(?<![\d.]\d)\d{0,8}(?:\.\d+)?) ?(ms|s|secs?|seconds?)\b"
# A duration as TAP gives it, an object's address, pytest's temp folder, a copy of long output.
_INCIDENTAL = r"duration_ms:? [\d.]+| at 0x[\da-f]+|/pytest-\d+/|/output-\d+\.txt"


def tell_or_stop(turn: Turn, steps: list[Step]) -> StopReason | None:
    """Goes by the cycle with the most rounds. The newest step comes first."""
    length = max(range(1, LONGEST_CYCLE + 1), key=lambda length: _lasted(steps, length) / length)
    lasted = _lasted(steps, length)
    rounds, into_next_round = divmod(lasted, length)
    if rounds < TELL_AT[0] or _shows_a_clock(steps[:lasted], length):
        return None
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
    return None


def _lasted(steps: list[Step], length: int) -> int:
    """For how many steps a cycle of this length has gone on."""
    for count in range(length, len(steps)):
        later, earlier = steps[count - length], steps[count]
        if later.calls != earlier.calls or _outcome(later)[0] != _outcome(earlier)[0]:
            return count
    return len(steps)


def _shows_a_clock(cycle: list[Step], length: int) -> bool:
    seconds = [_outcome(step)[1] for step in cycle[: length * STOP_AT]]
    each_steps_times = (seconds[step::length] for step in range(length))
    return any(
        sorted(times) in (times, times[::-1]) and abs(times[-1] - times[0]) >= 1
        for times in each_steps_times
    )


def _outcome(step: Step) -> tuple[int, float]:
    """A hash of its results without their durations, and the sum of those in seconds."""
    if step.outcome is None:
        lasting, seconds = [], 0.0
        for result in step.results:
            parts = re.split(_DURATION, re.sub(_INCIDENTAL, "", result.content))
            lasting.append((*parts[::3], result.images))  # the parts are text, number, unit, text…
            for number, unit in zip(parts[1::3], parts[2::3], strict=True):
                seconds += float(number) / (1_000 if unit == "ms" else 1)
        step.outcome = hash(tuple(lasting)), seconds
    return step.outcome
