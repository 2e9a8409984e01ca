"""The `read`, `write` and `edit` tools. A file is changed only as the session last saw it."""

import os
from typing import Annotated, Any

from msgspec import Meta

from harness_core.api import SANDBOX, TOOLS, Call, Plugin, Scope, Strict, Tool
from harness_core.tools import on_first_use
from harness_core.tools.escalation import (
    FilePermission,
    Justification,
    asks_to_widen,
    may_ever_write,
    unlisted,
)

READ_LINES = 2_000

FilePath = Annotated[str, Meta(min_length=1)]


class Read(Strict, frozen=True):
    """A range of lines."""

    file_path: FilePath
    offset: Annotated[int, Meta(ge=0, description="First line")] = 1
    limit: Annotated[int, Meta(ge=1)] = READ_LINES


class Write(Strict, frozen=True):
    """A whole file."""

    file_path: FilePath
    content: str
    sandbox_permissions: FilePermission = None
    justification: Justification = ""


class Edit(Strict, frozen=True):
    """One replacement."""

    file_path: FilePath
    old_string: Annotated[str, Meta(min_length=1)]
    new_string: str
    replace_all: bool = False
    sandbox_permissions: FilePermission = None
    justification: Justification = ""


def _target(call: Call[Any]) -> list[str]:
    """With links followed: a parent must see the file that is really meant."""
    from harness_core.tools.disk import printable

    path = call.locate(call.arguments.file_path)
    return [] if "\0" in path else [printable(os.path.realpath(path))]


READ = Tool(
    "read",
    "Read a text file (each line after its number and a tab), view an image, or list a folder.",
    Read,
    on_first_use("reading", "read"),
    overlaps=True,
    kind="read",
    paths=_target,
)
WRITE = Tool(
    "write",
    "Create a file and its folders, or replace a file that you have read whole.",
    Write,
    on_first_use("writing", "write"),
    asks=asks_to_widen,
    kind="edit",
    paths=_target,
    offered=may_ever_write,
    unlisted=unlisted,
)
EDIT = Tool(
    "edit",
    "Replace exact text in a file. old_string must occur once, unless replace_all is set.",
    Edit,
    on_first_use("writing", "edit"),
    asks=asks_to_widen,
    kind="edit",
    paths=_target,
    offered=may_ever_write,
    unlisted=unlisted,
)


def apply(scope: Scope, config: object) -> None:
    for tool in (READ, WRITE, EDIT):
        scope.add(TOOLS, tool)


PLUGIN = Plugin(apply, needs=(SANDBOX,))
