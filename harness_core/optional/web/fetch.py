"""Fetching a public page: each hop is resolved, checked, and sent to the checked address."""

import asyncio
import ipaddress
import re
import socket
from collections.abc import Awaitable, Callable
from contextlib import aclosing

import httpx

from harness_core.api import ToolError, clip
from harness_core.optional.web.http import client_for, read_body

MAX_URL_LENGTH = 2_048
MAX_REDIRECTS = 5
MAX_CHARACTERS = 100_000

_TEXT_TYPE = re.compile(r"text/|application/(.*\+)?(json|xml|javascript|yaml|x-yaml|toml)\b|$")
_GLOBAL_IPV6 = ipaddress.ip_network("2000::/3")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_PROTOCOL_ASSIGNMENTS = ipaddress.ip_network("192.0.0.0/24")  # older Pythons call it global

Resolver = Callable[[str], Awaitable[list[str]]]


async def _resolve(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [str(entry[4][0]) for entry in found]


class Fetcher:
    def __init__(
        self, resolve: Resolver = _resolve, transport: httpx.AsyncBaseTransport | None = None
    ) -> None:
        self._resolve = resolve
        self._transport = transport

    async def fetch(self, text: str, seconds: float) -> str:
        url = parse_url(text)
        # No proxy: it would resolve the name again, after our check.
        async with client_for(seconds, transport=self._transport, proxies=False) as client:
            for _ in range(MAX_REDIRECTS + 1):
                async with aclosing(await self._send(client, url)) as response:
                    if not response.has_redirect_location:
                        return f"HTTP {response.status_code} {url}\n\n{await _text_of(response)}"
                    target = parse_url(str(url.join(response.headers["location"])))
                if _origin(target) not in (_origin(url), ("https", url.host, url.port)):
                    return f"{url} redirects to another site: {target}\nFetch that if you want it."
                url = target
        problem = f"there were more than {MAX_REDIRECTS} redirects"
        raise ToolError("WEB_FAILED", problem, "try another source")

    async def _send(self, client: httpx.AsyncClient, url: httpx.URL) -> httpx.Response:
        host = url.raw_host.decode()
        addresses = await self._resolve(host)
        if not all(map(_is_public, addresses)):
            problem = f"{host} is a private or local address"
            raise ToolError("WEB_PRIVATE_ADDRESS", problem, "only public sites can be fetched")
        failure = httpx.ConnectError(f"{host} has no address")
        for address in addresses:
            request = client.build_request(
                "GET",
                url.copy_with(host=address),
                headers={"host": url.netloc.decode()},
                extensions={"sni_hostname": host},
            )
            try:
                return await client.send(request, stream=True)
            except httpx.ConnectError as error:
                failure = error
        raise failure


def parse_url(text: str) -> httpx.URL:
    fix = f"give an http or https URL of {MAX_URL_LENGTH} characters at most, without credentials"
    try:
        url = httpx.URL(text.strip())
        usable = url.scheme in ("http", "https") and url.host and not url.userinfo
    except (httpx.InvalidURL, UnicodeError):
        usable = False
    if not usable or len(text) > MAX_URL_LENGTH:
        raise ToolError("WEB_BAD_URL", f"cannot fetch {clip(text, 200)!r}", fix)
    return url


def _origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def _is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        if inner := address.ipv4_mapped or address.sixtofour or translated:
            return _is_public(str(inner))
        return address in _GLOBAL_IPV6 and address.is_global
    return address.is_global and not address.is_multicast and address not in _PROTOCOL_ASSIGNMENTS


async def _text_of(response: httpx.Response) -> str:
    kind = response.headers.get("content-type", "").lower()
    body = await read_body(response) if _TEXT_TYPE.match(kind) else b"\0"
    text = body.decode(response.encoding or "utf-8", "replace").removeprefix("\ufeff")
    if "\0" in text:
        problem = f"the answer is not text ({clip(kind, 100) or 'no content type'})"
        raise ToolError("WEB_NOT_TEXT", problem, "try a page that describes it")
    return clip(
        await asyncio.to_thread(_markdown, text) if "html" in kind else text, MAX_CHARACTERS
    )


def _markdown(html: str) -> str:
    from markdownify import markdownify

    try:
        return markdownify(html, heading_style="atx", strip=["img"]).strip()
    except RecursionError:
        raise ToolError("WEB_FAILED", "the page is nested too deeply", "try another") from None
