"""A session's log, read from its file. The server says when it has grown, so nothing polls."""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

import anyio
from anyio import to_thread
from msgspec.structs import asdict

from acp_server.client.errors import ClientError
from acp_server.client.link import Link
from acp_server.client.values import Event
from acp_server.live_events import CallArguments
from acp_server.wire.params import WATCH_LOG
from harness_core.errors import HarnessError
from harness_core.log import events
from harness_core.store.catalog import open_log
from harness_core.store.stored import POLL_SECONDS, Cursor


class Log:
    def __init__(self, link: Link, session_id: str, location: str, first_seq: int) -> None:
        """Events before `first_seq` are the past of a resumed or forked session."""
        self.changed = anyio.Event()  # take it before reading, and wait on it afterwards
        self._link = link
        self._session_id = session_id
        self._stored = open_log(location, session_id)
        self._first_seq = first_seq
        self._cursor: Cursor | None = None
        self._arguments = CallArguments()
        self._watched = False
        self._closed = False

    def watch(self) -> None:
        """From now on, `changed` is set whenever events are stored."""
        if not self._watched:
            self._watched = True
            self._link.send(method=WATCH_LOG, params={"sessionId": self._session_id})

    def wake(self) -> None:
        self.changed.set()
        self.changed = anyio.Event()

    def close(self) -> None:
        self._closed = True
        self.wake()

    async def unread(self) -> list[Event]:
        return await to_thread.run_sync(self._unread)

    async def follow(self) -> AsyncIterator[Event]:
        self.watch()
        changed = self.changed
        while not await to_thread.run_sync(self._exists):  # it is created at the first prompt
            if self._closed and not changed.is_set():
                return
            await changed.wait()
            changed = self.changed
        arguments = CallArguments()
        batches = (_shown(batch, arguments) for batch in self._stored.follow())
        try:
            while (news := await to_thread.run_sync(lambda: next(batches, None))) is not None:
                for event in news:
                    yield event
                # A server that is ending sends no more notices, but may still store events.
                await (anyio.sleep(POLL_SECONDS) if self._closed else changed.wait())
                changed = self.changed
        except HarnessError as error:
            raise ClientError(str(error), kind=error.kind) from None

    def _exists(self) -> bool:
        with suppress(HarnessError):
            return self._stored.is_live() or bool(self._stored.read_after(None))
        return False

    def _unread(self) -> list[Event]:
        try:
            news = self._stored.read_on(self._cursor)
        except HarnessError:  # on another machine, or never stored: the result still counts
            return []
        self._cursor = news.cursor
        return _shown([e for e in news.events if e.seq >= self._first_seq], self._arguments)


def _shown(stored: Sequence[events.Event], arguments: CallArguments) -> list[Event]:
    return [Event(**asdict(arguments.filled_in(event))) for event in stored]
