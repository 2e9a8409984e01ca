"""The parent's end of an agent's pipes, for synchronous code.

with AgentProcess(["acp-harness", "serve"]) as agent:
    agent.request("initialize", {"protocolVersion": 1})
    session = agent.request("session/new", {"cwd": "/project", "mcpServers": []})
"""

import contextlib
import itertools
import json
import os
import select
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any, Self, TypeVar

Frame = dict[str, Any]
RequestId = int | str | None
TIMEOUT = 30.0
_EXIT_GRACE_SECONDS = 5
_READ_SIZE = 1 << 16
_T = TypeVar("_T")


class RpcError(Exception):
    """The agent answered a request with an error."""

    def __init__(self, error: Frame) -> None:
        self.code: int = error.get("code", 0)
        self.message: str = error.get("message", "")
        self.data: Any = error.get("data")
        super().__init__(f"{self.code}: {self.message}")


class AgentGone(Exception):
    """The agent closed a pipe that was still needed."""


def encode(**fields: Any) -> bytes:
    """One JSON-RPC line with these fields, for `send_raw`."""
    return json.dumps({"jsonrpc": "2.0", **fields}).encode() + b"\n"


class AgentProcess:
    """A running agent. Leaving the context closes its stdin, and kills it if it lingers.

    `lines` holds every line of stdout as it came, newline included; `frames` holds those that
    are JSON objects, parsed. `on_permission` maps a permission request's params to the result
    to send, and runs in the reader's thread; while it is None, requests stay unanswered.
    `env` replaces the environment. With `read_stderr=False` that pipe is left to fill up.
    Each wait raises TimeoutError when its time is up, or AgentGone once stdout has `ended`.
    """

    def __init__(
        self,
        argv: Sequence[str | os.PathLike[str]],
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        *,
        read_stderr: bool = True,
    ) -> None:
        self.lines: list[bytes] = []
        self.frames: list[Frame] = []
        self.on_permission: Callable[[Frame], Any] | None = None
        self._responses: dict[str, Frame] = {}
        self._stderr = bytearray()
        self._ids = itertools.count(1)
        self.ended = False
        self._arrival = threading.Condition()
        self._writing = threading.Lock()
        self._reading = threading.Event()
        self._reading.set()
        pipe = subprocess.PIPE
        self._process = process = subprocess.Popen(
            argv, 0, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd=cwd, start_new_session=True
        )
        assert process.stdin and process.stdout and process.stderr
        self.pid = process.pid
        self._stdin, self._stderr_pipe = process.stdin, process.stderr
        os.set_blocking(self._stdin.fileno(), False)
        self._readers = [_start_thread(self._read_stdout, process.stdout)]
        if read_stderr:
            self._readers.append(_start_thread(self._read_stderr, process.stderr))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.resume_reading()
        self.close_stdin()
        try:
            self.wait_exit(_EXIT_GRACE_SECONDS)
        except TimeoutError:
            os.killpg(self.pid, signal.SIGKILL)
            self.wait_exit()
        self._stderr_pipe.close()

    @property
    def stderr_text(self) -> str:
        return self._stderr.decode(errors="replace")

    def send_raw(self, data: bytes, timeout: float = TIMEOUT) -> None:
        """Write these bytes to stdin; in one write, if the pipe has room."""
        unsent = memoryview(data)
        with self._writing:
            while unsent:
                try:
                    unsent = unsent[os.write(self._stdin.fileno(), unsent) :]
                except BlockingIOError:
                    if not _ready(self._stdin, select.POLLOUT, timeout):
                        raise TimeoutError(self._explain("the agent reads no input")) from None
                except (BrokenPipeError, ValueError):
                    raise AgentGone(self._explain("the agent's stdin is closed")) from None

    def notify(self, method: str, params: Any) -> None:
        self.send_raw(encode(method=method, params=params))

    def start(self, method: str, params: Any) -> int:
        """Send a request and return its id, which counts from 1, without waiting."""
        request_id = next(self._ids)
        self.send_raw(encode(id=request_id, method=method, params=params))
        return request_id

    def wait(self, request_id: RequestId, timeout: float = TIMEOUT) -> Any:
        """The result of a request, however it was sent. An error response raises RpcError."""
        key = repr(request_id)  # keeps 0 and "0" apart
        response = self._until(lambda: self._responses.get(key), f"response {key}", timeout)
        if "error" in response:
            raise RpcError(response["error"])
        return response.get("result")

    def request(self, method: str, params: Any, timeout: float = TIMEOUT) -> Any:
        return self.wait(self.start(method, params), timeout)

    def wait_for(
        self, predicate: Callable[[Frame], object], timeout: float = TIMEOUT, *, since: int = 0
    ) -> Frame:
        """The first of `frames[since:]`, come or to come, that satisfies `predicate`."""

        def find() -> Frame | None:
            nonlocal since
            fresh, since = self.frames[since:], max(since, len(self.frames))
            return next(filter(predicate, fresh), None)

        return self._until(find, "a matching frame", timeout)

    def answer(self, request_id: RequestId, result: Any) -> None:
        """Respond to one of the agent's requests."""
        self.send_raw(encode(id=request_id, result=result))

    def pause_reading(self) -> None:
        """Stop reading stdout, so that its pipe fills."""
        self._reading.clear()

    def resume_reading(self) -> None:
        self._reading.set()

    def close_stdin(self) -> None:
        with self._writing:
            self._stdin.close()

    def signal(self, number: int) -> None:
        """Signal the agent's own process, not its children."""
        self._process.send_signal(number)

    def wait_exit(self, timeout: float = TIMEOUT) -> int:
        """The exit status (minus the signal, if one killed it), once its output has been read."""
        try:
            status = self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise TimeoutError(self._explain(f"no exit within {timeout:g} s")) from None
        self.resume_reading()
        for reader in self._readers:
            reader.join(1)  # bounded, because an orphan may hold the pipe open
        return status

    def _until(self, find: Callable[[], _T | None], wanted: str, timeout: float) -> _T:
        found = None

        def settled() -> bool:
            nonlocal found
            found = find()
            return found is not None or self.ended

        with self._arrival:
            if not self._arrival.wait_for(settled, timeout):
                raise TimeoutError(self._explain(f"waited {timeout:g} s for {wanted}"))
        if found is None:
            self._readers[-1].join(1)  # the reason is usually on stderr
            raise AgentGone(self._explain(f"stdout ended before {wanted}"))
        return found

    def _explain(self, problem: str) -> str:
        stderr = self.stderr_text[-4000:]
        return f"{problem}\nstderr:\n{stderr}" if stderr else problem

    def _read_stdout(self, pipe: IO[bytes]) -> None:
        partial = bytearray()
        try:
            while _ready(pipe, select.POLLIN, None) and self._reading.wait():
                if not (data := pipe.read(_READ_SIZE)):
                    break
                partial += data
                if b"\n" in data:
                    *lines, partial = partial.split(b"\n")
                    self._receive([bytes(line) + b"\n" for line in lines])
        finally:
            pipe.close()
            with self._arrival:
                self.lines += [bytes(partial)] if partial else []
                self.ended = True
                self._arrival.notify_all()

    def _receive(self, lines: list[bytes]) -> None:
        frames = []
        for line in lines:
            with contextlib.suppress(ValueError):
                if isinstance(frame := json.loads(line), dict):
                    frames.append(frame)
        with self._arrival:
            self.lines += lines
            self.frames += frames
            self._responses |= {repr(f.get("id")): f for f in frames if "method" not in f}
            self._arrival.notify_all()
        for frame in frames:
            if frame.get("method") == "session/request_permission" and self.on_permission:
                with contextlib.suppress(AgentGone):
                    self.answer(frame["id"], self.on_permission(frame["params"]))

    def _read_stderr(self, pipe: IO[bytes]) -> None:
        with contextlib.suppress(ValueError):  # closed by __exit__
            while data := pipe.read(_READ_SIZE):
                self._stderr += data


def _start_thread(read: Callable[[IO[bytes]], None], pipe: IO[bytes]) -> threading.Thread:
    thread = threading.Thread(target=read, args=(pipe,), daemon=True)
    thread.start()
    return thread


def _ready(pipe: IO[bytes], event: int, timeout: float | None) -> bool:
    poller = select.poll()
    poller.register(pipe, event)
    return bool(poller.poll(None if timeout is None else timeout * 1000))
