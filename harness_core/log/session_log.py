"""A live log: events take effect when appended, and count as said once flushed."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, Protocol, TypeVar

import msgspec

from harness_core.errors import HarnessError
from harness_core.log.events import (
    AssistantChunk,
    AssistantMessage,
    Event,
    Header,
    Payload,
    Replace,
    StepEnd,
    SurfaceReplace,
    ToolResult,
    ToolStart,
    TurnEnd,
    UserMessage,
)
from harness_core.log.messages import Message
from harness_core.log.state import LogState, Node

P = TypeVar("P", bound=Payload)

_NO_DELTAS = AssistantChunk([])
# Every step waits for these, so no large read, name lookup or plugin may get to fill them.
_THREADS = ThreadPoolExecutor(thread_name_prefix="log")

# By its code, what the model is told of a call that has no result of its own.
UNFINISHED = {
    "TOOL_NOT_STARTED": "This call was not started: the turn ended before it.",
    "TOOL_OUTCOME_UNKNOWN": "This call was interrupted, so its outcome is unknown. "
    "Check its effects before repeating it.",
}


class Writer(Protocol):
    """A store's one writer of one log. Its methods block, and run in a thread."""

    location: str

    def append(self, events: Sequence[Event]) -> None:
        """Store all of them durably; or store none, and raise OSError or HarnessError."""

    def close(self) -> None: ...


def now() -> int:
    return time.time_ns() // 1_000_000


class SessionLog:
    def __init__(self, header: Header, writer: Writer, on_stored: Callable[[Event], None]) -> None:
        self.header = header
        self.location = writer.location
        self.state = LogState()
        self.history: list[Event] = []  # every event, but without the model's raw deltas
        self._writer = writer
        self._on_stored = on_stored
        self._unstored: list[Event] = []
        self._writing: asyncio.Future[BaseException | None] | None = None

    @property
    def next_seq(self) -> int:
        return len(self.history)

    def latest(self, kind: type[P]) -> P | None:
        """The last event of this kind, even from before a resume or a fork."""
        for event in reversed(self.history):
            if event.type == kind.TYPE:
                return msgspec.convert(event.data, kind)
        return None

    def restore(self, events: Sequence[Event], *, stored: bool) -> None:
        """Begin from earlier events: this log's own (`stored`), or another's to copy."""
        for event in events:
            self._remember(event)
        self._unstored = [] if stored else list(events)

    def append(self, data: Payload) -> None:
        visible = isinstance(data, UserMessage | AssistantMessage | ToolResult)
        op: Literal["append"] | None = "append" if visible else None
        self._add(Event(self.next_seq, data.TYPE, now(), data, op, (), data.IGNORABLE))

    def replace(self, hidden: Sequence[Node], message: Message | None, reason: str) -> None:
        """Show `message`, or nothing, in the place of these adjacent nodes of the surface."""
        seqs = tuple(node.seq for node in hidden)
        data = SurfaceReplace(reason, message)
        self._add(Event(self.next_seq, data.TYPE, now(), data, Replace(seqs[0], seqs[-1]), seqs))

    def end_step(self) -> None:
        """Answer the calls that a cancel, a failure or a crash left open, and close the step."""
        state = self.state
        for call_id, started in list(state.open_calls.items()):
            code = "TOOL_OUTCOME_UNKNOWN" if started else "TOOL_NOT_STARTED"
            text = UNFINISHED[code]
            if not started:
                self.append(ToolStart(call_id, self._name_of(call_id)))
            self.append(ToolResult(Message("tool", text, call_id=call_id, is_error=True), code))
        if state.open_step:
            self.append(StepEnd(state.open_step.turn, state.open_step.step))

    def end_turn(self, ending: TurnEnd) -> None:
        self.end_step()
        self.append(ending)

    async def flush(self) -> None:
        """Return once all that was appended is durable. After a failure the next flush retries."""
        wanted = self.next_seq
        while self._unstored and self._unstored[0].seq < wanted:
            self._writing = self._writing or self._start_writing()
            if failure := await asyncio.shield(self._writing):
                raise failure

    async def aclose(self) -> None:
        while self._writing:  # a flush that was waiting starts one more
            await asyncio.shield(self._writing)
        await asyncio.get_running_loop().run_in_executor(_THREADS, self._writer.close)

    def _add(self, event: Event) -> None:
        self._remember(event)
        self._unstored.append(event)

    def _remember(self, event: Event) -> None:
        self.state.apply(event)
        if event.type == AssistantChunk.TYPE:  # large, and they only repeat the messages
            event = msgspec.structs.replace(event, data=_NO_DELTAS)
        self.history.append(event)

    def _name_of(self, call_id: str) -> str:
        calls = (call for node in reversed(self.state.surface) for call in node.message.calls)
        return next(call.name for call in calls if call.id == call_id)

    def _start_writing(self) -> asyncio.Future[BaseException | None]:
        """Gives the failure, if any. No task is made: each step waits for two of these."""
        loop, batch = asyncio.get_running_loop(), self._unstored[:]
        _THREADS.submit(self._writer.append, batch).add_done_callback(
            lambda done: loop.call_soon_threadsafe(self._written, batch, done.exception())
        )
        return loop.create_future()

    def _written(self, batch: list[Event], failure: BaseException | None) -> None:
        if isinstance(failure, OSError | HarnessError):
            failure = HarnessError(
                "storage",
                f"cannot write the session log {self.location}: {failure}. "
                "It needs a folder that is writable, has room and stays; --home chooses one.",
            )
        assert self._writing
        self._writing.set_result(failure)  # its waiters go on only after the listeners below
        self._writing = None
        if failure is None:
            del self._unstored[: len(batch)]
            for event in batch:
                self._on_stored(event)
