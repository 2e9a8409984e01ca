"""One prompt's life: it starts, may be interrupted, and always ends with its ending logged."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast, get_args

import msgspec

from harness_core.agent.seams import LOOP, MODEL, TURN
from harness_core.diagnostics import debug
from harness_core.errors import HarnessError, as_harness_error
from harness_core.kernel import Scope
from harness_core.log.events import Denial, Failure, StepStart, TurnEnd, TurnStart, UserMessage
from harness_core.log.messages import Message, StopReason, Usage
from harness_core.text import well_formed

if TYPE_CHECKING:
    from harness_core.agent.session import Session

T = TypeVar("T")


class TurnOption(Generic[T]):
    """A field that a prompt may carry. `check` raises ValueError for a well-typed bad value."""

    def __init__(self, name: str, shape: Any, check: Callable[[T], object] | None = None) -> None:
        self.name = name
        self.shape = shape
        self.check = check


class Turn:
    """Await `finished`; then exactly one of `stop_reason` and `error` is set.

    `scope` holds what plugins keep for this turn alone. It closes before the ending is logged.
    """

    def __init__(self, session: Session, prompt: str, options: Mapping[str, Any]) -> None:
        self.session = session
        self.scope = Scope(session.scope)
        self.prompt = prompt
        self.number = 0
        self.first_seq = 0
        self.steps = 0
        self.usage: Usage | None = None
        self.known_cost_usd = 0.0  # unlike the cost in `usage`, it counts even if it is not all
        self.denials: list[Denial] = []
        self.final_message: Message | None = None
        self.tool_ran = False
        self.limit: str | None = None  # the option that ended the turn
        self.plugin_fields: dict[str, Any] = {}  # what plugins add to the result
        self.success_fields: dict[str, Any] = {}  # plain data that they add only to an `end_turn`
        self.stop_reason: StopReason | None = None
        self.error: HarnessError | None = None
        self.cancelled = False
        self._options = options
        self._model = session.scope.get(MODEL).name
        self._began = time.monotonic()
        self._ended: float | None = None
        self._inbox = [Message("user", prompt)]
        self._interruption: HarnessError | None = None
        self._interruptible = False
        self._task = asyncio.create_task(self._run(session.last_turn))

    @property
    def done(self) -> bool:
        return self._task.done()

    async def finished(self) -> None:
        await asyncio.shield(self._task)

    def option(self, option: TurnOption[T]) -> T | None:
        return cast("T | None", self._options.get(option.name))

    def tell(self, source: str, text: str, kept_as: str | None = None) -> None:
        """Give the model a message from the plugin `source` at the start of the next step."""
        self._inbox.append(Message("user", well_formed(text), source=source, kept_as=kept_as))

    def start_over(self) -> None:
        """Forget the answer so far, and all that the model has yet to be told."""
        self.final_message = None
        self.success_fields.clear()
        self._inbox.clear()

    def deny(self, denial: Denial) -> None:
        denial = msgspec.structs.replace(denial, reason=well_formed(denial.reason))
        self.session.log.append(denial)
        for turn in self.lineage():
            turn.denials.append(denial)

    def spend(self, usage: Usage) -> None:
        for turn in self.lineage():
            turn.usage = turn.usage + usage if turn.usage else usage
            turn.known_cost_usd += usage.cost_usd or 0

    def note_effects(self) -> None:
        """Something is about to run, so sending the prompt again might repeat it."""
        for turn in self.lineage():
            turn.tool_ran = True

    def lineage(self) -> Iterator[Turn]:
        """This turn, then the turns whose subagent it is."""
        yield self
        if caller := self.session.spec.caller:
            yield from caller.lineage()

    def cancel(self) -> None:
        self.cancelled = True
        self._interrupt()

    def abort(self, error: HarnessError) -> None:
        """Fail the turn from outside, as a deadline does."""
        self._interruption = error
        self._interrupt()

    def stop_if_interrupted(self) -> None:
        """The task is cancelled only once, and a tool or a library may have swallowed that."""
        if self.cancelled or self._interruption:
            raise asyncio.CancelledError

    @contextmanager
    def step(self) -> Iterator[None]:
        self.stop_if_interrupted()
        log = self.session.log
        self.steps += 1
        log.append(StepStart(self.number, self.steps))
        for message in self._inbox:
            log.append(UserMessage(message))
        self._inbox.clear()
        try:
            yield
        finally:
            log.end_step()

    def result_fields(self) -> dict[str, Any]:
        """What a parent is told beside the stop reason or the error, as plain data."""
        final = self.final_message
        known = {
            "finalMessageId": final and final.id,
            "finalMessage": final and final.content,
            "steps": self.steps,
            "usage": self.usage and msgspec.structs.replace(self.usage, cost_usd=None),
            "costUsd": self.usage and self.usage.cost_usd,
            "model": self._model,
            "durationMs": round(((self._ended or time.monotonic()) - self._began) * 1000),
            "limit": self.limit,
            "denials": self.denials,
            "log": self.session.log.location,
        }
        fields = {name: value for name, value in known.items() if value is not None}
        plain: dict[str, Any] = msgspec.to_builtins(fields | self.plugin_fields)
        return plain | self.success_fields if self.stop_reason == "end_turn" else plain

    def _interrupt(self) -> None:
        # Once only, and never during the ending: `finally` blocks can then await in peace.
        if self._interruptible:
            self._interruptible = False
            self._task.cancel()

    async def _run(self, previous: Turn | None) -> None:
        if previous and not previous.done:  # cancelled, and still winding down
            await previous.finished()
        del previous  # or each turn would keep all the earlier ones in memory
        session, log = self.session, self.session.log
        session.turn = self
        self.number, self.first_seq = log.state.turns + 1, log.next_seq
        log.append(TurnStart(self.number, dict(self._options) or None))
        try:
            self._interruptible = True
            if not self.cancelled:
                self.stop_reason = await self.scope.run(TURN, self, _run_loop)
                assert self.stop_reason in get_args(StopReason), "the turn gave no stop reason"
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            self.stop_reason = None
            if not self.cancelled:
                self.error = self._interruption or as_harness_error(error)
        self._interruptible = False
        await self.scope.aclose()
        await self._end()
        self._ended = time.monotonic()
        session.turn = None

    async def _end(self) -> None:
        log = self.session.log
        try:
            msgspec.json.encode(self.plugin_fields)
        except (TypeError, ValueError) as error:  # found now, so that the log and the parent agree
            self.plugin_fields.clear()
            problem = f"a plugin put more than plain data in the result ({error})"
            self.stop_reason, self.error = None, HarnessError("internal", problem)
        if self.cancelled:  # it wins any race with another ending
            self.stop_reason, self.error, self.limit = "cancelled", None, None
        if self.stop_reason == "refusal":  # ACP keeps a refused turn out of later requests
            refused = [node for node in log.state.surface if node.origin >= self.first_seq]
            if refused:
                log.replace(refused, None, "refusal")
        failure = Failure(self.error.kind, well_formed(str(self.error))) if self.error else None
        log.end_turn(TurnEnd(self.number, self.stop_reason, failure, self.limit, self.usage))
        try:
            await log.flush()
        except Exception as error:
            if self.stop_reason != "cancelled":
                self.stop_reason, self.error = None, as_harness_error(error)
        debug("turn ended", session=self.session.id, stop=self.stop_reason, error=self.error)


async def _run_loop(turn: Turn) -> StopReason:
    """Looked up last of all, so that middleware can give one turn a loop of its own."""
    return await turn.scope.get(LOOP)(turn)
