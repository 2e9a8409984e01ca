"""The part of `run` that starts from a stored log: --resume, --fork and --replay."""

import argparse
from typing import TYPE_CHECKING

from acp_server import options
from harness_core.api import ARCHIVE, Scope, SessionSpec, finished_turns, spec_for
from harness_core.profiles.rows import Row
from harness_core.providers.routes import secret_variables

if TYPE_CHECKING:
    from harness_core.plugins.replay.outcome import Replayed


def continued(root: Scope, arguments: argparse.Namespace) -> SessionSpec:
    if arguments.resume is None:
        past = finished_turns(root.get(ARCHIVE).read(arguments.fork), arguments.at_turn)
    else:
        past = root.get(ARCHIVE).resume(arguments.resume)
    cwd = None if arguments.cwd is None else options.absolute(arguments.cwd)
    return spec_for(root, past, cwd=cwd, sandbox_given=_sandbox_given(arguments))


def set_up_replay(rows: dict[str, Row]) -> None:
    """A replay needs no provider and no key, and its commands must still get none."""
    row, keys = rows["provider"], secret_variables()
    row.plugin, row.config, row.settings = "harness_core.plugins.replay", {"secret_env": keys}, []
    rows.pop("compaction", None)  # the replies are fixed, whatever the model would see
    if "approval" in rows:  # the replay plays the recorded parent too, and refuses
        rows["approval"].config = {"policy": "ask"}


async def replayed(root: Scope, arguments: argparse.Namespace, setup: str | None) -> "Replayed":
    from harness_core.plugins.replay import replay

    cwd = options.absolute(arguments.cwd or ".")
    sandbox_given = _sandbox_given(arguments)
    return await replay(root, arguments.replay, cwd, sandbox_given=sandbox_given, setup=setup)


def _sandbox_given(arguments: argparse.Namespace) -> bool:
    return options.SANDBOX_MODE.read(arguments) is not None
