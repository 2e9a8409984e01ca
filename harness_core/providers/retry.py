"""Repeats a model request that failed for a passing reason, with waits that double."""

import asyncio
from collections import Counter
from typing import Annotated

from msgspec import Meta

from harness_core.api import (
    REQUEST,
    HarnessError,
    ModelCall,
    Next,
    Plugin,
    Reply,
    Scope,
    Strict,
    debug,
)

Attempts = Annotated[int, Meta(ge=1, le=100)]
Seconds = Annotated[float, Meta(ge=0, le=3600)]


class Config(Strict, frozen=True):
    """How many attempts may fail in each way. A rate limit or an overload gets over 90 s."""

    attempts: Attempts = 6
    rate_limit_attempts: Attempts = 11
    timeout_attempts: Attempts = 3
    first_wait_seconds: Seconds = 0.5
    max_retry_after_seconds: Seconds = 120


def apply(scope: Scope, config: Config) -> None:
    async def retry(call: ModelCall, proceed: Next[ModelCall, Reply]) -> Reply:
        failures: Counter[str] = Counter()
        while True:
            try:
                return await proceed(call)
            except HarnessError as error:
                if getattr(error, "adapted", False):
                    continue
                from harness_core.providers.backoff import wait_or_raise

                wait = wait_or_raise(error, failures, config)
                debug("retrying", session=call.turn.session.id, seconds=wait, error=str(error))
            await asyncio.sleep(wait)

    scope.add(REQUEST, retry)


PLUGIN = Plugin(apply, Config)
