"""One connection to the proxy: a tunnel or a single plain request, if its host is allowed."""

import asyncio
import base64
import contextlib
import ipaddress
import re
import socket
import sys
from fnmatch import fnmatchcase
from http import HTTPStatus
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import h11

from sandbox.policy import Policy
from sandbox.relay import Stream, join
from sandbox.threads import in_thread

_CHUNK = 1 << 16
_OPENING_SECONDS = 30
_MAX_REFUSED_NAMES = 20
_HOST = r"[a-z0-9_.-]{1,253}|[0-9a-f:.]{2,45}"
_NOT_FORWARDED = (b"host", b"connection", b"proxy-connection", b"proxy-authorization")


class _Forbidden(Exception):
    """The policy does not allow this host."""


async def serve(client: Stream, users: set[int], policy: Policy, refused: set[str]) -> None:
    parser = h11.Connection(h11.SERVER)
    with contextlib.closing(client[1]):
        try:
            async with asyncio.timeout(_OPENING_SECONDS):
                request = await _next_event(parser, client)
                if not isinstance(request, h11.Request):
                    return
                ends = (client[1].get_extra_info(name) for name in ("peername", "sockname"))
                if await in_thread(_user_of, *ends) not in users:
                    return _answer(client, 403, "this proxy is another user's")
                target = _target(request)
                server, proxy = await _connect(target, policy)
        except _Forbidden as error:
            if len(refused) < _MAX_REFUSED_NAMES:
                refused.add(str(error))
            return _answer(client, 403, f"the sandbox does not allow the host {error}")
        except (h11.ProtocolError, ValueError):
            return _answer(client, 400, "this is no request for a proxy")
        except OSError as error:
            return _answer(client, 502, f"no connection: {str(error) or 'timed out'}")
        with contextlib.closing(server[1]), contextlib.suppress(OSError, h11.ProtocolError):
            if request.method == b"CONNECT":
                await _tunnel(parser, client, server, target, proxy)
            else:
                await _forward(parser, client, server, _rewrite(request, target, proxy))


async def _next_event(parser: h11.Connection, client: Stream) -> object:
    while (event := parser.next_event()) is h11.NEED_DATA:
        parser.receive_data(await client[0].read(_CHUNK))
    return event


def _answer(client: Stream, status: int, text: str) -> None:
    head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nConnection: close\r\n"
    body = f"{text}\n".encode()
    client[1].write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)


def _user_of(theirs: tuple[str, int], ours: tuple[str, int]) -> int | None:
    """Who made a connection on the loopback. A password would do, but Java could not give it."""
    # The kernel's columns: both ends, four more, the user, a timer, and an inode unless closed.
    ends = rf"{_as_in_table(*theirs)} \w*{_as_in_table(*ours)}"
    row = re.compile(rf"{ends}(?: +\S+){{4}} +(\d+) +\d+ +[1-9]")
    for table in ("tcp", "tcp6") * 3:  # a table that changes while it is read may skip a row
        with contextlib.suppress(OSError), open(f"/proc/net/{table}") as rows:
            if found := next(filter(None, map(row.search, rows)), None):
                return int(found[1])
    return None


def _as_in_table(address: str, port: int) -> str:
    return f"{int.from_bytes(socket.inet_aton(address), sys.byteorder):08X}:{port:04X}"


def _target(request: h11.Request) -> SplitResult:
    text = request.target.decode("ascii")
    if text.startswith("/"):  # pip's stand-in for its index
        text = f"http:/{text}"
    target = urlsplit(f"https://{text}" if request.method == b"CONNECT" else text)
    if "@" in target.netloc or not re.fullmatch(_HOST, target.hostname or ""):
        raise ValueError("no host")
    if request.method != b"CONNECT" and target.scheme != "http":
        raise ValueError("this needs a tunnel")
    return target


