"""What the sandbox refused, and how one call gets a wider one if the parent agrees."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from harness_core.api import NOBODY_TO_ASK, SANDBOX, Call, Session, ToolError, clip, events
from sandbox import MODES, Policy, Refusal, Sandbox

_WHEN = Meta(description="Only to retry after a sandbox denial")
Permission = Annotated[Literal["workspace-write", "network", "danger-full-access"] | None, _WHEN]
FilePermission = Annotated[Literal["workspace-write", "danger-full-access"] | None, _WHEN]
Justification = Annotated[str, Meta(description="Why it needs that")]


def unlisted(session: Session) -> list[str]:
    """The arguments that would only waste a step, since every request is refused."""
    return ["sandbox_permissions", "justification"] if session.scope.find(NOBODY_TO_ASK) else []


def may_ever_write(session: Session) -> bool:
    read_only = session.scope.get(SANDBOX).policy.mode == "read-only"
    return not (read_only and session.scope.find(NOBODY_TO_ASK))


def wider_policy(call: Call[Any]) -> Policy | None:
    """The policy that the call wants, unless the session already has all of it."""
    policy = call.session.scope.get(SANDBOX).policy
    wanted = call.arguments.sandbox_permissions
    if wanted is None or not policy.confined:
        return None
    if wanted == "network":
        return None if policy.network else replace(policy, network=True)
    return replace(policy, mode=wanted) if MODES.index(wanted) > MODES.index(policy.mode) else None


def asks_to_widen(call: Call[Any]) -> str | None:
    if wider_policy(call) is None:
        return None
    wanted, why = call.arguments.sandbox_permissions, call.arguments.justification.strip()
    if not (why or call.session.scope.find(NOBODY_TO_ASK)):
        problem = f"sandbox_permissions={wanted} needs a justification"
        fix = "send the call again with `justification`: why it needs that, in one sentence"
        raise ToolError("NO_JUSTIFICATION", problem, fix)
    return f"run once with {wanted} ({why})"


@asynccontextmanager
async def sandbox_for(call: Call[Any]) -> AsyncIterator[Sandbox]:
    """A wider sandbox ends with the call, and so does everything that was started in it."""
    own = call.session.scope.get(SANDBOX)
    policy = wider_policy(call) if call.approved else None
    if policy is None:
        yield own
        return
    wider = own.derive(policy)
    try:
        yield wider
    finally:
        await wider.aclose()


def record_denial(call: Call[Any], refusal: Refusal, policy: Policy) -> str:
    """Add to the turn's denials, and return what the model can do about it."""
    reason = clip(refusal.what, 2_000)
    call.turn.deny(events.Denial("sandbox", reason, call.tool.name, call.id, refusal.inferred))
    if refusal.of_network:
        instead = f"keep to {', '.join(policy.hosts)}" if policy.hosts else "work offline"
        permission = '"network"'
    elif policy.mode == "read-only":
        instead = "use $TMPDIR for scratch files"
        permission = '"workspace-write" (or "danger-full-access", outside the working directory)'
    else:
        instead = "use another path, in the working directory or $TMPDIR"
        permission = '"danger-full-access"'
    if call.session.scope.find(NOBODY_TO_ASK):
        return f"{instead}, or say in your answer what could not be done"
    retry = "retry" if hasattr(call.arguments, "sandbox_permissions") else "use bash"
    return (
        f"{instead}, or if the task needs this, {retry} with "
        f"sandbox_permissions={permission} and a justification"
    )
