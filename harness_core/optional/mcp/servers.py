"""A session's MCP servers, and their tools as tools of the pipeline."""

import asyncio
import json
import re
import zlib
from functools import partial
from typing import Any

from mcp import Client, types

from harness_core.api import (
    TOOLS,
    Call,
    HarnessError,
    Result,
    Session,
    Tool,
    ToolError,
    clip,
    validate,
)
from harness_core.optional.mcp import Config
from harness_core.optional.mcp.transports import Address, Link

MAX_SERVERS = 32
MAX_TOOLS = 512
MAX_NAME_LENGTH = 64  # the providers' limit
GOODBYE_SECONDS = 0.4


async def start_all(session: Session, config: Config) -> None:
    try:
        addresses = validate(session.spec.mcp_servers, list[Address])
    except ValueError as error:
        raise HarnessError("invalid", f"bad mcpServers: {error}") from None
    if not len({each.name for each in addresses}) == len(addresses) <= MAX_SERVERS:
        problem = f"mcpServers takes {MAX_SERVERS} servers at most, each with a name of its own"
        raise HarnessError("invalid", problem)
    servers = [Server(session, address, config) for address in addresses]
    session.scope.effects.push_async_callback(
        lambda: asyncio.gather(*(server.aclose() for server in servers))
    )
    for server in servers:
        for tool in await server.tools():
            session.scope.add(TOOLS, tool)


class Server:
    def __init__(self, session: Session, address: Address, config: Config) -> None:
        self._name = address.name
        self._config = config
        self._link = Link(session, address)
        self._started = asyncio.Event()
        self._closing = asyncio.Event()
        self._listed: list[types.Tool] = []
        self._client: Client | None = None
        self._failure = ""
        self._task = asyncio.create_task(self._stay_connected())

    async def tools(self) -> list[Tool[Any]]:
        await self._started.wait()
        if (client := self._client) is None:
            problem = f"the MCP server {self._name!r} did not start: {self._failure}"
            raise HarnessError("config", f"{problem}; fix it, or leave it out of mcpServers")
        return [
            Tool(
                _tool_name(self._name, each.name),
                clip(each.description or "", 4_000),
                each.input_schema,
                partial(self._call, client, each.name),
            )
            for each in self._listed
        ]

    async def aclose(self) -> None:
        self._closing.set()
        await asyncio.wait([self._task], timeout=GOODBYE_SECONDS if self._client else 0)
        self._task.cancel()
        await asyncio.wait([self._task], timeout=GOODBYE_SECONDS)

    async def _stay_connected(self) -> None:
        """The SDK's client must be entered and left by one task."""
        try:
            async with (
                asyncio.timeout(self._config.start_seconds) as deadline,
                Client(self._link.open(), cache=None, validate_tool_results=False) as client,
            ):
                await self._list_tools(client)
                deadline.reschedule(None)
                self._client = client
                self._started.set()
                await self._closing.wait()
        except Exception as error:
            self._failure = self._explain(error, self._config.start_seconds)
        finally:
            self._started.set()

    async def _list_tools(self, client: Client) -> None:
        cursor = None
        while client.server_capabilities.tools is not None:
            page = await client.list_tools(cursor=cursor)
            self._listed += page.tools
            if len(self._listed) > MAX_TOOLS:
                raise ValueError(f"it has over {MAX_TOOLS} tools")
            if not (cursor := page.next_cursor):
                break

    async def _call(self, client: Client, name: str, call: Call[Any]) -> Result:
        try:
            async with asyncio.timeout(self._config.call_seconds):
                result = await client.call_tool(name, call.arguments)
        except Exception as error:
            cause = self._failure or self._explain(error, self._config.call_seconds)
            problem = f"the MCP server {self._name!r} failed: {cause}"
            raise ToolError("MCP_FAILED", problem, "try another way, or say so") from None
        texts = [_as_text(block) for block in result.content]
        if not texts and result.structured_content is not None:
            texts = [json.dumps(result.structured_content, ensure_ascii=False)]
        return Result("\n".join(texts), result.is_error)

    def _explain(self, error: BaseException, seconds: float) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        late = isinstance(error, TimeoutError)
        cause = f"no answer in {seconds:g} s" if late else clip(str(error) or repr(error), 1_000)
        return f"{cause} ({self._link.trouble.strip()})" if self._link.trouble else cause


def _tool_name(server: str, tool: str) -> str:
    """One that providers accept; a checksum keeps apart those that had to be changed."""
    name = f"mcp__{server}__{tool}"
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if plain == name and len(name) <= MAX_NAME_LENGTH:
        return name
    return f"{plain[: MAX_NAME_LENGTH - 9]}_{zlib.crc32(name.encode()):08x}"


def _as_text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text):
            return text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink(name=name, uri=uri):
            return f"[{name}]({uri})"
        case _:
            return f"[{block.type} left out: only text can be shown]"
