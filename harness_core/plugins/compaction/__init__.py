"""Keeps a conversation cheap, and within the model's window.

A short conversation is left alone. `compacting` has the rest, and is imported once it is needed.
"""

from typing import TYPE_CHECKING, Annotated

import msgspec

from harness_core.api import (
    MODEL,
    REQUEST,
    HarnessError,
    Key,
    ModelCall,
    Next,
    Plugin,
    Reply,
    Scope,
    Session,
    Strict,
)

if TYPE_CHECKING:
    from harness_core.plugins.compaction.room import Room

CLEARING_FROM_TOKENS = 40_000
MAX_REPLY_SHARE = 0.25  # of the window, that is kept free for the reply

ROOM: Key["Room"] = Key("room")

Share = Annotated[float, msgspec.Meta(gt=0, lt=1)]


class Config(Strict, frozen=True):
    """`trigger` and `retain` are shares of the window: where summaries start, and how much recent
    history they spare. Without `clear_results`, old tool results stay until then."""

    trigger: Share = 0.8
    retain: Share = 0.16
    clear_results: bool = True


def _is_short(session: Session, config: Config) -> bool:
    """Whether it is below every size at which something is done, and nothing has been yet."""
    window = session.scope.get(MODEL).context_window
    affordable = min(window, session.model_facts.tier_tokens or window)
    lowest_trigger = min(config.trigger, 1 - MAX_REPLY_SHARE) * affordable
    is_small = session.log.state.context_tokens < min(CLEARING_FROM_TOKENS, lowest_trigger)
    return is_small and session.scope.find(ROOM) is None


def apply(scope: Scope, config: Config) -> None:
    async def keep_within(call: ModelCall, proceed: Next[ModelCall, Reply]) -> Reply:
        if call.start.purpose != "step":
            return await proceed(call)
        fitting = call
        if not _is_short(call.turn.session, config):
            from harness_core.plugins.compaction.compacting import make_room

            fitting = await make_room(call, config)
        try:
            return await proceed(fitting)
        except HarnessError as error:
            if error.kind != "context_overflow":
                raise
            from harness_core.plugins.compaction.compacting import make_more_room

            if (smaller := await make_more_room(call, config)) is None:
                raise
        return await proceed(smaller)

    scope.add(REQUEST, keep_within)


PLUGIN = Plugin(apply, Config, needs=(MODEL,))
