"""JSON-RPC 2.0: each request gets exactly one response, whatever it holds and whatever fails."""

import asyncio
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Coroutine
from contextlib import suppress
from itertools import count
from typing import Any

from acp_server.wire.framing import MAX_INCOMING, encode
from acp_server.wire.lines import HEAD_SIZE, LineFramer, Oversized
from harness_core.errors import HarnessError, as_harness_error
from harness_core.text import TooDeep, clip, parse_json, well_formed

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
AUTH_REQUIRED = -32000  # this and the next are ACP's own
UNKNOWN_SESSION = -32002

MAX_ID_LENGTH = 256
MAX_ERROR_CHARACTERS = 2_000

RequestId = int | str | None
Json = dict[str, Any]
# It runs before the next frame is looked at; work that must wait is returned as a coroutine.
RequestHandler = Callable[[str, object, RequestId], Json | Coroutine[Any, Any, Json]]

# The members of a frame that come before its first nested value, and that value's name.
_FLAT_START = re.compile(r'\s*(\{(?:\s*"\w+"\s*:\s*(?:"(?:[^"\\]|\\.)*"|-?\d+)\s*,)+)\s*("\w+")?')


class RpcError(Exception):
    def __init__(self, code: int, message: str, data: Json | None = None) -> None:
        super().__init__(well_formed(clip(message, MAX_ERROR_CHARACTERS)))
        self.code = code
        self.data = data or {}


def rpc_error(error: HarnessError, other_code: int = INTERNAL_ERROR) -> RpcError:
    codes = {"invalid": INVALID_PARAMS, "busy": INVALID_PARAMS, "auth": AUTH_REQUIRED}
    data = {"kind": error.kind, "retryable": error.retryable}
    return RpcError(codes.get(error.kind, other_code), str(error), data)


class Connection:
    on_request: RequestHandler
    on_notification: Callable[[str, object], None]

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self.unanswered: set[asyncio.Task[None]] = set()
        self._write = write
        self._framer = LineFramer()
        self._ids = count(1)
        self._asked: dict[int, asyncio.Future[object]] = {}

    def receive(self, data: bytes) -> None:
        """Empty `data` is the end of input, which also ends a last line."""
        for line in self._framer.feed(data or b"\n"):
            if isinstance(line, Oversized):
                limit = f"the frame is over the limit of {MAX_INCOMING >> 20} MiB"
                self._refuse(line.head, f"{limit}; put large input in a file and name the file")
            elif (line := line.removeprefix(BOM_UTF8)) and not line.isspace():
                try:
                    message = parse_json(line)
                except TooDeep as error:
                    self._refuse(line[:HEAD_SIZE], f"the frame is {error}; flatten it")
                except ValueError as error:
                    problem = f"the line is not JSON ({error}); send one JSON object per line"
                    self._fail(None, RpcError(PARSE_ERROR, problem))
                else:
                    self._dispatch(message)

    def notify(self, method: str, params: Json) -> None:
        self._write(encode({"jsonrpc": "2.0", "method": method, "params": params}))

    async def request(self, method: str, params: Json) -> object:
        """The parent's result; None if it answered with anything else."""
        id = next(self._ids)
        self._asked[id] = asyncio.get_running_loop().create_future()
        self._write(encode({"jsonrpc": "2.0", "id": id, "method": method, "params": params}))
        try:
            return await self._asked[id]
        finally:
            del self._asked[id]

    def _dispatch(self, message: object) -> None:
        if not isinstance(message, dict):
            problem = "a frame must be one JSON object; send a batch as separate lines"
            return self._fail(None, RpcError(INVALID_REQUEST, problem))
        if "method" not in message and self._settle(message):
            return None
        id, method, params = message.get("id"), message.get("method"), message.get("params")
        if not _is_id(id):
            problem = f"id must be a 64-bit integer, or a string of {MAX_ID_LENGTH} at most"
            self._fail(None, RpcError(INVALID_REQUEST, problem))
        elif message.get("jsonrpc") != "2.0" or not isinstance(method, str):
            problem = 'a request needs "jsonrpc": "2.0" and a string as "method"'
            self._fail(id, RpcError(INVALID_REQUEST, problem))
        elif "id" not in message:
            self.on_notification(method, params)
        else:
            self._serve(id, method, params)

    def _settle(self, message: Json) -> bool:
        """Take it as the answer to a request of ours, if it is one. A late answer does nothing."""
        id = message.get("id")
        asked = self._asked.get(id) if type(id) is int else None
        if asked and not asked.done():
            proper = message.get("jsonrpc") == "2.0" and message.get("error") is None
            asked.set_result(message.get("result") if proper else None)
            return True
        return "result" in message or "error" in message

    def _serve(self, id: RequestId, method: str, params: object) -> None:
        try:
            outcome = self.on_request(method, params, id)
        except Exception as error:
            return self._fail(id, error)
        if isinstance(outcome, dict):
            return self._succeed(id, outcome)
        task = asyncio.create_task(self._answer_later(id, outcome))
        self.unanswered.add(task)
        task.add_done_callback(self.unanswered.discard)

    async def _answer_later(self, id: RequestId, work: Coroutine[Any, Any, Json]) -> None:
        try:
            self._succeed(id, await work)
        except asyncio.CancelledError:
            self._fail(id, RpcError(INTERNAL_ERROR, "the server is shutting down; start another"))
        except Exception as error:
            self._fail(id, error)

    def _refuse(self, head: bytes, problem: str) -> None:
        """Refuse a frame unread. If its id comes early, end the wait of whoever used that id."""
        members: Json = {}
        if start := _FLAT_START.match(head.decode("utf-8-sig", "replace")):
            with suppress(ValueError):
                members = parse_json(start[1][:-1] + "}")
            if start[2] in ('"result"', '"error"'):
                self._settle(members)
        id = members.get("id") if "method" in members else None
        self._fail(id if _is_id(id) else None, RpcError(INVALID_REQUEST, problem))

    def _succeed(self, id: RequestId, result: Json) -> None:
        self._write(encode({"jsonrpc": "2.0", "id": id, "result": result}))

    def _fail(self, id: RequestId, error: Exception) -> None:
        if not isinstance(error, RpcError):
            error = rpc_error(as_harness_error(error))
        body = {"code": error.code, "message": str(error)}
        data = {"data": error.data} if error.data else {}
        self._write(encode({"jsonrpc": "2.0", "id": id, "error": body | data}))


def _is_id(id: object) -> bool:
    if isinstance(id, str):
        return len(id) <= MAX_ID_LENGTH
    return id is None or (type(id) is int and -(2**63) <= id < 2**63)
