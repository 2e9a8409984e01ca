"""Where requests go, with which credentials, and how to speak of it without giving them away."""

import re
from base64 import b64encode

import httpx
import msgspec

from harness_core.providers.formats import Format
from harness_core.providers.network import proxy_for, transport_to

MAX_QUOTED_CHARACTERS = 600

_ROUTE = re.compile(r"(/chat/completions|/responses|/messages)?/*$")


class Deadlines(msgspec.Struct, frozen=True):
    connect: float
    idle: float
    reply: float


class Endpoint:
    """Shared by all sessions, as are its connections."""

    def __init__(
        self,
        provider: str,
        base_url: httpx.URL | str,
        key: str,
        wire: type[Format],
        deadlines: Deadlines,
    ) -> None:
        base = httpx.URL(base_url)
        path, mark, query = base.raw_path.decode().partition("?")
        route = wire.route(_ROUTE.sub("", path, count=1))
        self.provider = provider
        self.deadlines = deadlines
        self._url = base.copy_with(userinfo=b"", raw_path=f"{route}{mark}{query}".encode())
        self._headers = {
            "user-agent": "acp-harness",
            "content-type": "application/json",
            "accept": "text/event-stream",
            "accept-encoding": "identity",
        }
        secrets = [key, *_credentials(base), *(v for v in base.params.values() if len(v) > 15)]
        if base.userinfo:
            self._headers["authorization"] = f"Basic {_basic(base)}"
        if key:
            self._headers |= wire.authorization(key)

        self.proxy = proxy_for(self._url)
        self.label = f"{provider} at {_origin(base)}{route}"
        if self.proxy:
            self.label += f" (through the proxy {_origin(self.proxy)})"
            secrets += _credentials(self.proxy)
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)
        self._transport = transport_to(self._url, self.proxy)

    async def post(self, body: bytes, headers: dict[str, str]) -> httpx.Response:
        idle = self.deadlines.idle
        timeout = {"connect": self.deadlines.connect, "read": idle, "write": idle}
        request = httpx.Request(
            "POST",
            self._url,
            headers=self._headers | headers,
            content=body,
            extensions={"timeout": timeout},
        )
        return await self._transport.handle_async_request(request)

    def quote(self, text: str) -> str:
        """The other side's words as one short line, without any credential that they echo."""
        for secret in self._secrets:
            # A placeholder key such as "x" must not take letters out of every word.
            edge = r"\b" if len(secret) < 8 and secret.isalnum() else ""
            text = re.sub(edge + re.escape(secret) + edge, "[redacted]", text)
        line = " ".join(text[: 10 * MAX_QUOTED_CHARACTERS].split())
        return "".join(filter(str.isprintable, line))[:MAX_QUOTED_CHARACTERS].rstrip(".")

    async def aclose(self) -> None:
        await self._transport.aclose()


def _origin(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def _basic(url: httpx.URL) -> str:
    return b64encode(f"{url.username}:{url.password}".encode()).decode()


def _credentials(url: httpx.URL) -> list[str]:
    return [url.password or url.username, _basic(url)] if url.userinfo else []
