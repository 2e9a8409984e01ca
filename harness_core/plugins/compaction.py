"""Keeps a session within the context window: prunes old tool output, then summarises."""

from collections.abc import Sequence
from itertools import groupby, takewhile
from typing import Annotated

import msgspec

from harness_core.api import (
    MODEL,
    REQUEST,
    SESSION_START,
    HarnessError,
    Message,
    ModelCall,
    Next,
    Node,
    Plugin,
    Reply,
    Scope,
    Session,
    Strict,
    Turn,
    ask_model,
    clip,
    events,
)

SOURCE = "compaction"
MAX_SUMMARY_TOKENS = 8_192
MAX_KEPT_CHARACTERS = 8_192
MAX_ROUNDS = 4  # summary requests for one step
PROMPTS_SHARE = 0.2  # of the window, for earlier prompts that are kept word for word
WORTHWHILE_SHARE = 0.05  # of the window: less is not worth a request and a lost cache

INSTRUCTION = (
    "Pause the task and call no tool. The conversation so far is about to be replaced by your "
    "summary of it. Write what you need in order to go on: the goal and its constraints, what is "
    "done and verified, the files changed, what failed and why, exact names and values that "
    "matter, and what remains. Be brief."
)
HEADING = "Earlier messages were replaced by this summary. Go on from where they ended.\n\n"
NO_SUMMARY = "Some messages were removed unsummarised. Check the workspace for what was done."

Share = Annotated[float, msgspec.Meta(gt=0, lt=1)]


class Config(Strict, frozen=True):
    """Shares of the window: where compaction starts, and how much recent history it spares."""

    trigger: Share = 0.8
    retain: Share = 0.16


