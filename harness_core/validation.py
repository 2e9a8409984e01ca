"""Plain data to typed values, with errors that say what to write instead."""

from typing import TypeVar

import msgspec

from harness_core.text import clip

T = TypeVar("T")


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
    from harness_core.misspelt import fix_for

    if fix := fix_for(problem, shape, list_keys):
        problem += f"; {fix}"
    raise ValueError(problem.replace("`$.", "`"))
