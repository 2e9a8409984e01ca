"""The processes in which `schemas.py` runs.

A schema can take any time at all. In a process it holds up no other session, and a cancel can
stop it.
"""

import asyncio
import os
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from typing import Any

import msgspec

from harness_core.api import HarnessError

MAX_AT_ONCE = 8
EXPRESS_SECONDS = 3  # for one more at a time, so that slow schemas keep no quick one waiting
MAX_SECONDS = 10  # of CPU, for one question
MAX_MEGABYTES = 512  # the errors of nested alternatives can double at each level

_PROGRAM = os.path.join(os.path.dirname(__file__), "schemas.py")


class Workers:
    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(MAX_AT_ONCE)
        self._express = asyncio.Lock()
        self._idle: Process | None = None  # one is kept, since starting takes a tenth of a second

    async def problems(self, schema: dict[str, Any], *value: Any) -> list[str]:
        """What is wrong with the schema or, if a value is given, with the value."""
        question = msgspec.json.encode([schema, *value]) + b"\n"
        if self._slots.locked():
            with suppress(TimeoutError):
                async with asyncio.timeout(EXPRESS_SECONDS), self._express:
                    return await self._ask(question)
        async with self._slots:
            return await self._ask(question)

    async def _ask(self, question: bytes) -> list[str]:
        worker, answer = await self._take(), b""
        assert worker.stdin and worker.stdout
        try:
            worker.stdin.write(question)
            answer = await worker.stdout.readline()
        finally:
            if answer and self._idle is None:
                self._idle = worker
            elif worker.returncode is None and not worker.stdout.at_eof():
                await _stop(worker)
        if answer:
            return msgspec.json.decode(answer, type=list[str])
        if await worker.wait() > 0:
            raise HarnessError("internal", "the schema validator failed; its error is on stderr")
        return [f"it takes too much to validate (over {MAX_SECONDS} s or {MAX_MEGABYTES} MB)"]

    async def aclose(self) -> None:
        if self._idle:
            await _stop(self._idle)

    async def _take(self) -> Process:
        worker, self._idle = self._idle, None
        if worker and worker.returncode is None:
            return worker
        # It imports from the places that we do: none that a command can write is among them.
        env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        argv = [sys.executable, "-S", "-P", _PROGRAM, str(MAX_SECONDS), str(MAX_MEGABYTES)]
        return await asyncio.create_subprocess_exec(
            *argv, stdin=PIPE, stdout=PIPE, env=env, start_new_session=True
        )


async def _stop(worker: Process) -> None:
    with suppress(ProcessLookupError):
        worker.kill()
    await worker.wait()
