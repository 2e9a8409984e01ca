"""The `bash` tool: one confined command in a fresh shell."""

import errno
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from msgspec import Meta

from harness_core.api import (
    SANDBOX,
    TOOLS,
    Call,
    Key,
    Plugin,
    Result,
    Scope,
    Session,
    Strict,
    Tool,
    ToolError,
    run_shaped,
)
from harness_core.tools.escalation import (
    Justification,
    Permission,
    asks_to_widen,
    record_denial,
    sandbox_for,
    unlisted,
    wider_policy,
)
from sandbox import Sandbox, shell_line

Timeout = Annotated[int, Meta(ge=1_000, le=3_600_000, description="Milliseconds")]


class Arguments(Strict, frozen=True):
    """A command for `bash -c`."""

    command: str
    timeout: Timeout = 120_000
    run_in_background: Annotated[bool, Meta(description="Returns a job id at once")] = False
    sandbox_permissions: Permission = None
    justification: Justification = ""


# Starts a call's command as a job, and says so.
START_JOB: Key[Callable[[Call[Arguments]], Awaitable[Result]]] = Key("start-job")


def ending(exit_code: int | None, signal: int | None) -> str:
    return f"exit code {exit_code}" if signal is None else f"killed by signal {signal}"


def denial_notes(call: Call[Any], output: str, failed: bool, sandbox: Sandbox) -> list[str]:
    return [
        f"The sandbox {refusal.verb} {refusal.what}; {record_denial(call, refusal, sandbox.policy)}"
        for refusal in sandbox.refusals(output if failed else "")
    ]


def with_notes(output: str, *notes: str | None) -> str:
    lines = [f"[{note}]" for note in notes if note]
    if not lines:
        return output
    return "\n".join([output.removesuffix("\n"), *lines] if output else lines)


def _has_jobs(session: Session) -> bool:
    can_manage = {"job_output", "job_kill"} <= session.tools.keys()
    return can_manage and session.scope.find(START_JOB) is not None


def _unlisted(session: Session) -> list[str]:
    return unlisted(session) + ([] if _has_jobs(session) else ["run_in_background"])


def _asks(call: Call[Arguments]) -> str | None:
    if call.arguments.run_in_background and wider_policy(call):
        problem = "a permission lasts for one call, so a background job cannot have it"
        raise ToolError("BAD_ARGUMENTS", problem, "run it in the foreground, with a timeout")
    return asks_to_widen(call)


async def _run(call: Call[Arguments]) -> Result:
    if "\0" in call.arguments.command:
        raise ToolError("BAD_ARGUMENTS", "a command cannot hold NUL", r"write it as printf '\0'")
    try:
        return await (_background if call.arguments.run_in_background else _foreground)(call)
    except OSError as error:
        too_long = error.errno in (errno.E2BIG, errno.EMSGSIZE)
        fix = "put long text in files, in parts" if too_long else "report this if it persists"
        raise ToolError("NOT_STARTED", f"bash did not start ({error.strerror})", fix) from None


async def _background(call: Call[Arguments]) -> Result:
    if not _has_jobs(call.session):
        fix = "run it in the foreground, or end it with & and send its output to a file"
        raise ToolError("NO_JOBS", "this session has no job tools", fix)
    return await call.session.scope.get(START_JOB)(call)


async def _foreground(call: Call[Arguments]) -> Result:
    argv, timeout = shell_line(call.arguments.command), call.arguments.timeout
    async with sandbox_for(call) as sandbox:
        done, output = await run_shaped(call.session, argv, sandbox=sandbox, timeout=timeout / 1000)
    failed = done.exit_code != 0
    text = with_notes(
        output,
        f"stopped at its timeout of {timeout} ms" if done.timed_out else None,
        ending(done.exit_code, done.signal) if failed else None,
        *denial_notes(call, output, failed, sandbox),
    )
    details = {"exitCode": done.exit_code, "signal": done.signal, "timedOut": done.timed_out}
    return Result(text, details=details)


BASH = Tool(
    "bash",
    "Run a command in a fresh shell in the working directory; cd and variables do not persist. "
    "Gives stdout, stderr and any non-zero exit code. Over 24 KB, the start, failures and end.",
    Arguments,
    _run,
    asks=_asks,
    kind="execute",
    unlisted=_unlisted,
)


def apply(scope: Scope, config: object) -> None:
    scope.add(TOOLS, BASH)


PLUGIN = Plugin(apply, needs=(SANDBOX,))
