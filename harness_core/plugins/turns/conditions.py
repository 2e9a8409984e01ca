"""What a turn must meet before it may end in `end_turn`, and the model's chances to meet it."""

from collections.abc import Awaitable, Callable

import msgspec

from harness_core.api import NEXT_ATTEMPT, ErrorKind, HarnessError, Next, StopReason, Turn

MAX_RETRIES = 3

Stop = StopReason | None


class Unmet(msgspec.Struct, frozen=True):
    problem: str  # for the parent and the model alike
    advice: str  # for the model
    fix: str  # for the parent
    retries: int = MAX_RETRIES


class Failed(HarnessError):
    """The model has had its chances to meet a condition."""

    def __init__(self, kind: ErrorKind, unmet: Unmet, when: str) -> None:
        super().__init__(kind, f"{unmet.problem} ({when}); {unmet.fix}")
        self.unmet = unmet


class Trial(msgspec.Struct):
    """One turn's condition. Its methods are middleware."""

    source: str
    kind: ErrorKind
    judge: Callable[[], Awaitable[Unmet | None]]
    retries: int = 0
    met_at_step: int | None = None

    async def around_turn(self, turn: Turn, proceed: Next[Turn, StopReason]) -> StopReason:
        turn.scope.add(NEXT_ATTEMPT, self._start_over)
        stop = await proceed(turn)
        if stop == "end_turn" and self.met_at_step != turn.steps and (unmet := await self.judge()):
            raise Failed(self.kind, unmet, "a hook or plugin ended the turn")
        return stop

    async def on_stopping(self, turn: Turn, proceed: Next[Turn, Stop]) -> Stop:
        if (stop := await proceed(turn)) != "end_turn":
            return stop
        if (unmet := await self.judge()) is None:
            self.met_at_step = turn.steps
            return stop
        if self.retries >= unmet.retries:
            retries = "1 retry" if self.retries == 1 else f"{self.retries} retries"
            raise Failed(self.kind, unmet, f"after {retries}")
        self.retries += 1
        turn.tell(self.source, f"You are not done: {unmet.problem}. {unmet.advice}")
        return None

    async def _start_over(self, turn: Turn, proceed: Next[Turn, Stop]) -> Stop:
        self.retries = 0
        return await proceed(turn)
