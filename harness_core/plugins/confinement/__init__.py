"""Gives each session its sandbox. Where none works, the session does not start."""

import os
import re
import sys
from functools import cache
from typing import Annotated

import msgspec

from harness_core.api import (
    HOME,
    POLICY,
    PRE_STEP,
    READABLE,
    SANDBOX,
    SANDBOX_REPORT,
    SECRET_ENV,
    SESSION_START,
    TURN,
    UNWRITABLE,
    HarnessError,
    Key,
    Next,
    Plugin,
    Scope,
    Session,
    StopReason,
    Strict,
    Turn,
    events,
    well_formed,
)
from sandbox import MODES, TAMPERED, Mode, Policy, Report, Sandbox, identity, probe, within_any

_WORKSPACE: Key[tuple[int, int] | None] = Key("workspace")
_SESSION_POLICY: Key[Policy] = Key("session-policy", inherited=True)
_real = cache(os.path.realpath)


class Config(Strict, frozen=True):
    mode: Mode = "workspace-write"
    network: bool = False
    allow_ports: tuple[Annotated[int, msgspec.Meta(ge=1, le=65535)], ...] = ()
    allow_hosts: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    pass_env: tuple[str, ...] = ()


class ReadOnlyConfig(Config, frozen=True):
    mode: Mode = "read-only"


def apply(scope: Scope, config: Config) -> None:
    writable = tuple(map(_existing, config.writable))
    readable = tuple(map(_existing, config.readable))
    hosts = tuple(map(_host_glob, config.allow_hosts))

    def policy_for(cwd: str) -> Policy:
        return Policy(
            cwd=cwd,
            mode=config.mode,
            network=config.network,
            ports=config.allow_ports,
            hosts=hosts,
            writable=writable,
            readable=(*readable, *(path for paths in scope.all(READABLE) for path in paths(cwd))),
            pass_env=config.pass_env,
            hidden=(scope.get(HOME),),
            unwritable=tuple(path for paths in scope.all(UNWRITABLE) for path in paths(cwd)),
            secret_env=tuple(scope.all(SECRET_ENV)),
        )

    def policy_of(session: Session) -> Policy:
        mode = session.spec.sandbox or config.mode
        if MODES.index(mode) > MODES.index(config.mode):
            problem = f"a session can narrow the server's sandbox ({config.mode}), not widen it"
            raise HarnessError("invalid", f"{problem}; start the server with --sandbox {mode}")
        return msgspec.structs.replace(policy_for(session.cwd), mode=mode)

    async def confine(session: Session) -> None:
        if policy := session.scope.find(_SESSION_POLICY):  # a subagent has its caller's
            report = await probe(policy)
        else:
            policy, report = await _with_own_code_frozen(policy_of(session))
        sandbox = Sandbox(policy)
        session.scope.effects.push_async_callback(sandbox.aclose)
        session.scope.provide(SANDBOX, sandbox)
        session.scope.provide(_SESSION_POLICY, sandbox.policy)
        session.scope.provide(SANDBOX_REPORT, report)
        session.scope.provide(_WORKSPACE, identity(session.cwd))
        withheld = tuple(map(well_formed, sandbox.withheld_env))
        session.log.append(
            events.SandboxMode(
                policy.mode,
                report.backend,
                report.enforcement,
                report.gaps,
                policy.network,
                withheld,
            )
        )

    scope.provide(POLICY, policy_for)
    scope.add(SESSION_START, confine)
    scope.add(TURN, _watch_workspace)
    scope.add(PRE_STEP, _in_same_workspace)


async def _with_own_code_frozen(policy: Policy) -> tuple[Policy, Report]:
    """What must be frozen depends on the mode, which a session may have narrowed."""
    if own_code := _writable_own_code(policy):
        frozen = dict.fromkeys((*policy.unwritable, *own_code))
        policy = msgspec.structs.replace(policy, unwritable=tuple(frozen))
    report = await probe(policy)
    if own_code and "unwritable-paths" in report.gaps:
        problem = f"commands could rewrite acp-harness itself, in {own_code[0]}"
        raise HarnessError("sandbox", f"{problem}; install it elsewhere than the workspace")
    return policy, report


def _writable_own_code(policy: Policy) -> list[str]:
    writable = (policy.cwd, *policy.writable) if policy.mode == "workspace-write" else ()
    folders = [os.path.realpath(folder) for folder in writable]
    if not any(within_any(_real(place), folders) for place in (*sys.path, sys.prefix, __file__)):
        return []
    from harness_core.plugins.confinement.own_code import secure_imports

    return secure_imports(folders)


async def _watch_workspace(turn: Turn, proceed: Next[Turn, StopReason]) -> StopReason:
    _require_same_workspace(turn.session)
    try:
        stop = await proceed(turn)
        _require_same_workspace(turn.session)
        return stop
    finally:  # reported and never reverted: the parent itself may have made the change
        sandbox = turn.session.scope.get(SANDBOX)
        for path in sandbox.tampered():
            turn.deny(events.Denial("sandbox", f"{path} {TAMPERED}"))
        for refusal in sandbox.refusals():  # of hooks, and of what runs in the background
            turn.deny(events.Denial("sandbox", refusal.what))


async def _in_same_workspace(
    turn: Turn, proceed: Next[Turn, StopReason | None]
) -> StopReason | None:
    _require_same_workspace(turn.session)
    return await proceed(turn)


def _require_same_workspace(session: Session) -> None:
    """The keeper stays in the old folder, so that is where commands and checks would run."""
    if identity(session.cwd) != session.scope.find(_WORKSPACE):
        raise HarnessError("sandbox", f"{session.cwd} was removed or replaced; open a new session")


def _host_glob(glob: str) -> str:
    if not re.fullmatch(r"[\w*?.\[\]-]+", glob, re.ASCII):
        raise ValueError(f"{glob!r} is no host; give a name alone, such as '*.pypi.org'")
    return glob


def _existing(path: str) -> str:
    if not os.path.exists(path := os.path.expanduser(path)):
        raise ValueError(f"{path!r} does not exist; create it, or leave it out")
    return os.path.abspath(path)


PLUGIN = Plugin(apply, Config, needs=(HOME,), provides=(POLICY, SANDBOX, SANDBOX_REPORT))
# A default and not a config value, so that a patch which says nothing of the mode cannot widen it.
READ_ONLY = Plugin(apply, ReadOnlyConfig, needs=PLUGIN.needs, provides=PLUGIN.provides)