class Compactor:
    def __init__(self, session: Session, config: Config) -> None:
        model = session.scope.get(MODEL)
        self._log = session.log
        self._state = session.log.state
        self._config = config
        self._window = model.context_window
        self._reply_tokens = model.max_output_tokens or 0
        self._rest_until = 0  # after a failed summary, the size at which to try another

    async def keep_within(self, call: ModelCall, proceed: Next[ModelCall, Reply]) -> Reply:
        if call.start.purpose != "step":
            return await proceed(call)
        if self._state.context_tokens > max(self._trigger, self._rest_until):
            await self._compact(call.turn)
        try:
            return await proceed(call)
        except HarnessError as error:
            if error.kind != "context_overflow":
                raise
            # The real window is smaller than we were told, or than our estimate makes it.
            believed, generation = self._window, self._state.generation
            self._window = min(believed, self._state.context_tokens - 1)
            await self._compact(call.turn)
            if self._state.generation == generation:
                self._window = believed
                raise
        return await proceed(call)

    @property
    def _trigger(self) -> float:
        """Some providers count the room for the reply as part of the request."""
        room = min(self._reply_tokens, self._window // 4)
        return min(self._config.trigger * self._window, self._window - room)

    async def _compact(self, turn: Turn) -> None:
        state = self._state
        limit = min(MAX_KEPT_CHARACTERS, self._window // 2)
        self._prune(turn, state.surface[: self._recent_start()], limit)
        if state.context_tokens <= self._trigger * 0.75:  # else the next step would prune again
            return
        # The newest results are spared above, unless they alone would fill the window.
        newest = list(takewhile(lambda n: n.message.role == "tool", reversed(state.surface)))
        if self._tokens(newest) > self._window / 3:
            self._prune(turn, newest, max(200, self._window // len(newest)))
        for _ in range(MAX_ROUNDS):
            if not await self._summarise(turn) or state.context_tokens <= self._trigger:
                break
        stuck = state.context_tokens > self._trigger
        self._rest_until = min(self._window, state.context_tokens + self._worthwhile) * stuck

    def _prune(self, turn: Turn, nodes: Sequence[Node], limit: int) -> None:
        for node in nodes:
            message = node.message
            # An earlier prompt too large to keep would also be too large to summarise.
            outsized = node.origin < turn.first_seq and self._tokens([node]) > self._window / 2
            if len(message.content) > limit and (message.role == "tool" or outsized):
                shorter = clip(message.content, limit * 5 // 8)
                self._log.replace(
                    [node], msgspec.structs.replace(message, content=shorter, opaque=None), "prune"
                )

    async def _summarise(self, turn: Turn) -> bool:
        """Replace the older messages with a summary. False if that led nowhere."""
        state = self._state
        summary_tokens = min(MAX_SUMMARY_TOKENS, self._window // 8)
        kept = self._prompts_to_keep(turn)
        end = self._recent_start(fitting=self._window - summary_tokens)
        hidden = [node for node in state.surface[:end] if node.seq not in kept]
        overflowing = state.context_tokens > self._window
        if not hidden or (self._tokens(hidden) < self._worthwhile and not overflowing):
            return False
        start = events.RequestStart(
            "summary", end, Message("user", INSTRUCTION, SOURCE), summary_tokens
        )
        try:
            reply = await ask_model(turn, start)
        except HarnessError as error:
            if error.kind == "context_overflow":
                self._window = max(1, self._tokens(state.surface[:end]) * 3 // 4)
                return True
            if overflowing or error.kind == "storage":
                raise
            return False
        summary = HEADING + reply.text.strip()
        shrinks = len(summary.encode()) < sum(node.size for node in hidden)
        if not (reply.finish == "stop" and reply.text.strip() and shrinks):
            if not overflowing or self._tokens(hidden) < self._worthwhile:
                return False
            earlier = "".join(n.message.content for n in hidden if n.message.source == SOURCE)
            summary = f"{earlier.removesuffix(NO_SUMMARY).rstrip()}\n\n{NO_SUMMARY}".lstrip()
        runs = groupby(state.surface[:end], lambda node: node.seq in kept)
        *older, last = [list(run) for is_kept, run in runs if not is_kept]
        for run in older:
            self._log.replace(run, None, "summary")
        self._log.replace(last, Message("user", summary, SOURCE), "summary")
        return True

    def _recent_start(self, fitting: float = float("inf")) -> int:
        """Where the spared history begins: never at a result, so no call is parted from its own.

        A request of all that comes before it has at most `fitting` tokens.
        """
        state = self._state
        start, spared, size = len(state.surface), 0, 0
        for position in reversed(range(start)):
            size += state.surface[position].size
            if state.surface[position].message.role == "tool":
                continue
            enough = spared and state.tokens_in(size) > self._config.retain * self._window
            if enough and state.context_tokens - spared <= fitting:
                break
            start, spared = position, state.tokens_in(size)
        return start

    def _prompts_to_keep(self, turn: Turn) -> set[int]:
        """This turn's task; then, while there is room, the first task and the latest others."""

        def opening(nodes: Sequence[Node]) -> list[Node]:
            return list(takewhile(lambda n: n.message.role == "user" and n.seq == n.origin, nodes))

        surface = self._state.surface
        kept = {node.seq for node in opening([n for n in surface if n.origin >= turn.first_seq])}
        prompts = [n for n in surface if n.message.role == "user" and n.message.source is None]
        room = PROMPTS_SHARE * self._window
        for node in [*opening(surface), *reversed(prompts)]:
            if node.seq not in kept and self._tokens([node]) <= room:
                room -= self._tokens([node])
                kept.add(node.seq)
        return kept

    @property
    def _worthwhile(self) -> int:
        return round(WORTHWHILE_SHARE * self._window)

    def _tokens(self, nodes: Sequence[Node]) -> int:
        return self._state.tokens_in(sum(node.size for node in nodes))


def apply(scope: Scope, config: Config) -> None:
    async def attach(session: Session) -> None:
        session.scope.add(REQUEST, Compactor(session, config).keep_within)

    scope.add(SESSION_START, attach)


PLUGIN = Plugin(apply, Config, needs=(MODEL,))
