"""The two ways in: `connect` and `run`.

Importing pydantic and the log's readers takes as long as a server takes to start. So nothing that
this module imports needs them, and `connect` loads them once the server is on its way.
"""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Unpack, overload

from anyio.from_thread import start_blocking_portal

from acp_server.client.link import Json, Path, open_link

if TYPE_CHECKING:
    from acp_server.client.agent import Agent
    from acp_server.client.values import M, OnPermission, PromptOptions, Result, SessionOptions

    class RunOptions(PromptOptions, SessionOptions, total=False):
        cwd: Path
        resume: str | None  # this and the next are session ids
        fork: str | None
        args: Sequence[Path]  # for the server, such as ["--model", "NAME"]
        command: Sequence[Path]
        env: Mapping[str, str] | None


# -P keeps the current folder, which may be a workspace, off the server's import path.
SERVE = (
    *(sys.executable, "-P", "-m", "acp_server", "serve"),
    *("--offer=resume", "--offer=steering", "--offer=setup"),
)


@asynccontextmanager
async def connect(
    *args: Path,
    command: Sequence[Path] = SERVE,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    on_permission: OnPermission | None = None,
    request_timeout: float = 60,
) -> AsyncIterator[Agent]:
    """Start `command` with `args`. `env` replaces the environment; `cwd` is the process's own.

    Without `on_permission`, each request is refused. `request_timeout` bounds all but prompts.
    """
    if isinstance(command, str):
        raise TypeError(f"command is a list of words; use shlex.split({command!r})")
    async with open_link([*command, *args], env, cwd) as link:
        from acp_server.client.agent import Agent

        agent = Agent(link, on_permission, request_timeout)
        await agent.initialize()
        yield agent


@overload
def run(task: str, *, output: type[M], **options: Unpack[RunOptions]) -> Result[M]: ...
@overload
def run(task: str, *, output: Json | None = None, **options: Unpack[RunOptions]) -> Result[Any]: ...
def run(task: str, *, output: Any = None, **options: Any) -> Result[Any]:
    """Start a server, do one task, and close it. It blocks, also where an event loop is running."""

    def taken(*names: str) -> Json:
        return {name: options.pop(name) for name in names if name in options}

    async def once() -> Result[Any]:
        async with connect(*options.pop("args", ()), **taken("command", "env")) as agent:
            from acp_server.client.values import SessionOptions

            opening = taken("cwd", *SessionOptions.__optional_keys__)
            if options.get("resume") is not None:
                session = await agent.resume(options.pop("resume"), **opening)
            elif options.get("fork") is not None:
                session = await agent.fork(options.pop("fork"), **opening)
            else:
                session = await agent.new_session(**opening)
            return await session.prompt(task, output=output, **options)

    with start_blocking_portal() as portal:
        return portal.call(once)
