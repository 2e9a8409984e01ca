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
    Key,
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
MAX_ROUNDS = 6  # summary requests for one step
PROMPTS_SHARE = 0.2  # of the window, for earlier prompts that are kept word for word
WORTHWHILE_SHARE = 0.05  # of the window: less is not worth a request and a lost cache

INSTRUCTION = (
    "Pause the task and call no tool. The conversation so far is about to be replaced by your "
    "summary of it. Write what you need in order to go on: the goal and its constraints, what is "
    "done and verified, the files changed, what failed and why, exact names and values that "
    "matter, and what remains. Be brief."
)
HEADING = "Earlier messages were replaced by this summary. Go on from where they ended.\n\n"
OUTSIZED = "A step of yours was too large to keep. Its start and end:\n"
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
        self._shorten_outsized_steps(limit)
        for _ in range(MAX_ROUNDS):
            if not await self._summarise(turn) or state.context_tokens <= self._trigger:
                break
        stuck = state.context_tokens > self._trigger
        self._rest_until = min(self._window, state.context_tokens + self._worthwhile) * stuck

    def _prune(self, turn: Turn, nodes: Sequence[Node], limit: int) -> None:
        for node in nodes:
            message = node.message
            # An earlier prompt too large to keep would also be too large to summarise.
            old_prompt = message.role == "user" and node.origin < turn.first_seq
            outsized = old_prompt and self._tokens([node]) > self._window / 2
            if len(message.content) > limit and (message.role == "tool" or outsized):
                shorter = msgspec.structs.replace(
                    message, content=clip(message.content, limit * 5 // 8)
                )
                self._log.replace([node], shorter, "prune")

    def _shorten_outsized_steps(self, limit: int) -> None:
        """A reply and its results that fit in no summary request would otherwise stay for ever."""
        surface = list(self._state.surface)
        for position, node in enumerate(surface):
            reply = node.message
            step = surface[position : position + 1 + len(reply.calls)]
            if reply.role == "assistant" and self._tokens(step) > self._window / 2:
                made = [f"{call.name} {clip(call.arguments, 200)}" for call in reply.calls]
                results = [result.message.content for result in step[1:]]
                text = OUTSIZED + clip("\n".join([reply.content, *made, *results]), limit * 5 // 8)
                self._log.replace(step, Message("user", text, SOURCE), "prune")

    def _to_summarise(self, turn: Turn, fitting: int) -> list[Node]:
        """Earlier turns go first, and apart from this one, which a refusal may yet remove."""
        kept = self._prompts_to_keep(turn)
        older = [n for n in self._state.surface[: self._recent_start(fitting)] if n.seq not in kept]
        earlier = [node for node in older if node.origin < turn.first_seq]
        summarised = len(earlier) == 1 and earlier[0].message.source == SOURCE
        if not summarised and self._tokens(earlier) >= self._worthwhile:
            return earlier
        return older[len(earlier) :]

    async def _summarise(self, turn: Turn) -> bool:
        """Replace older messages with a summary. False if that led nowhere."""
        state = self._state
        summary_tokens = min(MAX_SUMMARY_TOKENS, self._window // 8)
        hidden = self._to_summarise(turn, self._window - summary_tokens)
        overflowing = state.context_tokens > self._window
        if not hidden or (self._tokens(hidden) < self._worthwhile and not overflowing):
            return False
        end = state.position(hidden[-1].seq) + 1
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
        seqs = {node.seq for node in hidden}
        runs = groupby(state.surface[:end], lambda node: node.seq in seqs)
        *older, last = [list(run) for is_hidden, run in runs if is_hidden]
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


_COMPACTOR: Key[Compactor] = Key("compactor")


def apply(scope: Scope, config: Config) -> None:
    async def attach(session: Session) -> None:
        session.scope.provide(_COMPACTOR, Compactor(session, config))

    async def keep_within(call: ModelCall, proceed: Next[ModelCall, Reply]) -> Reply:
        if call.start.purpose != "step":
            return await proceed(call)
        return await call.turn.session.scope.get(_COMPACTOR).keep_within(call, proceed)

    scope.add(SESSION_START, attach)
    scope.add(REQUEST, keep_within)


PLUGIN = Plugin(apply, Config, needs=(MODEL,))
