"""The `lsp` tool: definitions, references and diagnostics from language servers in the sandbox."""

import asyncio
import os
import re
from typing import Annotated, Any, Literal
from urllib.parse import quote

import msgspec

from harness_core.api import (
    SANDBOX,
    SESSION_START,
    TOOLS,
    Call,
    Plugin,
    Scope,
    Session,
    Strict,
    Tool,
    ToolError,
    clip,
)
from harness_core.optional.lsp.client import Json, LanguageClient, Refused, ServerFailed, path_of

MAX_FILE_BYTES = 4 << 20
MAX_SHOWN = 100
DESCRIPTION = "Ask a language server where a symbol is defined or used, or what is wrong in a file."

_LINE_BREAK = re.compile(r"\r\n|\r|\n")
_SEVERITIES = {1: "error", 2: "warning", 3: "info", 4: "hint"}


class LanguageServer(Strict, frozen=True):
    command: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    extensions: dict[str, str]  # each with its language id: { ".py" = "python" }


class Config(Strict, frozen=True):
    servers: Annotated[tuple[LanguageServer, ...], msgspec.Meta(min_length=1)]
    seconds: Annotated[float, msgspec.Meta(gt=0)] = 60


class Arguments(Strict, frozen=True):
    operation: Literal["definition", "references", "diagnostics"]
    file_path: str
    line: Annotated[int, msgspec.Meta(ge=1, description="Where the symbol is, from 1")] = 1
    symbol: Annotated[str, msgspec.Meta(description="Its name; not for diagnostics")] = ""


class Servers:
    """One session's servers. Each starts on first use, and again after it has failed."""

    def __init__(self, session: Session, config: Config) -> None:
        self._cwd = session.cwd
        self._sandbox = session.scope.get(SANDBOX)
        self._config = config
        self._running: dict[tuple[str, ...], LanguageClient] = {}

    async def run(self, call: Call[Arguments]) -> str:
        path = os.path.join(self._cwd, call.arguments.file_path.removeprefix("./"))
        command, language = self._server_for(path)
        try:
            text = await self._read(path)
        except OSError as error:
            problem = f"cannot read {call.arguments.file_path}: {error.strerror}"
            raise ToolError("LSP_FILE", problem, "check the path") from None
        document = {"uri": _uri(path), "languageId": language, "version": 1, "text": text}
        try:
            async with asyncio.timeout(self._config.seconds):
                lines = await self._ask(await self._client(command), document, call.arguments)
        except Refused as error:
            problem = f"{command[0]} refused: {error}"
            raise ToolError("LSP_REFUSED", problem, "use grep instead") from None
        except (ServerFailed, OSError, LookupError, TypeError, AttributeError) as error:
            await self._stop(command)
            late = isinstance(error, TimeoutError)
            cause = f"no answer in {self._config.seconds:g} s" if late else str(error)
            problem = f"the language server {command[0]} failed: {cause}"
            raise ToolError("LSP_FAILED", problem, "try once more, or use grep") from None
        return "\n".join(lines) or "None found."

    async def aclose(self) -> None:
        await asyncio.gather(*map(self._stop, list(self._running)))

    def _server_for(self, path: str) -> tuple[tuple[str, ...], str]:
        known = {
            ending.lower(): (server.command, language)
            for server in self._config.servers
            for ending, language in server.extensions.items()
        }
        for ending, found in known.items():
            if path.lower().endswith(ending):
                return found
        fix = f"there are servers for {', '.join(known)}; use grep for other files"
        raise ToolError("LSP_NO_SERVER", "no language server takes this file", fix)

    async def _client(self, command: tuple[str, ...]) -> LanguageClient:
        if not (command in self._running and self._running[command].ready):
            await self._stop(command)
            self._running[command] = LanguageClient(await self._sandbox.spawn(command, stdin=True))
            await self._running[command].initialize(_uri(self._cwd))
        return self._running[command]

    async def _stop(self, command: tuple[str, ...]) -> None:
        if client := self._running.pop(command, None):
            await client.aclose()

    async def _ask(self, client: LanguageClient, document: Json, asked: Arguments) -> list[str]:
        """The file is open for this question alone, so the server never holds a stale text."""
        named = {"textDocument": {"uri": document["uri"]}}
        await client.open(document)
        try:
            if asked.operation == "diagnostics":
                found = await client.diagnostics(document["uri"])
                lines = [_diagnostic(asked.file_path, each) for each in found[:MAX_SHOWN]]
            else:
                encoding = client.capabilities.get("positionEncoding")
                at = {"position": _position(document["text"], asked, encoding)}
                params = named | at | {"context": {"includeDeclaration": True}}
                answer = await client.request(f"textDocument/{asked.operation}", params)
                found = [answer] if isinstance(answer, dict) else answer or []
                lines = await self._places(found[:MAX_SHOWN])
        finally:
            client.notify("textDocument/didClose", named)
        if len(found) > MAX_SHOWN:
            lines.append(f"… and {len(found) - MAX_SHOWN} more")
        return lines

    async def _places(self, locations: list[Any]) -> list[str]:
        places = sorted(
            (path_of(each["uri"]), each["range"]["start"]["line"]) for each in locations
        )
        shown: list[str] = []
        for path in dict(places):
            try:
                lines = dict(enumerate(_LINE_BREAK.split(await self._read(path))))
            except OSError:
                lines = {}
            name = path.removeprefix(os.path.join(self._cwd, ""))
            numbers = dict.fromkeys(number for each, number in places if each == path)
            shown += (clip(f"{name}:{n + 1}: {lines.get(n, '').strip()}", 500) for n in numbers)
        return shown

    async def _read(self, path: str) -> str:
        return (await self._sandbox.read_file(path, MAX_FILE_BYTES)).decode("utf-8-sig", "replace")


def _uri(path: str) -> str:
    return "file://" + quote(path)


def _position(text: str, asked: Arguments, encoding: str | None) -> Json:
    """The model names the symbol and we find its column, since models miscount them."""
    line = "".join(_LINE_BREAK.split(text)[asked.line - 1 : asked.line])
    found = asked.symbol and re.search(rf"(?<!\w){re.escape(asked.symbol)}(?!\w)", line)
    if not found:
        problem = f"the symbol {asked.symbol!r} is not on line {asked.line}"
        raise ToolError("LSP_NO_SYMBOL", problem, "give a symbol and the number of a line with it")
    before = line[: found.start() + asked.symbol.rfind(".") + 1]
    column = len(before) if encoding == "utf-32" else len(before.encode("utf-16-le")) // 2
    return {"line": asked.line - 1, "character": column}


def _diagnostic(name: str, found: Json) -> str:
    severity = _SEVERITIES.get(found.get("severity", 1), "error")
    line = found["range"]["start"]["line"] + 1
    return clip(f"{name}:{line}: {severity}: {found['message']}", 1_000)


def apply(scope: Scope, config: Config) -> None:
    async def attach(session: Session) -> None:
        servers = Servers(session, config)
        session.scope.effects.push_async_callback(servers.aclose)
        session.scope.add(TOOLS, Tool("lsp", DESCRIPTION, Arguments, servers.run))

    scope.add(SESSION_START, attach)


PLUGIN = Plugin(apply, Config, needs=(SANDBOX,))
