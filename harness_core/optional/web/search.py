"""Search providers: SearXNG, which can be self-hosted, and Brave."""

from typing import Protocol, TypeVar

import msgspec

from harness_core.api import ToolError, parse_json, validate
from harness_core.optional.web.http import client_for, read_body

BRAVE_KEY = "BRAVE_API_KEY"
BRAVE_URL = "https://api.search.brave.com/res/v1/web/search"

T = TypeVar("T")


class Hit(msgspec.Struct, frozen=True):
    url: str
    title: str = ""
    content: str | None = None  # SearXNG's name for the snippet
    description: str | None = None  # Brave's

    @property
    def snippet(self) -> str:
        return self.content or self.description or ""


class SearchProvider(Protocol):
    name: str

    async def search(self, query: str, seconds: float) -> list[Hit]:
        """Best first. Raises ToolError."""


class _Results(msgspec.Struct):
    results: list[Hit]


class _BraveAnswer(msgspec.Struct):
    web: _Results | None = None


class Searxng:
    name = "searxng"

    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/").removesuffix("/search") + "/search"

    async def search(self, query: str, seconds: float) -> list[Hit]:
        fix = "the operator must check `searxng_url`, and that its search.formats lists json"
        params = {"q": query, "format": "json"}
        return (await _get(self._url, params, {}, _Results, seconds, fix)).results


class Brave:
    name = "brave"

    def __init__(self, url: str, key: str) -> None:
        if not (key.isascii() and key.isprintable()):  # httpx would quote it in its error
            raise ValueError(f"{BRAVE_KEY} holds characters that no key has; set it again")
        self._url = url
        self._headers = {"accept": "application/json", "x-subscription-token": key}

    async def search(self, query: str, seconds: float) -> list[Hit]:
        fix = f"try later; if it lasts, the operator must check {BRAVE_KEY}"
        answer = await _get(self._url, {"q": query}, self._headers, _BraveAnswer, seconds, fix)
        return answer.web.results if answer.web else []


async def _get(
    url: str,
    params: dict[str, str],
    headers: dict[str, str],
    shape: type[T],
    seconds: float,
    fix: str,
) -> T:
    async with (
        client_for(seconds) as client,
        client.stream("GET", url, params=params, headers=headers) as response,
    ):
        if not response.is_success:
            problem = f"the search provider answered HTTP {response.status_code}"
            raise ToolError("WEB_FAILED", problem, fix)
        body = await read_body(response)
    try:
        return validate(parse_json(body.decode(errors="replace")), shape)
    except ValueError as error:
        problem = f"the search provider's answer is not a list of results ({error})"
        raise ToolError("WEB_FAILED", problem, fix) from None
