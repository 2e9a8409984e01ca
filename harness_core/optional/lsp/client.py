"""As much of the Language Server Protocol as the `lsp` tool needs, to a server in the sandbox."""

import asyncio
import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from harness_core.api import Process, clip, parse_json

MAX_MESSAGE_BYTES = 16 << 20
SETTLE_SECONDS = 0.3  # servers publish diagnostics in several rounds

Json = dict[str, Any]


class ServerFailed(Exception):
    pass


class Refused(Exception):
    """The server answered a request with an error."""


class LanguageClient:
    """Asks one thing at a time, and keeps only what it waits for."""

    def __init__(self, process: Process) -> None:
        self.capabilities: Json = {}
        self._process = process
        self._awaited = 0
        self._answer: Json | None = None
        self._watched = ""
        self._published: list[Any] | None = None
        self._news = asyncio.Event()
        self._failure = ""
        self._stderr = b""
        self._readers = [asyncio.create_task(read()) for read in (self._read, self._read_stderr)]

    @property
    def ready(self) -> bool:
        return bool(self.capabilities) and not self._failure

    async def initialize(self, root_uri: str) -> None:
        params: Json = {
            "processId": None,
            "rootUri": root_uri,
            "workspaceFolders": [{"uri": root_uri, "name": "workspace"}],
            "capabilities": {
                # Some servers count code points whatever was agreed, so that comes first.
                "general": {"positionEncodings": ["utf-32", "utf-16"]},
                "textDocument": {"publishDiagnostics": {}, "diagnostic": {}},
            },
        }
        self.capabilities = (await self.request("initialize", params))["capabilities"]
        self.notify("initialized", {})

    async def aclose(self) -> None:
        for reader in self._readers:
            reader.cancel()
        await self._process.kill()

    def notify(self, method: str, params: Json) -> None:
        self._send({"method": method, "params": params})

    async def request(self, method: str, params: Json) -> Any:
        id = self._awaited = self._awaited + 1
        self._answer = None
        self._send({"id": id, "method": method, "params": params})
        try:
            while (answer := self._answer) is None:
                await self._wait()
        except asyncio.CancelledError:
            self.notify("$/cancelRequest", {"id": id})
            raise
        if answer.get("error"):
            raise Refused(clip(str(answer["error"]["message"]), 500))
        return answer.get("result")

    async def open(self, document: Json) -> None:
        if self._watched:  # any answer shows that what it published on closing has arrived
            with suppress(Refused):
                await self.request("$/barrier", {})
        self._watched, self._published = path_of(document["uri"]), None
        self.notify("textDocument/didOpen", {"textDocument": document})

    async def diagnostics(self, uri: str) -> Any:
        if self.capabilities.get("diagnosticProvider") not in (None, False):
            params = {"textDocument": {"uri": uri}}
            return (await self.request("textDocument/diagnostic", params))["items"]
        while self._published is None:
            await self._wait()
        latest = None
        while latest is not self._published:
            latest = self._published
            await asyncio.sleep(SETTLE_SECONDS)
        return latest

    async def _wait(self) -> None:
        if self._failure:
            last_words = self._stderr.decode(errors="replace").strip()
            raise ServerFailed(f"{self._failure} {last_words}".strip())
        self._news.clear()
        await self._news.wait()

    def _send(self, message: Json) -> None:
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        if self._process.stdin and not self._process.stdin.is_closing():
            self._process.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))

    async def _read(self) -> None:
        stdout = self._process.stdout
        try:
            while True:
                head = await stdout.readuntil(b"\r\n\r\n")
                length = re.search(rb"(?i)content-length: *(\d+)", head)
                if not length or int(length[1]) > MAX_MESSAGE_BYTES:
                    raise ValueError(f"no length, or one over {MAX_MESSAGE_BYTES >> 20} MiB")
                self._receive(parse_json(await stdout.readexactly(int(length[1]))))
                self._news.set()
                await asyncio.sleep(0)
                if self._process.stdin:  # one that asks without reading must not fill our memory
                    backlog = self._process.stdin.transport.get_write_buffer_size()
                    if backlog > 4 * MAX_MESSAGE_BYTES:
                        raise ValueError("it does not read its input")
        except asyncio.IncompleteReadError:
            await asyncio.wait(self._readers[1:], timeout=0.2)
            self._failure = "it exited."
        except (ValueError, TypeError, asyncio.LimitOverrunError) as error:
            self._failure = f"it sent a bad message ({error})."
        self._news.set()

    def _receive(self, message: object) -> None:
        match message:
            case {"id": id, "method": "workspace/configuration", "params": {"items": items}}:
                self._send({"id": id, "result": [None] * len(items)})
            case {"id": id, "method": _}:
                self._send({"id": id, "result": None})
            case {
                "method": "textDocument/publishDiagnostics",
                "params": {"uri": str(uri), "diagnostics": list(found)},
            }:
                if path_of(uri) == self._watched:
                    self._published = found
            case {"id": id} if id == self._awaited and isinstance(message, dict):
                self._answer = message

    async def _read_stderr(self) -> None:
        while data := await self._process.stderr.read(1 << 16):
            self._stderr = (self._stderr + data)[-1_000:]


def path_of(uri: str) -> str:
    """Servers differ in which characters of a URI they escape."""
    return unquote(uri.removeprefix("file://"))
