"""One attempt: send the request, read the stream, and give a reply or a typed error."""

import asyncio
from collections.abc import AsyncIterable
from contextlib import aclosing, suppress
from typing import Any, cast

import httpx

from harness_core.api import Draft, Reply, Request
from harness_core.providers import failures
from harness_core.providers.endpoint import Endpoint
from harness_core.providers.formats import BadStream, Format, Reader, StreamedError
from harness_core.providers.sse import EventParser

MAX_ERROR_BYTES = 64 << 10
# After the last event: long enough for the body's end, which lets the connection be used again.
LINGER_SECONDS = 0.05


class HttpModel:
    def __init__(
        self,
        endpoint: Endpoint,
        wire: Format,
        context_window: int,
        reasoning_effort: str | None,
        max_output_tokens: int | None,
    ) -> None:
        self.provider = wire.provider
        self.name = wire.model
        self.context_window = context_window
        self.reasoning_effort = reasoning_effort
        self.max_output_tokens = max_output_tokens
        self._endpoint = endpoint
        self._wire = wire

    async def complete(self, request: Request, draft: Draft) -> Reply:
        endpoint, reader = self._endpoint, self._wire.READER(draft)
        try:
            await self._exchange(request, reader)
            return reader.reply(self.provider, self.name, request.max_output_tokens)
        except StreamedError as error:
            raise failures.rejection(endpoint, 200, {}, error.args[0]) from None
        except BadStream as error:
            raise failures.bad_stream(endpoint, error) from None
        except RecursionError:
            raise failures.bad_stream(endpoint, BadStream("an event is nested too deep")) from None
        except TimeoutError:
            what = f"did not finish its reply in {endpoint.deadlines.reply:g} s"
            raise failures.overdue(endpoint, what, "reply_seconds") from None
        except (httpx.TransportError, OSError) as error:
            raise failures.broken_connection(endpoint, error) from None

    async def _exchange(self, request: Request, reader: Reader[Any]) -> None:
        try:
            async with asyncio.timeout(self._endpoint.deadlines.reply) as deadline:
                response = await self._endpoint.post(self._wire.body(request), self._wire.headers())
                async with aclosing(response):
                    if response.status_code != 200:
                        raise await self._rejection(response)
                    await _read_events(_body_of(response), reader, deadline)
        except (httpx.TransportError, OSError):
            if not (reader.ending or reader.closed):  # else all is said, however it then ended
                raise

    async def _rejection(self, response: httpx.Response) -> failures.ProviderError:
        body = bytearray()
        with suppress(httpx.TransportError):  # the status is worth more than the rest of the body
            async for data in _body_of(response):
                body += data
                if len(body) >= MAX_ERROR_BYTES:
                    break
        text = body[:MAX_ERROR_BYTES].decode(errors="replace")
        error = failures.rejection(self._endpoint, response.status_code, response.headers, text)
        if error.kind == "provider" and not error.retryable and self._wire.adapt(text):
            error.retryable, error.retry_after = True, 0
        return error


def _body_of(response: httpx.Response) -> AsyncIterable[bytes]:
    return cast(httpx.AsyncByteStream, response.stream)


async def _read_events(
    body: AsyncIterable[bytes], reader: Reader[Any], deadline: asyncio.Timeout
) -> None:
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
        reader.read(parser.finish())


def _refuse_a_document(text: str) -> None:
    """A page or a JSON body under HTTP 200 is an error object, or comes from a wrong address."""
    if text.startswith(("{", "[")) and '"error"' in text:
        raise StreamedError(text)
    if text.startswith(("{", "[", "<")):
        raise BadStream(f"it sent a document, not an event stream: {text}", retryable=False)
