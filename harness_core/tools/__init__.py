"""The tools that work on the machine, all through the sandbox, and the system prompt."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def on_first_use(module: str, function: str) -> Callable[..., Any]:
    """A function of this package, imported at its first call: a tool costs little until then."""
    return lambda call: getattr(import_module(f"{__name__}.{module}"), function)(call)
