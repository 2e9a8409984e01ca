"""What a subagent is asked, what it inherits from its caller, and what it gives back.

It inherits what `subagent_spec` names, and each service whose `Key` is marked `inherited`.
What it spends and is refused counts for every turn in `Turn.lineage`.
"""

from typing import Annotated, Any

from msgspec import Meta

from harness_core.agent.seams import MODEL
from harness_core.agent.session import Past, SessionSpec
from harness_core.agent.tool import Result
from harness_core.agent.turn import Turn
from harness_core.validation import Strict


class Delegation(Strict, frozen=True):
    """A task for a subagent."""

    prompt: Annotated[str, Meta(description="The whole task, and what to report")]
    fork: Annotated[bool, Meta(description="Show it the turns before this one")] = False


def subagent_spec(caller: Turn, *, fork: bool) -> SessionSpec:
    """With `fork`, it also sees the turns before the caller's. It has no parent to ask."""
    from harness_core.agent.past import finished_turns

    session = caller.session
    past = Past(session.log.header, session.log.history)
    return SessionSpec(
        session.cwd,
        model=session.scope.get(MODEL).name,
        instructions=session.spec.instructions,
        sandbox=session.spec.sandbox,
        tools=list(session.tools),
        caller=caller,
        wording=session.log.state.request_header,  # so that it reads its caller's cache
        past=finished_turns(past) if fork else None,
    )


def subagent_result(answer: str, failure: str | None, details: dict[str, Any]) -> Result:
    """`answer` is the child's last message; `failure` says why its turn did not end normally."""
    if failure is None and answer.strip():
        return Result(answer, details=details)
    cause = failure or "it gave no answer"
    text = f"Error: the subagent did not finish ({cause}); it may have changed files."
    if answer.strip():
        text += f" Its last message was:\n{answer}"
    return Result(text, is_error=True, code="SUBAGENT_FAILED", details=details)
