"""The scripted model's HTTP/1.1 server: asyncio in a thread, driven from ordinary code."""

import asyncio
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from http.client import responses as status_phrases
from ssl import SSLContext
from typing import Self, cast

from conformance.model.replies import Held, Raw, Reply, Speech, fail
from conformance.model.request import Request
from conformance.model.streams import FORMATS

_LAST_CHUNK = b"0\r\n\r\n"
_RELEASE_POLL_SECONDS = 0.002


def _unscripted(request: Request) -> Reply:
    message = "the scripted model has no reply left: queue one with will(), or set respond"
    return fail(400, {"error": {"type": "invalid_request_error", "message": message}})


class ScriptedModel:
    """Streams Chat Completions, Anthropic Messages and OpenAI Responses, chosen by path.

    Use it as a context manager; `url` is the base URL and ends in /v1. A request takes the next
    reply that `will` queued or, when there is none, what `respond(request)` returns. `respond`
    runs in the server's thread and must not block (see `held`); what it raises becomes a 400,
    and is raised again when the context closes. Any other path gets a 404 and is not recorded.
    With `ssl` the URL is https://localhost:PORT/v1.
    """

    def __init__(self, *, ssl: SSLContext | None = None) -> None:
        self.url = ""
        self.respond: Callable[[Request], Reply] = _unscripted
        self.requests: list[Request] = []
        self.connections_accepted = 0
        self._ssl = ssl
        self._queue: deque[Reply] = deque()
        self._arrival = threading.Condition()
        self._numbers = itertools.count(1)
        self._errors: list[Exception] = []
        self._transports: set[asyncio.Transport] = set()
        self._releases: dict[threading.Event, asyncio.Task[None]] = {}

    def __enter__(self) -> Self:
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = loop = self._runner.get_loop()
        self._server = loop.run_until_complete(
            loop.create_server(
                lambda: _Connection(self), "127.0.0.1", 0, backlog=1024, ssl=self._ssl
            )
        )
        origin = "https://localhost" if self._ssl else "http://127.0.0.1"
        self.url = f"{origin}:{self._server.sockets[0].getsockname()[1]}/v1"
        self._thread = threading.Thread(target=self._serve, name="scripted-model", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        if self._errors:
            raise self._errors[0]

    def will(self, *replies: Reply) -> None:
        """Queue replies, one for each coming request."""
        self._queue.extend(replies)

    @property
    def last_request(self) -> Request:
        return self.requests[-1]

    def wait_for_requests(self, count: int, timeout: float = 30) -> list[Request]:
        """Block until `count` requests have arrived in all, and return `requests`."""
        with self._arrival:
            if not self._arrival.wait_for(lambda: len(self.requests) >= count, timeout):
                raise TimeoutError(f"the model got {len(self.requests)} of {count} requests")
        return self.requests

    def _serve(self) -> None:
        with self._runner:
            self._loop.run_forever()
            self._server.close()
            for transport in list(self._transports):
                transport.abort()

    def _reply_to(self, request: Request) -> Reply:
        if request.endpoint is None:
            return fail(404)
        try:
            return self._queue.popleft() if self._queue else self.respond(request)
        except Exception as error:
            self._errors.append(error)
            return fail(400, {"error": {"message": f"the script raised {error!r}"}})
        finally:
            with self._arrival:
                self.requests.append(request)
                self._arrival.notify_all()

    async def _released(self, release: threading.Event) -> None:
        """Wait for a thread's event, with one poller however many replies it holds."""

        async def poll() -> None:
            while not release.is_set():
                await asyncio.sleep(_RELEASE_POLL_SECONDS)
            del self._releases[release]

        if release not in self._releases:
            self._releases[release] = asyncio.create_task(poll())
        await asyncio.shield(self._releases[release])


class _Connection(asyncio.Protocol):
    """One keep-alive connection. asyncio sets TCP_NODELAY on it."""

    def __init__(self, model: ScriptedModel) -> None:
        self._model = model
        self._reader = asyncio.StreamReader()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._model._transports.add(self._transport)
        self._model.connections_accepted += 1
        self._task = asyncio.create_task(self._converse())

    def data_received(self, data: bytes) -> None:
        self._reader.feed_data(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._model._transports.discard(self._transport)
        self._task.cancel()

    async def _converse(self) -> None:
        try:
            while not self._transport.is_closing():
                method, request = await self._read_request()
                if method == "HEAD":
                    self._transport.write(_head(404, {}))
                    continue
                try:
                    await self._send(self._model._reply_to(request), request)
                except asyncio.CancelledError:
                    request.abandoned.set()
                    raise
        finally:
            self._transport.close()

    async def _read_request(self) -> tuple[str, Request]:
        head = await self._reader.readuntil(b"\r\n\r\n")
        start, *lines = head.decode("latin-1").rstrip().split("\r\n")
        method, path, _ = start.split(" ")
        fields = (line.partition(":") for line in lines)
        headers = {name.lower(): value.strip() for name, _, value in fields}
        body = await self._reader.readexactly(int(headers.get("content-length", 0)))
        while "transfer-encoding" in headers:
            size = int(await self._reader.readline(), 16)
            body += (await self._reader.readexactly(size + 2))[:-2]
            if not size:
                break
        return method, Request(path, headers, body)

    async def _send(self, reply: Reply, request: Request) -> None:
        match reply:
            case Held(inner, release):
                await self._model._released(release)
                await self._send(inner, request)
            case Raw(chunks, status, headers):
                self._transport.write(_head(status, headers) + _chunked(chunks) + _LAST_CHUNK)
            case Speech():
                await self._speak(reply, request)

    async def _speak(self, speech: Speech, request: Request) -> None:
        assert request.endpoint
        number = next(self._model._numbers)
        calls = tuple(
            replace(call, id=f"call_{number}_{index}") if call.id is None else call
            for index, call in enumerate(speech.calls)
        )
        opening, deltas, closing = FORMATS[request.endpoint](replace(speech, calls=calls), number)
        unsent = _head(200, {}) + _chunked(opening)
        if speech.delay:
            for delta in deltas:
                self._transport.write(unsent + _chunked([delta]))
                unsent = b""
                await asyncio.sleep(speech.delay)
        else:
            unsent += _chunked(deltas)
        if speech.ending == "whole":
            unsent += _chunked(closing) + _LAST_CHUNK
        self._transport.write(unsent)
        if speech.ending == "stall":
            await asyncio.Future()
        elif speech.ending == "cut":
            self._transport.close()


def _head(status: int, headers: Mapping[str, str]) -> bytes:
    fields = {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
    fields |= {name.lower(): value for name, value in headers.items()}
    lines = [f"HTTP/1.1 {status} {status_phrases.get(status, 'Scripted')}"]
    lines += [f"{name}: {value}" for name, value in fields.items()]
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


def _chunked(chunks: Iterable[bytes]) -> bytes:
    return b"".join([b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in chunks if chunk])
