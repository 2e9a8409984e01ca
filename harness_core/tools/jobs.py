"""Background commands: `run_in_background`, `job_output`, `job_list` and `job_kill`.

Jobs run in the session's own sandbox, so its other commands can reach them, and they die with it.
"""

from functools import partial
from typing import Annotated

from msgspec import Meta

from harness_core.api import SANDBOX, TOOLS, Plugin, Scope, Strict, Tool
from harness_core.tools import bash, on_first_use


class Named(Strict, frozen=True):
    """One job."""

    job_id: str


class Output(Named, frozen=True):
    """One job, and how long to wait for it."""

    wait: Annotated[bool, Meta(description="Until it ends, or the timeout")] = False
    timeout: bash.Timeout = 30_000


_body = partial(on_first_use, "job_control")

JOB_OUTPUT = Tool(
    "job_output", "Get a background job's new output and status.", Output, _body("output")
)
JOB_LIST = Tool("job_list", "List the background jobs.", Strict, _body("listing"))
JOB_KILL = Tool("job_kill", "Stop a background job.", Named, _body("kill"), kind="execute")


def apply(scope: Scope, config: object) -> None:
    scope.provide(bash.START_JOB, _body("start"))
    for tool in (JOB_OUTPUT, JOB_LIST, JOB_KILL):
        scope.add(TOOLS, tool)


PLUGIN = Plugin(apply, needs=(SANDBOX,), provides=(bash.START_JOB,))
