"""A real MCP server for the tests: on stdio, or on HTTP if a port is given."""

import os
import sys
from pathlib import Path

import anyio
from mcp.server import MCPServer

server = MCPServer("test")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="where.am.i")
def surroundings() -> str:
    return f"cwd={os.getcwd()} {dict(os.environ)}"


@server.tool()
async def wait(folder: str) -> str:
    Path(folder, "waiting").touch()
    try:
        await anyio.sleep_forever()
    finally:
        Path(folder, "cancelled").touch()


@server.tool(structured_output=False)
def flood(size: int) -> str:
    return "x" * size


@server.tool()
def die() -> str:
    print("my last words", file=sys.stderr, flush=True)
    os._exit(1)


if sys.argv[1:]:
    server.run("streamable-http", port=int(sys.argv[1]), json_response=sys.argv[2] == "json")
else:
    server.run()
