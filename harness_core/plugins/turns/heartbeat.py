"""Reports the context in use at an interval during a turn, for parents that fear silence."""

import asyncio
from typing import Annotated

from msgspec import Meta

from harness_core.api import HEARTBEAT, MODEL, TURN, Next, Plugin, Scope, StopReason, Strict, Turn


class Config(Strict, frozen=True):
    """`seconds` lie between two reports."""

    seconds: Annotated[float, Meta(ge=0.01, le=24 * 3600)] = 15


def apply(scope: Scope, config: Config) -> None:
    async def beat(turn: Turn) -> None:
        session = turn.session
        window = session.scope.get(MODEL).context_window
        while True:
            await asyncio.sleep(config.seconds)
            session.scope.emit(HEARTBEAT, (session.log.state.context_tokens, window))

    async def beating(turn: Turn, proceed: Next[Turn, StopReason]) -> StopReason:
        heart = asyncio.create_task(beat(turn))
        try:
            return await proceed(turn)
        finally:
            heart.cancel()

    scope.add(TURN, beating)


PLUGIN = Plugin(apply, Config, needs=(MODEL,))
