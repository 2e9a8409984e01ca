"""Runs each subagent task on another ACP agent: the operator's program, with its rights."""

import asyncio
import os
from functools import partial
from typing import Annotated, Any

import msgspec

from acp_server import client
from acp_server.options import NESTED
from harness_core.api import (
    SANDBOX,
    SECRET_ENV,
    SUBAGENT,
    Call,
    Delegation,
    Plugin,
    Result,
    Scope,
    Session,
    Strict,
    ToolError,
    TurnOption,
    Usage,
    clip,
    events,
    program_path,
    subagent_result,
)

STOP_SECONDS = 0.5
UNCONFINED = "danger-full-access"

_MAX_TOKENS: TurnOption[int] = TurnOption("maxTokens", int)
_MAX_COST: TurnOption[float] = TurnOption("maxCostUsd", float)

Ending = tuple[client.Result[Any], str]  # what the agent got done, and why it stopped


class Config(Strict, frozen=True):
    """The agent gets our environment less the secrets, plus those in `pass_env`, plus `env`."""

    command: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    env: dict[str, str] = {}  # noqa: RUF012 - msgspec copies an empty default
    pass_env: tuple[str, ...] = ()
    seconds: Annotated[float, msgspec.Meta(gt=0)] = 1_800


def apply(scope: Scope, config: Config) -> None:
    running: set[asyncio.Task[None]] = set()

    async def delegate(call: Call[Delegation]) -> Result:
        if call.arguments.fork:
            problem = "this subagent cannot see earlier turns"
            raise ToolError("BAD_ARGUMENTS", problem, "leave out fork, and tell it all it needs")
        if NESTED in os.environ:  # or one with our profile would start copies of itself for ever
            problem = "a subagent cannot start another"
            raise ToolError("SUBAGENT_TOO_DEEP", problem, "do the task yourself")
        outcome: asyncio.Future[Ending] = asyncio.get_running_loop().create_future()
        # A task of its own: the turn need not wait while a slow agent is being closed.
        task = asyncio.create_task(_drive(call, config, outcome))
        running.add(task)
        task.add_done_callback(running.discard)
        try:
            return _report(call, *await outcome)
        except asyncio.CancelledError:
            task.cancel()
            await asyncio.wait([task], timeout=STOP_SECONDS)
            raise

    scope.provide(SUBAGENT, delegate)
    scope.effects.push_async_callback(lambda: asyncio.gather(*running, return_exceptions=True))


async def _drive(call: Call[Delegation], config: Config, outcome: asyncio.Future[Ending]) -> None:
    def refuse(request: client.PermissionRequest) -> bool:
        reason = f"a subagent asked for {clip(request.title or 'a permission', 500)}"
        call.turn.deny(events.Denial("parent", reason, call.tool.name, call.id))
        return False

    try:
        env = _environment(call, config)
        # Not started in the workspace, where it might pick up a .env file or a module.
        async with client.connect(
            command=config.command, env=env, cwd="/", on_permission=refuse
        ) as agent:
            session = await _open_no_wider(agent, call.session)
            answer = await _prompt_within_budget(agent, session, call, config.seconds)
            outcome.set_result((answer, f"it stopped with {answer.stop_reason}"))
    except Exception as error:
        if not outcome.done():
            answer = getattr(error, "result", None) or client.Result()
            outcome.set_result((answer, clip(str(error), 4_000)))


async def _prompt_within_budget(
    agent: client.Agent, session: client.Session, call: Call[Delegation], seconds: float
) -> client.Result[Any]:
    """An agent that takes a limit on tokens or money is given what the turn has left."""
    turn = call.turn
    tokens, dollars = turn.option(_MAX_TOKENS), turn.option(_MAX_COST)
    if tokens and turn.usage:
        tokens -= turn.usage.total
    if dollars:
        dollars -= turn.known_cost_usd
    if any(left is not None and left <= 0 for left in (tokens, dollars)):
        return client.Result(stop_reason="max_tokens")
    takes = agent.offers("session/prompt")
    tokens = tokens if _MAX_TOKENS.name in takes else None
    prompt = partial(session.prompt, call.arguments.prompt, timeout=seconds, max_tokens=tokens)
    if dollars and _MAX_COST.name in takes:
        try:
            return await prompt(max_cost_usd=dollars)
        except client.ClientError as error:
            if error.kind != "invalid":  # as it is, before any step, if no price is known
                raise
    return await prompt()


def _environment(call: Call[Delegation], config: Config) -> dict[str, str]:
    secrets = set(call.session.scope.all(SECRET_ENV))
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name in config.pass_env or not (name in secrets or name.startswith("ACP_HARNESS_"))
    }
    inherited["PATH"] = program_path(call.session.cwd)
    return inherited | config.env | {NESTED: "1"}


async def _open_no_wider(agent: client.Agent, parent: Session) -> client.Session:
    """The client refuses an agent that does not offer to obey a limit that we ask for."""
    mode = parent.scope.get(SANDBOX).policy.mode
    opening = partial(agent.new_session, parent.cwd, tools=parent.spec.tools)
    session = await opening(sandbox=mode if mode == "read-only" else None)
    # Not asked for at once: other agents have no modes, and a narrower one would refuse ours.
    its_mode = session.sandbox and session.sandbox.get("mode")
    if its_mode == UNCONFINED and mode != UNCONFINED:
        return await opening(sandbox=mode)
    return session


def _report(call: Call[Delegation], answer: client.Result[Any], cause: str) -> Result:
    if answer.usage:
        call.turn.spend(Usage(**answer.usage.model_dump(), cost_usd=answer.cost_usd))
    for denial in answer.denials:
        if denial.by != "parent":  # those were recorded as they were refused
            call.turn.deny(msgspec.convert(denial.model_dump(by_alias=True), events.Denial))
    details = {"sessionId": answer.session_id, "log": answer.log}
    return subagent_result(answer.final_message, None if answer.ok else cause, details)


PLUGIN = Plugin(apply, Config, needs=(SANDBOX,), provides=(SUBAGENT,))
