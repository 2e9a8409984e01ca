"""What is known of each model: its limits and its prices. `make catalog` writes the table."""

import os
import re
import time
from functools import cache
from typing import Annotated

import msgspec

from harness_core.api import Strict, Usage

TABLE = os.path.join(os.path.dirname(__file__), "models.json")
UNKNOWN_WINDOW = 128_000

Dollars = Annotated[float, msgspec.Meta(ge=0, le=1e9)]

_BEDROCK_PREFIX = re.compile(r"^([a-z-]+\.)?(anthropic|openai)\.")
_RELEASE = re.compile(r"([-@](\d{8}|\d{4}-\d\d-\d\d|latest|default))?(-v\d+(:\d+)?)?$")


class Prices(Strict, frozen=True):
    """US dollars for a million tokens. Cached tokens cost as input unless they have a price."""

    input: Dollars
    output: Dollars
    cached_read: Dollars | None = None
    cached_write: Dollars | None = None
    cached_write_1h: Dollars | None = None


class Listing(msgspec.Struct, frozen=True):
    vendor: str = ""
    name: str = ""
    window: int = UNKNOWN_WINDOW
    output_cap: int | None = None
    blind: bool = False
    prices: Prices | None = None
    tier_tokens: int | None = None  # a request with more input costs `tier_prices` throughout
    tier_prices: Prices | None = None
    peak_hours: tuple[int, ...] = ()  # in UTC, Monday to Friday
    peak_factor: float = 1
    regional_factor: float = 1  # on a cloud, when requests are kept to one region
    aliases: tuple[str, ...] = ()

    def cost(self, usage: Usage, *, regional: bool, long_cache: bool) -> float | None:
        if self.prices is None or usage.input_tokens is None or usage.output_tokens is None:
            return None
        prices = self.prices
        if self.tier_prices and self.tier_tokens and usage.input_tokens > self.tier_tokens:
            prices = self.tier_prices
        read, written = usage.cached_read_tokens or 0, usage.cached_write_tokens or 0
        write_price = (long_cache and prices.cached_write_1h) or prices.cached_write
        bill = [
            (max(usage.input_tokens - read - written, 0), prices.input),
            (read, prices.cached_read),
            (written, write_price),
            (usage.output_tokens, prices.output),
        ]
        dollars = sum(count * (prices.input if price is None else price) for count, price in bill)
        now = time.gmtime()
        if now.tm_wday < 5 and now.tm_hour in self.peak_hours:
            dollars *= self.peak_factor
        return round(dollars * (self.regional_factor if regional else 1) / 1e6, 10)


class _Table(msgspec.Struct):
    models: dict[str, Listing]


@cache
def listings() -> dict[str, Listing]:
    with open(TABLE, "rb") as file:
        return msgspec.json.decode(file.read(), type=_Table).models


def plain_name(model: str) -> str:
    """One spelling for `anthropic/claude-opus-5.6`, `us.anthropic.claude-opus-5-6` and the like."""
    return _BEDROCK_PREFIX.sub("", model.rpartition("/")[2].lower()).replace(".", "-")


def without_release(name: str) -> str:
    return _RELEASE.sub("", name)


def look_up(model: str) -> Listing:
    """A model that is not listed gets the window of its nearest namesake, and no price."""
    name = plain_name(model)[:200]
    undated = without_release(name)
    aliased = (each for each in listings().values() if undated in each.aliases)
    if listing := listings().get(name) or listings().get(undated) or next(aliased, None):
        return listing
    while "-" in (name := name.rpartition("-")[0]):
        if kin := [each for key, each in listings().items() if f"{key}-".startswith(f"{name}-")]:
            return Listing(window=min(each.window for each in kin))
    return Listing()


def version(model: str, family: str) -> tuple[int, int]:
    """Such as (4, 5) for `claude-haiku-4-5` and the family `claude`; (0, 0) for another's model."""
    found = re.search(rf"{family}-(?:[a-z]+-)?(\d+)(?:-(\d\d?)\b)?", plain_name(model))
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def binds_reasoning(model: str) -> bool:
    """Whether its reasoning is signed together with all that came before it."""
    first_versions = {"claude": (5, 5), "fable": (5, 1), "gpt": (6, 2)}
    return any(version(model, family) >= first for family, first in first_versions.items())
