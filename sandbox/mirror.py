"""A cache of the host's, rebuilt from links so that commands can add to it."""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Callable

from sandbox.link_tree import LinkTree

_COPIED_BYTES, _COPIED_BYTES_AT_TOP = 4096, 1 << 20
# With it, Maven ignores what came from a mirror that only a hidden settings.xml names.
_MAVEN_ORIGINS = "_remote.repositories"


def mirror(tree: LinkTree, host: str, path: str, whole: str, hidden: Callable[[str], bool]) -> bool:
    """Folders are made anew, unless they match `whole`. Small files are copied, since tools
    rewrite their indexes and locks in place. All the rest is linked. False if time ran out."""
    pending = [""] if tree.make_folder(path) else []
    while pending and time.monotonic() < tree.deadline:
        folder = pending.pop()
        limit = _COPIED_BYTES if folder else _COPIED_BYTES_AT_TOP
        with contextlib.suppress(OSError), os.scandir(f"{host}/{folder}") as listing:
            for entry in listing:
                name = folder + entry.name
                if entry.name == _MAVEN_ORIGINS or (not folder and hidden(entry.path)):
                    continue
                if entry.is_dir(follow_symlinks=False) and not re.fullmatch(whole, name):
                    os.mkdir(f"{path}/{name}")
                    pending.append(f"{name}/")
                elif entry.is_file(follow_symlinks=False) and entry.stat().st_size <= limit:
                    shutil.copyfile(entry.path, f"{path}/{name}", follow_symlinks=False)
                else:
                    os.symlink(entry.path, f"{path}/{name}")
    return not pending
