"""`acp-harness sandbox -- COMMAND`: one command, confined as the `bash` tool's would be."""

import argparse
import asyncio
import os
import re
import signal
import sys
from contextlib import aclosing, suppress
from typing import Any

from acp_server import options
from acp_server.signals import on_ending_signals
from harness_core.agent.seams import POLICY
from harness_core.errors import HarnessError
from harness_core.kernel import Scope
from sandbox import (
    TAMPERED,
    Process,
    Sandbox,
    SandboxBroken,
    SandboxUnavailable,
    in_thread,
    probe,
    shell_line,
)

NO_SANDBOX, NOT_RUNNABLE, NOT_FOUND, SIGNALLED = 125, 126, 127, 128
CHUNK = 1 << 16
LAST_WORDS_SECONDS = 0.5


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cwd", metavar="DIR", default=".", help="the workspace (default: here)")
    options.add_options(parser, (*options.SANDBOX_OPTIONS, *options.COMPOSITION))
    parser.add_argument(
        "command",
        nargs=argparse.REMAINDER,
        metavar="-- COMMAND",
        help="a program and its arguments, or one quoted line for bash",
    )


def main(arguments: argparse.Namespace) -> int:
    argv = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not argv:
        raise HarnessError("invalid", "no command; give one, as in `acp-harness sandbox -- make`")
    cwd = options.workspace(arguments.cwd)
    is_shell_line = len(argv) == 1 and re.search(r"[\s;&|<>$]", argv[0])
    if is_shell_line and not os.path.exists(os.path.join(cwd, argv[0])):
        argv = shell_line(argv[0])
    root = options.start(arguments, options.rows_of(arguments, "acp"))
    try:
        status = asyncio.run(_run(root, cwd, argv))
    except (SandboxUnavailable, SandboxBroken) as error:
        _say(str(error))
        status = NO_SANDBOX
    os._exit(status)  # a thread may still be waiting on our stdin or stdout


def _say(message: str) -> None:
    print(f"acp-harness: {message}", file=sys.stderr, flush=True)


async def _run(root: Scope, cwd: str, argv: list[str]) -> int:
    async with aclosing(root), aclosing(Sandbox(root.get(POLICY)(cwd))) as sandbox:
        if closed := (await probe(sandbox.policy)).out_of_reach:
            _say(f"commands run as the workspace's owner, who cannot reach {', '.join(closed)}")
        # As after `2>&1`: through two pipes, the output would lose its order and split lines.
        merge = os.path.sameopenfile(1, 2)
        try:
            process = await sandbox.spawn(argv, stdin=True, merge=merge)
        except OSError as error:
            _say(f"cannot run {argv[0]}: {error.strerror}")
            return NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_RUNNABLE
        status, output = await _attend(process)
        for refusal in sandbox.refusals(output if status else ""):
            _say(f"the sandbox {refusal.verb} {refusal.with_option}")
        for path in sandbox.tampered():
            _say(f"{path} {TAMPERED}")
        return status


async def _attend(process: Process) -> tuple[int, str]:
    """Relays through pipes, so that the command never holds the caller's terminal or files.

    Our own streams are used from threads: they may be files, or stall, and a signal must not wait.
    """
    interrupted: asyncio.Future[int] = asyncio.get_running_loop().create_future()
    tails = {1: b"", 2: b""}

    def interrupt(number: int) -> None:
        if not interrupted.done():
            interrupted.set_result(-number)

    async def relay(stream: asyncio.StreamReader, fd: int) -> None:
        try:
            while chunk := await stream.read(CHUNK):
                tails[fd] = (tails[fd] + chunk)[-CHUNK:]
                while chunk:
                    chunk = chunk[await in_thread(os.write, fd, chunk) :]
        except OSError:
            interrupt(signal.SIGPIPE)

    on_ending_signals(interrupt)
    assert process.stdin
    feeding = asyncio.create_task(_feed(process.stdin))
    relays = relay(process.stdout, 1), relay(process.stderr, 2)
    relaying: asyncio.Future[Any] = asyncio.gather(*relays)
    ended = asyncio.create_task(process.wait())
    await asyncio.wait([ended, interrupted], return_when=asyncio.FIRST_COMPLETED)
    feeding.cancel()
    await process.kill()
    await asyncio.wait([relaying, interrupted], return_when=asyncio.FIRST_COMPLETED)
    await asyncio.wait([relaying], timeout=LAST_WORDS_SECONDS)
    returncode = interrupted.result() if interrupted.done() else await ended
    output = b"\n".join(tails.values()).decode(errors="replace")
    return (returncode if returncode >= 0 else SIGNALLED - returncode), output


async def _feed(stdin: asyncio.StreamWriter) -> None:
    with suppress(OSError):  # the command need not read it all
        while chunk := await in_thread(os.read, 0, CHUNK):
            stdin.write(chunk)
            await stdin.drain()
    stdin.close()
