"""Runs each subagent as a child session in this process, with a log of its own."""

import asyncio

from harness_core.api import (
    MODEL,
    Call,
    Past,
    Plugin,
    Result,
    Scope,
    Session,
    SessionSpec,
    Turn,
    open_session,
)
from harness_core.plugins.subagents import SUBAGENT, Delegation, subagent_result


async def _run_child(root: Scope, call: Call[Delegation]) -> Result:
    parent = call.session
    spec = SessionSpec(
        parent.cwd,
        model=parent.scope.get(MODEL).name,
        instructions=parent.spec.instructions,
        sandbox=parent.spec.sandbox,
        tools=list(parent.tools),
        caller=call.turn,
        past=await _finished_turns(parent) if call.arguments.fork else None,
    )
    child = await open_session(root, spec)
    try:
        turn = child.start_turn(call.arguments.prompt)
        await turn.finished()
    finally:
        await asyncio.shield(child.aclose())
    return _report(turn)


async def _finished_turns(session: Session) -> Past:
    from harness_core.store.catalog import open_log
    from harness_core.store.past import fork

    return await asyncio.to_thread(fork, open_log(session.log.location, session.id))


def _report(turn: Turn) -> Result:
    details = {"sessionId": turn.session.id, "log": turn.session.log.location}
    answer = turn.final_message.content if turn.final_message else ""
    if turn.error and turn.error.kind in ("storage", "sandbox"):
        raise turn.error  # no model can work around these, so the parent must hear of them
    failure = str(turn.error or f"it stopped with {turn.limit or turn.stop_reason}")
    return subagent_result(answer, None if turn.stop_reason == "end_turn" else failure, details)


def apply(scope: Scope, config: object) -> None:
    scope.provide(SUBAGENT, lambda call: _run_child(scope, call))


PLUGIN = Plugin(apply, provides=(SUBAGENT,))
