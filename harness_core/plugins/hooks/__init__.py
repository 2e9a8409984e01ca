"""Runs the command hooks of a Claude Code or Codex file, confined, in a keeper of their own."""

import os
from typing import Annotated

from msgspec import Meta

from harness_core.api import (
    APPROVAL,
    SANDBOX,
    SESSION_START,
    UNWRITABLE,
    Key,
    Plugin,
    Scope,
    Session,
    Strict,
)
from harness_core.plugins.hooks.attachment import Attachment
from harness_core.plugins.hooks.file import Dialect, read_hooks
from harness_core.plugins.hooks.protection import Protection
from harness_core.plugins.hooks.runner import Runner

_RUNNER: Key[Runner] = Key("hook-runner", inherited=True)


class Config(Strict, frozen=True):
    """A relative `file` is read from each session's cwd.

    `dialect` is `codex` for a file in a `.codex` folder unless set, and otherwise `claude`.
    """

    file: Annotated[str, Meta(min_length=1)]
    dialect: Dialect | None = None


def apply(scope: Scope, config: Config) -> None:
    path = os.path.expanduser(config.file)
    fixed = read_hooks(path, "/", config.dialect) if os.path.isabs(path) else None
    just_read: dict[str, Protection] = {}  # by cwd: a session's sandbox asks first, then `attach`

    def read(cwd: str) -> Protection:
        return Protection(fixed or read_hooks(path, cwd, config.dialect), cwd)

    def frozen_paths(cwd: str) -> list[str]:
        just_read[cwd] = read(cwd)
        return just_read[cwd].paths

    async def attach(session: Session) -> None:
        caller = session.scope.find(_RUNNER)
        known = caller.protection if caller else just_read.pop(session.cwd, None)
        session.scope.provide(
            _RUNNER, runner := Runner(session, known or read(session.cwd), caller)
        )
        Attachment(session, runner).attach()

    scope.add(UNWRITABLE, frozen_paths)
    scope.add(SESSION_START, attach)


PLUGIN = Plugin(apply, Config, needs=(SANDBOX, APPROVAL))
