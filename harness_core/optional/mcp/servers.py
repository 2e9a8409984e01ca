"""A session's MCP servers, and their tools as tools of the pipeline."""

import asyncio
import json
import re
import zlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from mcp import Client

from harness_core.api import (
    TOOLS,
    Call,
    HarnessError,
    Result,
    Session,
    Tool,
    ToolError,
    clip,
    logger,
    parse_json,
    validate,
    well_formed,
)
from harness_core.optional.mcp import Config
from harness_core.optional.mcp.results import shown
from harness_core.optional.mcp.schemas import portable
from harness_core.optional.mcp.transports import Address, Link

MAX_SERVERS = 32
MAX_TOOLS = 512
MAX_NAME_LENGTH = 64  # the providers' limit
MAX_TEXT_CHARACTERS = 4_000  # of a description, and of a server's instructions
GOODBYE_SECONDS = 0.4


async def start_all(session: Session, config: Config) -> list[str]:
    """Adds their tools to the session, and returns their instructions for the model."""
    try:
        addresses = validate(session.spec.mcp_servers, list[Address])
    except ValueError as error:
        raise HarnessError("invalid", f"bad mcpServers: {error}") from None
    names = {each.name for each in addresses}
    if len(addresses) > MAX_SERVERS or len(names) < len(addresses):
        problem = f"mcpServers takes {MAX_SERVERS} servers at most, each with a name of its own"
        raise HarnessError("invalid", problem)
    servers = [Server(session, address, config) for address in addresses]
    session.scope.effects.push_async_callback(
        lambda: asyncio.gather(*(server.aclose() for server in servers))
    )
    tools: dict[str, Tool[Any]] = {}
    for server in servers:
        await server.started()
        for tool in server.tools:
            if tools.setdefault(tool.name, tool) is tool:
                session.scope.add(TOOLS, tool)
            else:
                logger().warning("an MCP tool is left out", tool=tool.name, why="its name is taken")
    return [server.instructions for server in servers if server.instructions]


class Server:
    def __init__(self, session: Session, address: Address, config: Config) -> None:
        self.tools: list[Tool[Any]] = []
        self.instructions = ""
        self._name, self._config = address.name, config
        self._link = Link(session, address)
        self._started = asyncio.Event()  # or failed to
        self._closing = asyncio.Event()
        self._failure = ""
        self._task = asyncio.create_task(self._stay_connected())

    async def started(self) -> None:
        await self._started.wait()
        if self._failure:
            problem = f"the MCP server {self._name!r} did not start: {self._failure}"
            raise HarnessError("config", f"{problem}; fix it, or leave it out of mcpServers")

    async def aclose(self) -> None:
        self._closing.set()
        if self._started.is_set():
            await asyncio.wait([self._task], timeout=GOODBYE_SECONDS)
        self._task.cancel()
        await asyncio.wait([self._task], timeout=GOODBYE_SECONDS)

    async def _stay_connected(self) -> None:
        """The SDK's client must be entered and left by one task."""
        try:
            async with (
                asyncio.timeout(self._config.start_seconds) as deadline,
                Client(
                    self._link.open(),
                    cache=None,
                    validate_tool_results=False,
                    middleware=[self._vet_tools],
                ) as client,
            ):
                await self._list_tools(client)
                if said := clip((client.instructions or "").strip(), MAX_TEXT_CHARACTERS):
                    self.instructions = f"Instructions of the MCP server {self._name!r}:\n{said}"
                deadline.reschedule(None)
                self._started.set()
                await self._closing.wait()
        except Exception as error:
            self._failure = self._explain(error, self._config.start_seconds)
        finally:
            self._started.set()

    async def _vet_tools(
        self, message: Any, proceed: Callable[[Any], Awaitable[dict[str, Any]]]
    ) -> dict[str, Any]:
        """Before the SDK sees a list, because it refuses all of it for one odd tool."""
        result = await proceed(message)
        if message.method != "tools/list" or not isinstance(result.get("tools"), list):
            return result
        tools = []
        for listed in result["tools"][: MAX_TOOLS + 1]:
            name = listed.get("name") if isinstance(listed, dict) else None
            try:
                if not (name and isinstance(name, str)):
                    raise ValueError("it has no name")
                listed = parse_json(json.dumps(listed))  # well formed, and not too deep
                tool = {"name": listed["name"], "description": str(listed.get("description") or "")}
                tools.append(tool | {"inputSchema": portable(listed.get("inputSchema"))})
            except (ValueError, RecursionError) as error:
                tool_name = _tool_name(self._name, well_formed(str(name)))
                logger().warning("an MCP tool is left out", tool=tool_name, why=str(error))
            await asyncio.sleep(0)  # other sessions go on meanwhile
        return result | {"tools": tools}

    async def _list_tools(self, client: Client) -> None:
        cursor = None
        while client.server_capabilities.tools is not None:
            page = await client.list_tools(cursor=cursor)
            for each in page.tools:
                name = _tool_name(self._name, each.name)
                description = clip(each.description or "", MAX_TEXT_CHARACTERS)
                run = partial(self._call, client, each.name)
                self.tools.append(Tool(name, description, each.input_schema, run))
            if len(self.tools) > MAX_TOOLS:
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
        return await shown(call.session, result)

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
