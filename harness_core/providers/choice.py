"""A session's model: which one it is, what is known of it, and what each request cost."""

import os
import time
from collections.abc import Callable
from zlib import crc32

import msgspec

from harness_core.api import (
    Draft,
    HarnessError,
    Key,
    ModelFacts,
    Reply,
    Request,
    Session,
    Usage,
    well_formed,
)
from harness_core.providers import catalog, routes
from harness_core.providers.config import Config
from harness_core.providers.endpoint import Endpoint
from harness_core.providers.formats import Adapted
from harness_core.providers.model import HttpModel

DEFAULT_EFFORT = "default"
EFFORTS = (DEFAULT_EFFORT, "none", "low", "medium", "high", "xhigh", "max")
OLLAMA_WINDOW = 4096  # its default, past which it cuts the prompt without a word

_CHOSEN: Key["ChosenModel"] = Key("chosen-model", inherited=True)
# Whose models to suggest, by the table's name for their vendor, and what goes before each name.
_SUGGESTED = {
    "anthropic": {"anthropic": ""},
    "openai": {"openai": ""},
    "gemini": {"google": ""},
    "deepseek": {"deepseek": ""},
    "bedrock": {"anthropic": "anthropic."},
    "vertex": {"anthropic": "", "google": ""},
    # A gateway may serve any of them, and some parents can choose only a model that is listed.
    "openai-compatible": {"anthropic": "", "deepseek": "", "google": "", "openai": ""},
}


class ChosenModel:
    """Both the session's MODEL and its MODEL_MENU."""

    reasoning_effort: str | None

    def __init__(
        self,
        session: Session,
        provider: str,
        config: Config,
        endpoint_for: Callable[[str, str], Endpoint],
    ) -> None:
        self.provider = provider
        self._session, self._config, self._endpoint_for = session, config, endpoint_for
        self.last_request = 0.0  # when it began, by the monotonic clock
        callers = session.scope.find(_CHOSEN)
        self.reasoning_effort = _effort(
            callers.reasoning_effort if callers else config.reasoning_effort
        )
        self._select(session.spec.model or config.model or routes.DEFAULT_MODELS.get(provider, ""))
        session.scope.provide(_CHOSEN, self)

    @property
    def is_claude(self) -> bool:
        return self.wire.is_claude

    def models(self) -> list[str]:
        prefixes = _SUGGESTED.get(self.provider, {})
        listed = [each for each in catalog.listings().values() if each.vendor in prefixes]
        usual = self._config.model or routes.DEFAULT_MODELS.get(self.provider, self.name)
        names = [usual, *self._config.prices, *(prefixes[x.vendor] + x.name for x in listed)]
        return list(dict.fromkeys([*names, self.name]))

    def efforts(self) -> list[str]:
        return list(dict.fromkeys([*EFFORTS, self.reasoning_effort or DEFAULT_EFFORT]))

    def choose(self, model: str | None = None, effort: str | None = None) -> None:
        if (turn := self._session.last_turn) and not turn.done:
            problem = "the model cannot change during a prompt; wait for its response"
            raise HarnessError("busy", problem, retryable=True)
        if model is not None:
            self._select(model)
        if effort is not None:
            self.reasoning_effort = _effort(effort)
        self._session.log_header()

    async def complete(self, request: Request, draft: Draft) -> Reply:
        # The cache's life counts from the start of a request. Who paused once will do so again.
        wire, now = self.wire, time.monotonic()
        if now - (self.last_request or now) >= self._config.long_cache_after_seconds:
            wire.long_cache = True
        self.last_request = now
        if (cap := self._listing.output_cap) and (request.max_output_tokens or 0) > cap:
            request = msgspec.structs.replace(request, max_output_tokens=cap)
        adapted = wire.adapted
        try:
            return await self._http.complete(request, draft)
        finally:
            if draft.usage and draft.usage.cost_usd is None:  # the provider's own figure wins
                draft.usage = msgspec.structs.replace(draft.usage, cost_usd=self._cost(draft.usage))
            if wire.adapted != adapted:
                self._session.log.append(wire.adapted)
                self._publish_facts()

    def _select(self, name: str) -> None:
        provider, config = self.provider, self._config
        name = well_formed(name).strip()
        endpoint = self._endpoint_for(provider, name)
        if not name:
            problem = f"no model is configured, and {provider} has no default; pass --model"
            raise HarnessError("config", problem)
        self.name, self._listing = name, _listing_of(provider, name, config)
        self.context_window = config.context_window or self._listing.window
        cap = config.max_output_tokens or endpoint.format.default_output_tokens(self.context_window)
        self.max_output_tokens = cap and min(cap, self._listing.output_cap or cap)
        adapted = self._session.log.latest(Adapted)
        if not adapted or (adapted.provider, adapted.model) != (provider, name):
            adapted = Adapted(provider, name)
        # Sessions in one folder, such as forks and subagents, start their requests alike.
        cache_key = f"acp-harness-{crc32(os.fsencode(self._session.cwd)):08x}"
        self.wire = endpoint.format(adapted, blind=self._listing.blind, cache_key=cache_key)
        self.endpoint, self._http = endpoint, HttpModel(endpoint, self.wire)
        self._publish_facts()

    def _publish_facts(self) -> None:
        self._session.model_facts = ModelFacts(
            sees_images=not self._listing.blind,
            priced=self._listing.prices is not None or self.provider == "openrouter",
            binds_reasoning=catalog.binds_reasoning(self.name),
            clears_results=self.wire.clears_results,
            tier_tokens=self._listing.tier_tokens,
            cost=self._cost,
        )

    def _cost(self, usage: Usage) -> float | None:
        regional = routes.is_regional(self.provider, self.name)
        long_cache = self.wire.cache_life == "1h"
        return self._listing.cost(usage, regional=regional, long_cache=long_cache)


def _effort(given: str | None) -> str | None:
    effort = well_formed(given or "").strip().lower()
    return None if effort in ("", DEFAULT_EFFORT) else effort


def _listing_of(provider: str, model: str, config: Config) -> catalog.Listing:
    listing = catalog.look_up(model)
    if provider == "ollama":
        length = routes.variable("OLLAMA_CONTEXT_LENGTH")
        listing = catalog.Listing(window=(length.isdecimal() and int(length)) or OLLAMA_WINDOW)
    elif listing.vendor == "deepseek" and provider != "deepseek":  # any host sets its own price
        listing = catalog.Listing(window=listing.window, blind=listing.blind)
    if prices := config.prices.get(model):
        limits = listing.window, listing.output_cap, listing.blind
        listing = catalog.Listing(listing.vendor, listing.name, *limits, prices)
    return listing
