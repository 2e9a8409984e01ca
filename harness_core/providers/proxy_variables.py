"""The proxy that the environment names for an address."""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network

from harness_core.api import HarnessError
from harness_core.providers.network import Url, parse_url


def proxy_for(url: Url) -> Url | None:
    scheme = url.scheme if _proxy_variable(url.scheme) else "all"
    address = _proxy_variable(scheme)
    exempt = _proxy_variable("no").lower().replace(",", " ").split()
    if not address or any(_matches(entry, url) for entry in exempt):
        return None
    proxy = parse_url(address if "://" in address else f"http://{address}", "socks5", "socks5h")
    if proxy is None:
        problem = f"{scheme.upper()}_PROXY is malformed; set it like http://proxy:3128"
        raise HarnessError("config", problem)
    # A proxy on another machine cannot reach this one's loopback, and should not see the prompt.
    return None if _is_loopback(url) and not _is_loopback(proxy) else proxy


def _proxy_variable(prefix: str) -> str:
    """The name in lower case wins, even when it is set to nothing."""
    name = f"{prefix}_proxy"
    return os.environ.get(name, os.environ.get(name.upper(), "")).strip()


def _matches(entry: str, url: Url) -> bool:
    """An entry of NO_PROXY is `*`, an address, a network, or a domain with or without a port."""
    with suppress(ValueError):
        return ip_address(url.host) in ip_network(entry.strip("[]"), strict=False)
    domain = entry.removesuffix(f":{url.port}").lstrip("*.").strip("[]")
    return entry == "*" or f".{url.host}".endswith(f".{domain}")


def _is_loopback(url: Url) -> bool:
    return any(_matches(entry, url) for entry in ("localhost", "127.0.0.0/8", "0.0.0.0", "::1"))
