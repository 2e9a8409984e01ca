"""Subagents: the seam between `tool` and what runs its tasks, by default `local`."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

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


def subagent_result(answer: str, failure: str | None, details: dict[str, Any]) -> Result:
    """`answer` is the child's last message; `failure` says why its turn did not end normally."""
    if failure is None and answer.strip():
        return Result(answer, details=details)
    cause = failure or "it gave no answer"
    text = f"Error: the subagent did not finish ({cause}); it may have changed files."
    if answer.strip():
        text += f" Its last message was:\n{answer}"
    return Result(text, is_error=True, code="SUBAGENT_FAILED", details=details)
