"""Requests through a proxy, made by httpx. It is slow to import, so only they do."""

import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

import httpx

from harness_core.api import HarnessError, tls
from harness_core.providers.config import Config
from harness_core.providers.network import Url
from harness_core.providers.transport import NoConnection, ProxyRefusal, Silence

# httpcore rescans its idle connections for every request, so few are kept.
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=20)


class ProxiedTransport:
    def __init__(self, url: Url, proxy: Url, config: Config) -> None:
        try:
            self._url, address = httpx.URL(url.origin + url.target), httpx.URL(proxy.origin)
        except httpx.InvalidURL:
            raise HarnessError("config", f"{url.origin} or {proxy.origin} is malformed") from None
        self._timeout = httpx.Timeout(config.idle_seconds, connect=config.connect_seconds).as_dict()
        route = httpx.Proxy(
            address,
            auth=(proxy.user, proxy.password) if proxy.basic_token else None,
            ssl_context=tls.context() if proxy.scheme == "https" else None,
        )
        trust = tls.context() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            self._pool = httpx.AsyncHTTPTransport(verify=trust, proxy=route, limits=_LIMITS)
        except ImportError:
            problem = "a SOCKS proxy needs one more package; run pip install 'httpx[socks]'"
            raise HarnessError("config", problem) from None

    async def post(self, headers: dict[str, str], body: bytes) -> "_Response":
        request = httpx.Request(
            "POST", self._url, headers=headers, content=body, extensions={"timeout": self._timeout}
        )
        with _our_errors():
            return _Response(await self._pool.handle_async_request(request))

    async def aclose(self) -> None:
        await self._pool.aclose()


class _Response:
    def __init__(self, response: httpx.Response) -> None:
        self.status, self.headers = response.status_code, dict(response.headers)
        self._chunks = response.aiter_raw()
        self._response = response

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        with _our_errors():
            return await anext(self._chunks)

    async def aclose(self) -> None:
        await self._response.aclose()


@contextmanager
def _our_errors() -> Iterator[None]:
    try:
        yield
    except httpx.ConnectTimeout as error:
        raise NoConnection from error
    except httpx.TimeoutException as error:
        raise Silence from error
    except httpx.ProxyError as error:
        raise ProxyRefusal(str(error)) from error
    except Exception as error:  # httpx lets those of its SOCKS library through as they are
        raise ConnectionError(str(error) or type(error).__name__) from error
