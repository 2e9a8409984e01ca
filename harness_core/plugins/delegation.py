"""The seam between the `subagent` tool and whatever runs its tasks."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from msgspec import Meta

from harness_core.agent.tool import Call, Result
from harness_core.kernel import Key
from harness_core.validation import Strict


class Delegation(Strict, frozen=True):
    """A task for a subagent."""

    prompt: Annotated[str, Meta(description="The whole task, and what to report")]
    fork: Annotated[bool, Meta(description="Show it the turns before this one")] = False


# Runs a task to its end. When cancelled, it stops the child before it returns.
SUBAGENT: Key[Callable[[Call[Delegation]], Awaitable[Result]]] = Key("subagent")
