"""The files that instruct the model: how `instructions` and `skills` both find them.

Those two only look whether there is such a file. All that reads one is imported when there is.
"""

import os

from harness_core.api import Key, Session
from sandbox import find_top, parents, within

_FOLDERS: Key[list[str]] = Key("folders-to-root", inherited=True)


def folders_to_root(session: Session) -> list[str]:
    """From cwd up to the root of its repository; outside a repository, cwd alone."""
    if (folders := session.scope.find(_FOLDERS)) is None:
        cwd = os.path.realpath(session.cwd)
        top = find_top(cwd) or cwd
        folders = [folder for folder in (cwd, *parents(cwd)) if within(folder, top)]
        session.scope.provide(_FOLDERS, folders)
    return folders


def spellings(name: str) -> list[str]:
    """People save `AGENTS.md` as `agents.md` too, and on a Mac never notice."""
    return [name, name.lower(), name.capitalize(), name.upper()]
