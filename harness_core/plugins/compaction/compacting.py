"""Decides what is done to a conversation that has grown long.

Every request repeats the whole conversation, so each old message is paid for again at each step.
A provider's cache makes that ten times cheaper, but only up to the first message that changed.
So the conversation is left alone for as long as possible, and then changed in one batch. There
are three means, the mildest first, and all are tried just before a step's request:

1. `clearing` swaps old tool results for a line that says where they are saved. It starts long
   before the window is full, as soon as a batch would repay the cache that it loses.
2. `cutting` shortens messages that are large by themselves. It starts at the trigger: most of the
   window, or of the size at which the model's price rises.
3. `summary` has the model summarise the older steps, if cutting would not be enough. The tasks,
   the plan, loaded skills and the latest steps stay word for word.

Nothing is erased. Each change is a `surface/replace` event, which hides messages from the model
and leaves them in the log. Sizes are estimates, so a provider may still report an overflow. The
window is then taken to be smaller, and the request is compacted and sent once more.
"""

from harness_core.api import ModelCall, Session, Turn
from harness_core.plugins.compaction import CLEARING_FROM_TOKENS, ROOM, Config, cutting, summary
from harness_core.plugins.compaction.clearing import clear_old_results
from harness_core.plugins.compaction.room import Room


async def make_room(call: ModelCall, config: Config) -> ModelCall:
    room = _room_of(call.turn.session, config)
    if config.clear_results and room.used >= CLEARING_FROM_TOKENS:
        await clear_old_results(room)
    rest_until = min(room.rest_until, room.window)  # the model may be another one by now
    if room.used > max(room.trigger, rest_until):
        await _compact(room, call.turn)
    return ModelCall(call.turn, room.with_clearing(call.start))


async def make_more_room(call: ModelCall, config: Config) -> ModelCall | None:
    """After an overflow, which shows that the window is smaller than we thought."""
    room = _room_of(call.turn.session, config)
    believed, generation = room.window, room.state.generation
    room.window = min(believed, room.used - 1)
    await _compact(room, call.turn)
    if room.state.generation == generation:  # one huge prompt, say, which says little of the window
        room.window = believed
        return None
    return ModelCall(call.turn, room.with_clearing(call.start))


def _room_of(session: Session, config: Config) -> Room:
    return session.scope.get_or_make(ROOM, lambda: Room(session, config))


async def _compact(room: Room, turn: Turn) -> None:
    await cutting.cut_what_cannot_fit(room, turn)
    # To end just below the trigger would mean losing the cache again at the next step.
    if room.used - cutting.saving_in_old_results(room) > room.trigger * 3 / 4:
        await summary.summarise(room, turn)
    await cutting.cut_old_results(room)
    if room.used > room.trigger:  # trying again at every step would only cost requests
        room.rest_until = min(room.window, room.used * 5 // 4)
    else:
        room.rest_until = 0
