"""The jobs of a session: starting them, reading them and stopping them."""

import asyncio
import codecs
import time
from contextlib import closing
from typing import Any

from harness_core.api import SANDBOX, Call, Key, Result, Session, ToolError, clip, new_output
from harness_core.tools import bash
from harness_core.tools.disk import stream_chunks
from harness_core.tools.jobs import Named, Output
from sandbox import Process, SandboxBroken, shell_line

MAX_RUNNING = 16
MAX_REMEMBERED = 64
_DRAIN_SECONDS = 0.2
_FLOOD_BYTES = 1 << 15
_FLOOD_PAUSE_SECONDS = 0.01


class Job:
    def __init__(self, session: Session, number: int, command: str, process: Process) -> None:
        self.number = number
        self.id = f"job-{number}"
        self.command = clip(" ".join(command.split()), 200)
        self.process = process
        self.status = "running"
        self.exit_code: int | None = None
        self._session = session
        self._started = time.monotonic()
        self._unread = new_output(session)
        self.reading = asyncio.create_task(self._read())
        self.ended = asyncio.create_task(self._await_end())

    def describe(self) -> str:
        """With the time, so that waiting for a quiet job is not taken for going in circles."""
        running = self.status == "running"
        return f"running for {time.monotonic() - self._started:.0f} s" if running else self.status

    async def take_output(self) -> str:
        """What is new since the last time."""
        with closing(self._unread) as taken:
            self._unread = new_output(self._session)
            return await taken.shaped(succeeded=self.exit_code == 0)

    def forget(self) -> None:
        self.reading.cancel()
        self.ended.cancel()
        self._unread.close()

    async def _read(self) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        async for chunk in stream_chunks(self.process.stdout):
            await self._unread.add_in_turn(decoder.decode(chunk))
            if len(chunk) > _FLOOD_BYTES:  # or a forgotten `yes` would take a core for ever
                await asyncio.sleep(_FLOOD_PAUSE_SECONDS)

    async def _await_end(self) -> None:
        try:
            code = await self.process.wait()
        except SandboxBroken:
            self.status = "lost with its sandbox"
            return
        await asyncio.wait([self.reading], timeout=_DRAIN_SECONDS)  # descendants may hold the pipe
        self.exit_code = code if code >= 0 else None
        self.status = bash.ending(self.exit_code, -code if code < 0 else None)


_JOBS: Key[dict[str, Job]] = Key("jobs")  # oldest first


def _jobs_of(session: Session) -> dict[str, Job]:
    if session.scope.find(_JOBS) is None:
        jobs: dict[str, Job] = {}
        session.scope.provide(_JOBS, jobs)
        session.scope.effects.callback(_forget_all, jobs)
    return session.scope.get(_JOBS)


def _forget_all(jobs: dict[str, Job]) -> None:
    for job in jobs.values():
        job.forget()


async def start(call: Call[bash.Arguments]) -> Result:
    jobs = _jobs_of(call.session)
    over = [job for job in jobs.values() if job.ended.done() and job.reading.done()]
    if len(jobs) - len(over) >= MAX_RUNNING:
        problem = f"{MAX_RUNNING} jobs are running"
        raise ToolError("TOO_MANY_JOBS", problem, "stop one with job_kill, or wait for one")
    argv = shell_line(call.arguments.command)
    process = await call.session.scope.get(SANDBOX).spawn(argv, merge=True)
    number = 1 + max((job.number for job in jobs.values()), default=0)
    if len(jobs) == MAX_REMEMBERED:
        jobs.pop(over[0].id).forget()
    job = Job(call.session, number, call.arguments.command, process)
    jobs[job.id] = job
    return Result(f"Started {job.id}.", details={"exitCode": None, "jobId": job.id})


def _named(call: Call[Any]) -> Job:
    if job := _jobs_of(call.session).get(call.arguments.job_id):
        return job
    problem = f"there is no job {clip(call.arguments.job_id, 100)!r}"
    raise ToolError("UNKNOWN_JOB", problem, "see job_list; jobs end with their session")


async def _report(call: Call[Any], job: Job) -> Result:
    new = await job.take_output()
    sandbox = call.session.scope.get(SANDBOX)
    text = bash.with_notes(
        new,
        f"{job.id}: {job.describe()}",
        *bash.denial_notes(call, new, bool(job.exit_code), sandbox),
    )
    return Result(text, details={"exitCode": job.exit_code, "jobId": job.id})


async def output(call: Call[Output]) -> Result:
    job = _named(call)
    if call.arguments.wait:
        await asyncio.wait([job.ended], timeout=call.arguments.timeout / 1000)
    return await _report(call, job)


async def kill(call: Call[Named]) -> Result:
    job = _named(call)
    await job.process.kill()
    await asyncio.wait([job.ended, job.reading], timeout=5 * _DRAIN_SECONDS)
    return await _report(call, job)


async def listing(call: Call[Any]) -> str:
    jobs = _jobs_of(call.session).values()
    return "\n".join(f"{job.id} ({job.status}): {job.command}" for job in jobs) or "No jobs."
