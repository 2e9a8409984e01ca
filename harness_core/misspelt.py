"""What to write instead, when msgspec rejects a key or a choice."""

import re
from collections.abc import Iterator
from typing import Any, cast, get_args

import msgspec

from harness_core.errors import guess, suggest

_MISSPELT = re.compile(
    r"(?:Object contains unknown field `(?P<field>.*?)`|Invalid enum value '(?P<value>.*)')"
    r"(?: - at `\$(?P<path>.*)`)?",
    re.DOTALL,
)


def fix_for(problem: str, shape: Any, list_keys: bool) -> str:
    """Only a hint, and "" if there is none."""
    if not (misspelt := _MISSPELT.fullmatch(problem)):
        return ""
    known = list(_names_at(shape, re.findall(r"\.(\w+)", misspelt["path"] or "")))
    advise = suggest if list_keys or misspelt["field"] is None else guess
    return advise(misspelt["field"] or misspelt["value"] or "", known) if known else ""


def _names_at(shape: Any, path: list[str]) -> Iterator[str]:
    """The keys or literal values that `shape` allows at `path`."""
    if isinstance(shape, str):
        yield shape
    elif isinstance(shape, msgspec.StructMeta):
        for field in msgspec.structs.fields(cast("type[msgspec.Struct]", shape)):
            if not path:
                yield field.encode_name
            elif field.encode_name == path[0]:
                yield from _names_at(field.type, path[1:])
    else:
        for member in get_args(shape):
            yield from _names_at(member, path)
