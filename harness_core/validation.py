"""Plain data to typed values, with errors that say what to write instead."""

import re
from collections.abc import Iterator
from typing import Any, TypeVar, cast, get_args

import msgspec

from harness_core.errors import guess, suggest
from harness_core.text import clip

T = TypeVar("T")

_MISSPELT = re.compile(
    r"(?:Object contains unknown field `(?P<field>.*?)`|Invalid enum value '(?P<value>.*)')"
    r"(?: - at `\$(?P<path>.*)`)?",
    re.DOTALL,
)


class Strict(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Base of plugin configs and tool arguments: a misspelt key is an error."""


def validate(data: object, shape: type[T], *, strict: bool = True, list_keys: bool = True) -> T:
    """`strict=False` also reads numbers and booleans from strings. Raises ValueError.

    Without `list_keys`, the error for an unknown key does not list the known ones.
    """
    try:
        return msgspec.convert(data, shape, strict=strict)
    except msgspec.ValidationError as error:
        problem = clip(str(error), 500)
    if misspelt := _MISSPELT.fullmatch(problem):
        path = re.findall(r"\.(\w+)", misspelt["path"] or "")
        known = list(_names_at(shape, path))
        advise = suggest if list_keys or misspelt["field"] is None else guess
        if known and (fix := advise(misspelt["field"] or misspelt["value"] or "", known)):
            problem += f"; {fix}"
    raise ValueError(problem.replace("`$.", "`"))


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
