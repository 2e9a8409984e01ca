"""One attempt: send the request, read the stream, and give a reply or a typed error."""

import asyncio
from contextlib import aclosing, suppress
from typing import Any

from harness_core.api import Draft, Reply, Request
from harness_core.providers.endpoint import Endpoint
from harness_core.providers.formats import Format
from harness_core.providers.reader import BadStream, Reader, Rejection
from harness_core.providers.sse import EventParser
from harness_core.providers.transport import Response

MAX_ERROR_BYTES = 64 << 10
# After the last event: long enough for the body's end, which lets the connection be used again.
LINGER_SECONDS = 0.05


class HttpModel:
    """Where a failure can be met by changing the next attempt, it does so and says so."""

    def __init__(self, endpoint: Endpoint, wire: Format) -> None:
        self.endpoint, self.wire = endpoint, wire
        self._proven = wire.adapted  # as it was when a request last succeeded
        self._key_renewed = False

    async def complete(self, request: Request, draft: Draft) -> Reply:
        endpoint, wire, reader = self.endpoint, self.wire, self.wire.READER(draft)
        key, renewed = await endpoint.key(), self._key_renewed
        self._key_renewed = False
        try:
            await self._exchange(request, reader, key)
            reply = reader.reply(wire.provider, wire.model, request.max_output_tokens)
        except (Rejection, BadStream, RecursionError, OSError) as cause:
            from harness_core.providers.failures import explained  # most runs never need it

            error = explained(endpoint, request, cause)
        else:
            self._proven = wire.adapted
            return reply
        if error.is_refusal:
            return Reply("refusal")
        if error.kind == "auth" and endpoint.command and not renewed:
            endpoint.command.reject(key)
            error.adapted = self._key_renewed = True
        elif error.kind == "provider" and error.complaint and not error.overloaded:
            from harness_core.providers.adapting import adapt

            error.adapted = adapt(wire, error.complaint, request, final=not error.retryable)
            if not (error.adapted or error.retryable):  # so the changes were for nothing
                wire.adapted = self._proven
        raise error

    async def _exchange(self, request: Request, reader: Reader[Any], key: str) -> None:
        endpoint, wire = self.endpoint, self.wire
        try:
            async with asyncio.timeout(endpoint.config.reply_seconds) as deadline:
                response = await endpoint.post(wire.body(request), wire.headers(request), key)
                async with aclosing(response):
                    if (status := response.status) != 200:
                        raise Rejection(await _error_text(response), status, response.headers)
                    await _read_events(response, reader, deadline)
        except OSError:
            if not (reader.ending or reader.closed):  # else all is said, however it then ended
                raise


async def _error_text(response: Response) -> str:
    body = bytearray()
    with suppress(OSError):  # the status is worth more than the rest of the body
        async for data in response:
            body += data
            if len(body) >= MAX_ERROR_BYTES:
                break
    return body[:MAX_ERROR_BYTES].decode(errors="replace")


async def _read_events(body: Response, reader: Reader[Any], deadline: asyncio.Timeout) -> None:
    parser, start = EventParser(), b""
    async for data in body:
        if reader.closed:
            return
        start += data[: MAX_ERROR_BYTES - len(start)]
        reader.read(parser.feed(data))
        if reader.closed:
            deadline.reschedule(asyncio.get_running_loop().time() + LINGER_SECONDS)
    if reader.ending is None:
        _refuse_a_document(start.decode(errors="replace").lstrip())
    try:
        reader.read(parser.finish())
    except BadStream:
        if reader.ending is None:  # else the stream was cut after all was said
            raise


def _refuse_a_document(text: str) -> None:
    """A page or a JSON body under HTTP 200 is an error object, or comes from a wrong address."""
    if text.startswith(("{", "[")) and '"error"' in text:
        raise Rejection(text)
    if text.startswith(("{", "[", "<")):
        raise BadStream(f"it sent a document, not an event stream: {text}", retryable=False)
