"""Where requests go, with which credentials, and how to speak of it without giving them away."""

from __future__ import annotations

import os
import re
from importlib import import_module
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl

import msgspec

from harness_core.api import HarnessError
from harness_core.providers import routes
from harness_core.providers.config import Config
from harness_core.providers.formats import Format
from harness_core.providers.network import Url, parse_url
from harness_core.providers.transport import DirectTransport, Response

if TYPE_CHECKING:
    from harness_core.providers.key_command import KeyCommand
    from harness_core.providers.proxied import ProxiedTransport

MAX_QUOTED_CHARACTERS = 600

_ROUTE = re.compile(r"(/chat/completions|/responses|/messages)?/*$")


class Endpoint:
    """Shared by all sessions, as are its connections."""

    def __init__(
        self, provider: str, model: str, config: Config, command: KeyCommand | None = None
    ) -> None:
        route = routes.route_to(provider, model)
        self.config, self.command = config, command
        self.format: type[Format] = import_module(f"{__package__}.{route.wire}").FORMAT
        given = config.base_url
        address, named_by = (given, "--base-url") if given else routes.address_of(provider, route)
        if (base := parse_url(address)) is None:
            problem = f"{named_by or 'the address'} is malformed; set it like https://host/v1"
            raise HarnessError("config", problem)
        path = _ROUTE.sub("", base.path, count=1)
        path = path + route.path if route.path else self.format.route(path)
        url = msgspec.structs.replace(base, path=path)

        self._headers = {
            "user-agent": "acp-harness",
            "content-type": "application/json",
            "accept": "text/event-stream",
            "accept-encoding": "identity",
        }
        if named_by:  # if that is LiteLLM, this makes it tell what a reply cost
            self._headers["x-litellm-include-cost-in-streaming-usage"] = "true"
        if url.basic_token:
            self._headers["authorization"] = f"Basic {url.basic_token}"
        self._custom = routes.vendor_headers(provider, route)
        self._custom |= routes.parse_headers(config.headers, "--header")
        self._find_key(provider, route, via_gateway=named_by is not None)

        self._secrets = {*_credentials(url), *(v for _, v in parse_qsl(url.query) if len(v) > 15)}
        for value in self._custom.values():  # also without a scheme such as "Bearer"
            self._secrets |= {value, value.rpartition(" ")[2]}
        self.label = f"{provider} at {url.origin}{path}"
        if proxy := _proxy_for(url):
            self.label += f" (through the proxy {proxy.origin})"
            self._secrets.update(_credentials(proxy))
        self._transport = _transport_to(url, proxy, config)

    def _find_key(self, provider: str, route: routes.Route, *, via_gateway: bool) -> None:
        keys = route.keys
        if via_gateway and route.wire == "anthropic":  # it may hold the cloud's credentials itself
            keys = keys | {"ANTHROPIC_AUTH_TOKEN": routes.BEARER}
        self.key_source = next(filter(routes.variable, keys), " or ".join(keys))
        self._key = routes.variable(self.key_source)
        self._key_headers = keys[self.key_source] if self._key else ()
        if "authorization" in self._headers and "x-api-key" in self._key_headers:
            self._key_headers = ("x-api-key",)  # which leaves room for the address's password
        if self.command:
            self.key_source, self._key_headers = "--key-command", routes.BEARER
        elif not (self._key.isascii() and self._key.isprintable()):
            problem = f"{self.key_source} holds a line break or another character that no key has"
            raise HarnessError("auth", f"{problem}; set it to the key alone")
        elif route.needs_key and not (self._key or self._custom):
            fix = f"set {self.key_source}, or pass --key-command"
            raise HarnessError("auth", f"{provider} needs a key; {fix}")

    @property
    def credentials(self) -> str:
        """Their kinds, in words that show none of them."""
        kinds = [f"the header {name}" for name in self._custom]
        if self._key_headers:
            kind = "a bearer token" if self._key_headers == routes.BEARER else "a key"
            kinds.insert(0, f"{kind} from {self.key_source}")
        if "authorization" in self._headers:
            kinds.append("the address's password")
        return ", ".join(kinds) or "no credential"

    async def key(self) -> str:
        key = await self.command.token() if self.command else self._key
        self._secrets.add(key)
        return key

    async def post(self, body: bytes, headers: dict[str, str], key: str) -> Response:
        sent = self._headers | headers
        for name in self._key_headers:
            sent[name] = f"Bearer {key}" if name == "authorization" else key
        sent |= self._custom
        if "anthropic-beta" in headers and "anthropic-beta" in self._custom:
            sent["anthropic-beta"] += f",{headers['anthropic-beta']}"
        return await self._transport.post(sent, body)

    def quote(self, text: str) -> str:
        """The other side's words as one short line, without any credential that they echo."""
        echoed = [secret for secret in self._secrets if secret and secret in text]
        for secret in sorted(echoed, key=len, reverse=True):
            # A placeholder key such as "x" must not take letters out of every word.
            edge = r"\b" if len(secret) < 8 and secret.isalnum() else ""
            text = re.sub(edge + re.escape(secret) + edge, "[redacted]", text)
        line = " ".join(text[: 10 * MAX_QUOTED_CHARACTERS].split())
        return "".join(filter(str.isprintable, line))[:MAX_QUOTED_CHARACTERS].rstrip(".")

    async def aclose(self) -> None:
        await self._transport.aclose()


def _proxy_for(url: Url) -> Url | None:
    if not any(name.lower().endswith("_proxy") for name in os.environ):
        return None
    from harness_core.providers.proxy_variables import proxy_for

    return proxy_for(url)


def _transport_to(
    url: Url, proxy: Url | None, config: Config
) -> DirectTransport | ProxiedTransport:
    if proxy is None:
        return DirectTransport(url, config)
    from harness_core.providers.proxied import ProxiedTransport

    return ProxiedTransport(url, proxy, config)


def _credentials(url: Url) -> list[str]:
    return [url.password or url.user, url.basic_token]
