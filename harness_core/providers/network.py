"""Addresses, as they are sent."""

import re
from base64 import b64encode
from urllib.parse import quote, unquote, urlsplit

import msgspec

_USUAL_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_SAFE_IN_A_URL = "/?%:@!$&'()*+,;="


class Url(msgspec.Struct, frozen=True):
    """All but `user` and `password` are in ASCII, as they are sent."""

    scheme: str
    host: str
    port: int
    path: str
    query: str
    user: str
    password: str

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _USUAL_PORTS[self.scheme] else f"{host}:{self.port}"

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    @property
    def target(self) -> str:
        return f"{self.path}?{self.query}" if self.query else self.path

    @property
    def basic_token(self) -> str:
        """Empty if the address has no user and no password."""
        pair = f"{self.user}:{self.password}"
        return "" if pair == ":" else b64encode(pair.encode()).decode()


def parse_url(text: str, *more_schemes: str) -> Url | None:
    """None if it is malformed. Do not repeat it in the error: it may hold a password."""
    text = text.strip()
    try:
        parts = urlsplit(text)
        name, port = parts.hostname or "", parts.port
        host = name.encode("idna").decode()
        if name not in (host.encode().decode("idna"), host):  # "ß" would become another's "ss"
            return None
    except ValueError:
        return None
    if parts.scheme not in ("http", "https", *more_schemes) or port == 0:
        return None
    if not (text.isprintable() and re.fullmatch(r"[\w.:%-]+", host)):
        return None
    path, query = (quote(part, _SAFE_IN_A_URL) for part in (parts.path, parts.query))
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    return Url(parts.scheme, host, port or _USUAL_PORTS[parts.scheme], path, query, user, password)