def _port(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


async def _connect(target: SplitResult, policy: Policy) -> tuple[Stream, SplitResult | None]:
    """A connection to the target; or to the user's own proxy, which is then returned too."""
    host, port = target.hostname or "", _port(target)
    listed = any(fnmatchcase(host.removesuffix("."), glob.lower()) for glob in policy.hosts)
    if not listed and not _is_local(host):
        raise _Forbidden(host)
    if not _is_local(host) and (proxy := _users_proxy(target)):
        secure = proxy.scheme == "https"
        return await _open(await _resolve(proxy), _port(proxy), proxy.hostname, secure), proxy
    # Judged and used as addresses, so that a second look-up cannot give another answer.
    addresses = await _resolve(target)
    is_open = port in policy.ports and all(ipaddress.ip_address(a).is_loopback for a in addresses)
    if not is_open and (_is_local(host) or any(map(_is_local, addresses))):
        raise _Forbidden(host)
    return await _open(addresses, port), None


def _is_local(host: str) -> bool:
    """The host's own services and a cloud's metadata stay closed, whatever name leads there."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return _names_localhost(host)
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_link_local or address.is_unspecified


def _names_localhost(host: str) -> bool:
    return host.removesuffix(".").rpartition(".")[2] == "localhost"


def _users_proxy(target: SplitResult) -> SplitResult | None:
    proxies = getproxies()
    url = proxies.get(target.scheme) or proxies.get("all")
    if not url or proxy_bypass(target.netloc):
        return None
    proxy = urlsplit(url if "://" in url else f"http://{url}")
    if proxy.scheme not in ("http", "https"):
        raise OSError(f"the user's proxy speaks {proxy.scheme}, and --allow-host needs HTTP")
    return proxy


async def _resolve(url: SplitResult) -> list[str]:
    if _names_localhost(url.hostname or ""):  # a look-up would carry NAME.localhost to the network
        return ["127.0.0.1", "::1"]
    found = await in_thread(socket.getaddrinfo, url.hostname, None, 0, socket.SOCK_STREAM)
    return [str(address[0]) for *_, address in found]


async def _open(
    addresses: list[str], port: int, name: str | None = None, secure: bool = False
) -> Stream:
    async def to(address: str) -> Stream:
        tls_name = name if secure else None
        return await asyncio.open_connection(address, port, ssl=secure, server_hostname=tls_name)

    for address in addresses[:-1]:
        with contextlib.suppress(OSError):
            return await asyncio.wait_for(to(address), _OPENING_SECONDS / 2 / len(addresses))
    return await to(addresses[-1])


def _proxy_login(proxy: SplitResult | None) -> list[tuple[bytes, bytes]]:
    if not (proxy and proxy.username):
        return []
    login = unquote(f"{proxy.username}:{proxy.password or ''}")
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(login.encode()))]


async def _tunnel(
    parser: h11.Connection,
    client: Stream,
    server: Stream,
    target: SplitResult,
    proxy: SplitResult | None,
) -> None:
    if proxy:
        headers = [(b"Host", target.netloc.encode()), *_proxy_login(proxy)]
        asking = h11.Connection(h11.CLIENT)
        request = h11.Request(method="CONNECT", target=target.netloc, headers=headers)
        server[1].write(asking.send(request) + asking.send(h11.EndOfMessage()))
        reply = await _next_event(asking, server)
        # Going on after a refusal would let the command ask that proxy for any other host.
        if not (isinstance(reply, h11.Response) and reply.status_code == 200):
            status = getattr(reply, "status_code", "nothing")
            return _answer(client, 502, f"the user's proxy answered {status}")
        early = asking.trailing_data[0]
    client[1].write(b"HTTP/1.1 200 OK\r\n\r\n" + (early if proxy else b""))
    server[1].write(parser.trailing_data[0])
    await join(client, server)


def _rewrite(request: h11.Request, target: SplitResult, proxy: SplitResult | None) -> h11.Request:
    kept = [pair for pair in request.headers.raw_items() if pair[0].lower() not in _NOT_FORWARDED]
    ours = [(b"Host", target.netloc.encode()), (b"Connection", b"close"), *_proxy_login(proxy)]
    url = target if proxy else target._replace(scheme="", netloc="")
    return h11.Request(method=request.method, target=url.geturl() or "/", headers=ours + kept)


async def _forward(
    parser: h11.Connection, client: Stream, server: Stream, request: h11.Request
) -> None:
    """Sends this request and no more: the next on the connection could name another host."""

    async def send() -> None:
        writer = h11.Connection(h11.CLIENT)
        event: object = request
        with contextlib.suppress(OSError, h11.ProtocolError):
            while isinstance(event, h11.Request | h11.Data | h11.EndOfMessage):
                server[1].write(writer.send(event))
                await server[1].drain()
                if isinstance(event, h11.EndOfMessage):
                    return
                event = await _next_event(parser, client)
        server[1].transport.abort()

    sending = asyncio.create_task(send())
    try:
        while chunk := await server[0].read(_CHUNK):
            client[1].write(chunk)
            await client[1].drain()
    finally:
        sending.cancel()
