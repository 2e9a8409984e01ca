"""JSON-RPC with a child process, and that process's life from start to SIGKILL."""

import json
import math
import os
import signal
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from copy import copy
from itertools import count
from typing import Any

import anyio
from anyio.abc import Process, TaskGroup

from acp_server.client.errors import AgentGone, ClientError, ProtocolBreach
from acp_server.wire.framing import MAX_INCOMING
from acp_server.wire.lines import LineFramer, Oversized

PATIENCE_SECONDS = 2  # after the end of input, and again after SIGTERM
LAST_WORDS_SECONDS = 0.5
KEPT_STDERR_BYTES = 8_000

Json = dict[str, Any]
Path = str | os.PathLike[str]


class Pending:
    """A request that was sent."""

    def __init__(self) -> None:
        self.settled = anyio.Event()
        self.on_settled: Callable[[], None] = lambda: None
        self._outcome: Json | ClientError = {}

    def settle(self, outcome: Json | ClientError) -> None:
        self._outcome = outcome
        self.settled.set()
        self.on_settled()

    async def response(self) -> Json:
        await self.settled.wait()
        if isinstance(self._outcome, ClientError):
            raise self._outcome
        return self._outcome


class Link:
    # Set these before any wait.
    on_call: Callable[[Json], None]  # gets each request and notification
    on_failure: Callable[[], None]

    def __init__(self, process: Process, tasks: TaskGroup) -> None:
        self.process = process
        self.tasks = tasks
        self.failure: ClientError | None = None
        self._ids = count(1)
        self._pending: dict[int, Pending] = {}
        self._stderr = b""
        self._stderr_ended = anyio.Event()
        # One task writes, so that a cancelled caller never leaves half a frame.
        self._outbox, self._unsent = anyio.create_memory_object_stream[bytes](math.inf)
        # Shielded, so that a cancelled caller can still cancel its turn and close in order.
        self._pumping = anyio.CancelScope(shield=True)
        tasks.start_soon(self._pump)

    @property
    def stderr(self) -> str:
        return self._stderr.decode(errors="replace").strip()

    def send(self, **members: object) -> None:
        frame = json.dumps({"jsonrpc": "2.0", **members}, allow_nan=False, default=os.fspath)
        with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):  # see `failure`
            self._outbox.send_nowait(frame.encode() + b"\n")

    def request(self, method: str, params: Json) -> Pending:
        if self.failure:
            raise copy(self.failure)
        id = next(self._ids)
        self.send(id=id, method=method, params=params)
        self._pending[id] = Pending()
        return self._pending[id]

    async def aclose(self) -> None:
        """Close its stdin, then send its process group SIGTERM, then SIGKILL, waiting between."""
        self._fail(AgentGone("the connection was closed; use the agent inside its `async with`"))
        signals = [signal.SIGTERM, signal.SIGKILL] if self.process.returncode is None else []
        try:
            for number in signals:
                with anyio.move_on_after(PATIENCE_SECONDS, shield=True):
                    await self.process.wait()
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.process.pid, number)
        finally:
            self._pumping.cancel()

    async def _pump(self) -> None:
        with self._pumping:
            async with anyio.create_task_group() as pumps:
                for job in (self._write, self._read, self._read_stderr, self._watch):
                    pumps.start_soon(job)

    def _fail(self, failure: ClientError) -> None:
        self.failure = self.failure or failure
        self._outbox.close()
        while self._pending:
            self._pending.popitem()[1].settle(copy(self.failure))
        self.on_failure()

    async def _write(self) -> None:
        assert self.process.stdin
        with self._unsent, suppress(OSError, anyio.BrokenResourceError):
            async for frame in self._unsent:
                await self.process.stdin.send(frame)
            await self.process.stdin.aclose()
            return
        await anyio.sleep(LAST_WORDS_SECONDS)  # it closed its stdin: is it about to say why?
        await self._gone()

    async def _read(self) -> None:
        assert self.process.stdout
        framer = LineFramer()
        async for data in self.process.stdout:
            for line in framer.feed(data):
                try:
                    self._receive(line)
                except ProtocolBreach as breach:
                    self._fail(breach)
        await self._gone()

    def _receive(self, line: bytes | Oversized) -> None:
        if isinstance(line, Oversized):
            raise ProtocolBreach(f"the agent sent a line of over {MAX_INCOMING >> 20} MiB")
        if self.failure or not line.strip():
            return
        frame: Any = None
        with suppress(ValueError, RecursionError):
            frame = json.loads(line)
        match frame:
            case {"jsonrpc": "2.0", "method": str()}:
                self.on_call(frame)
            case {"jsonrpc": "2.0", "id": int(id)} if id in self._pending:
                self._pending.pop(id).settle(frame)
            case _:
                shown = line[:300].decode(errors="replace")
                problem = f"the agent wrote {shown!r}, which is no call and no awaited response"
                raise ProtocolBreach(f"{problem}; check that the command speaks ACP on stdout")

    async def _read_stderr(self) -> None:
        assert self.process.stderr
        async for data in self.process.stderr:
            self._stderr = (self._stderr + data)[-KEPT_STDERR_BYTES:]
        self._stderr_ended.set()

    async def _watch(self) -> None:
        """A child of the agent may keep stdout open after the agent's end."""
        while self.process.returncode is None:
            await anyio.sleep(LAST_WORDS_SECONDS)
        await anyio.sleep(LAST_WORDS_SECONDS)
        await self._gone()

    async def _gone(self) -> None:
        with anyio.move_on_after(LAST_WORDS_SECONDS):
            await self._stderr_ended.wait()
            await self.process.wait()
        status = self.process.returncode
        how = "closed its pipes" if status is None else f"exited with status {status}"
        self._fail(AgentGone(f"the agent {how}", stderr=self.stderr, returncode=status))


@asynccontextmanager
async def open_link(
    argv: Sequence[Path], env: Mapping[str, str] | None, cwd: Path | None
) -> AsyncIterator[Link]:
    try:
        process = await anyio.open_process(argv, env=env, cwd=cwd, start_new_session=True)
    except OSError as error:
        raise AgentGone(f"cannot start {os.fspath(argv[0])!r}: {error}") from None
    raised: BaseException | None = None
    async with process, anyio.create_task_group() as tasks:
        link = Link(process, tasks)
        try:
            yield link
        except BaseException as error:  # kept from the task group, which would wrap it in a group
            raised = error
        await link.aclose()
        tasks.cancel_scope.cancel()
    if raised:
        raise raised
