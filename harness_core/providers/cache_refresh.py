"""Keeps Claude's cache alive while tools run, by repeating the last request for one token.

A repeat reads the cache, at a tenth of the input price. Letting it lapse costs over eleven times
that, to write it again. Each repeat is logged and paid for like any other request.
"""

import asyncio
import time
from contextlib import suppress

import msgspec

from harness_core.api import Key, ModelCall, Next, Reply, Turn, Usage, ask_model, events
from harness_core.providers.catalog import version
from harness_core.providers.choice import ChosenModel

PURPOSE = "cache"
MAX_REFRESHES = 10  # in one pause; more would cost more than they save


class _Refresher:
    """One turn's."""

    def __init__(self, turn: Turn) -> None:
        self.task: asyncio.Task[None] | None = None
        turn.scope.effects.push_async_callback(self.stop)

    async def stop(self) -> None:
        if self.task:
            self.task.cancel()
            await asyncio.wait([self.task])


_REFRESHER: Key[_Refresher] = Key("cache-refresher")


async def refresh_between_requests(
    model: ChosenModel, call: ModelCall, proceed: Next[ModelCall, Reply]
) -> Reply:
    turn, log = call.turn, call.turn.session.log
    if call.start.purpose == PURPOSE:
        return await proceed(call)
    refresher = turn.scope.get_or_make(_REFRESHER, lambda: _Refresher(turn))
    await refresher.stop()
    reply = await proceed(call)
    tools_will_run = call.start.purpose == "step" and reply.calls
    if tools_will_run and _can_renew(model, turn):
        last = log.latest(events.RequestStart)  # as the middleware after us left it
        assert last
        seen = len(log.state.surface)  # the reply has not joined the conversation yet
        again = msgspec.structs.replace(last, purpose=PURPOSE, up_to=seen, max_output_tokens=1)
        refresher.task = asyncio.create_task(_repeat(model, turn, again))
    return reply


def _can_renew(model: ChosenModel, turn: Turn) -> bool:
    """Whether the last request used a five-minute cache that a one-token request can renew."""
    end = turn.session.log.latest(events.RequestEnd)
    usage = (end and end.usage) or Usage()
    was_cached = bool(usage.cached_read_tokens or usage.cached_write_tokens)
    # A thinking budget is part of the cache's key, and does not fit in one token.
    has_budget = model.reasoning_effort and version(model.name, "claude") < (4, 6)
    return was_cached and model.wire.cache_life == "5m" and not has_budget


async def _repeat(model: ChosenModel, turn: Turn, start: events.RequestStart) -> None:
    with suppress(Exception):  # a failure here costs only the cache, and is in the log
        for _ in range(MAX_REFRESHES):
            due = model.last_request + model.endpoint.config.cache_refresh_seconds
            await asyncio.sleep(due - time.monotonic())
            await ask_model(turn, start)
            if not _can_renew(model, turn):
                return
