"""Carries connections from a port in a session's own network to the same port of the host."""

import asyncio
import contextlib
import socket

from sandbox.keeper import SOCKET, Keeper

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]
_CHUNK = 1 << 16
_MAX_CONNECTIONS = 512  # to one port: each takes two of the descriptors that all sessions share
# asyncio keeps no hold on a task whose client has finished sending, and would collect it.
_carrying: set[asyncio.Task[None]] = set()


async def join(one: Stream, other: Stream) -> None:
    """Copies both ways until both ends have finished, or one fails. Closes both."""

    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while chunk := await reader.read(_CHUNK):
                writer.write(chunk)
                await writer.drain()
            writer.write_eof()
        except OSError:
            one[1].transport.abort()
            other[1].transport.abort()

    with contextlib.closing(one[1]), contextlib.closing(other[1]):
        await asyncio.gather(copy(one[0], other[1]), copy(other[0], one[1]))


async def open_port(keeper: Keeper, port: int, relays: list[asyncio.Server]) -> None:
    """A socket belongs to the network in which it was made, so the keeper makes the listener."""
    to_this_port: set[asyncio.Task[None]] = set()

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        for address in ("127.0.0.1", "::1"):
            with contextlib.suppress(OSError):
                return await join((reader, writer), await asyncio.open_connection(address, port))
        writer.transport.abort()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(to_this_port) >= _MAX_CONNECTIONS:
            return writer.transport.abort()
        task = asyncio.create_task(carry(reader, writer))
        for tasks in (_carrying, to_this_port):
            tasks.add(task)
            task.add_done_callback(tasks.discard)

    try:
        listener = socket.socket(fileno=(await keeper.ask(SOCKET, first=socket.AF_INET6)).fds[0])
        listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
    except OSError:  # a kernel without IPv6
        listener = socket.socket(fileno=(await keeper.ask(SOCKET, first=socket.AF_INET)).fds[0])
    listener.bind(("", port))  # that network has only a loopback
    relays.append(await asyncio.start_server(accept, sock=listener, start_serving=False))
    await relays[-1].start_serving()  # a cancel in here must not lose the server
