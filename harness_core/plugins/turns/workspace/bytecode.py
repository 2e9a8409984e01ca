"""Python trusts bytecode while its source has the same size and whole second of modification."""

import os
from contextlib import suppress
from functools import partial

from harness_core.api import SANDBOX, Session
from harness_core.plugins.turns.workspace.tree import (
    DEPENDENCIES,
    MAX_DEPTH,
    UNWATCHED,
    Tree,
    source_of,
    with_tree,
)

_CLOCK_SLACK_MS = 20  # a file's times come from a coarser clock


async def remove_doubtful_bytecode(session: Session, named: set[str]) -> None:
    """All that was written during the session, or before its source last changed.

    Dependency folders are passed over, unless they are `named`.
    """
    since = (session.log.header.created_at - _CLOCK_SLACK_MS) * 1_000_000
    search = partial(_doubtful, since, (DEPENDENCIES | UNWATCHED) - named)
    for path in await with_tree(os.path.realpath(session.cwd), search):
        with suppress(OSError):  # then the session could not have written it
            await session.scope.get(SANDBOX).remove(path)


def _doubtful(since: int, skipped: set[str], tree: Tree) -> list[str]:
    found, pending = [], [""]
    while pending:
        prefix = pending.pop()
        with suppress(OSError), os.scandir(tree.folder(prefix)) as listing:
            for each in listing:
                if each.name == "__pycache__" or each.name.endswith(".pyc"):
                    found.append(prefix + each.name)
                wanted = each.name not in skipped and prefix.count("/") < MAX_DEPTH
                if wanted and each.is_dir(follow_symlinks=False):
                    pending.append(f"{prefix}{each.name}/")

    def is_doubtful(path: str) -> bool:
        if not (entry := tree.look(path)) or entry.is_folder:
            return False
        if path.endswith("__pycache__"):  # a link, behind which we do not look
            return entry.ctime >= since
        source = (name := source_of(path)) and tree.look(name)
        return bool(source and (entry.ctime >= since or source.ctime >= entry.ctime))

    return list(filter(is_doubtful, found))
