"""The one failure that parents see: programs read its kind, people its message."""

from collections.abc import Iterable
from typing import Literal

from harness_core.diagnostics import logger

ErrorKind = Literal[
    "auth",
    "quota",
    "rate_limit",
    "provider",
    "context_overflow",
    "storage",
    "sandbox",
    "timeout",
    "output_invalid",
    "check_failed",
    "setup_failed",
    "busy",
    "invalid",  # what a request asked for
    "config",  # what the operator set up
    "interrupted",  # the process died in mid-turn; seen only in repaired logs
    "internal",
]


class HarnessError(Exception):
    """The message alone names cause and fix. `retryable`: the same request may work later."""

    def __init__(self, kind: ErrorKind, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.kind: ErrorKind = kind
        self.retryable = retryable


def as_harness_error(error: BaseException) -> HarnessError:
    from sandbox import SandboxBroken, SandboxUnavailable  # readers of logs need no asyncio

    if isinstance(error, HarnessError):
        return error
    if isinstance(error, SandboxBroken | SandboxUnavailable):
        return HarnessError("sandbox", str(error))
    logger().error("unexpected failure", exc_info=error)
    return HarnessError(
        "internal",
        f"acp-harness or a plugin failed with {type(error).__name__}: {error}. "
        "Please report it with the traceback from stderr.",
    )


def guess(name: str, known: Iterable[str]) -> str:
    """The question that names the nearest match of a misspelt name, or "" if none is near."""
    from difflib import get_close_matches

    nearest = get_close_matches(name[:100].lower(), sorted(known), n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else ""


def suggest(name: str, known: Iterable[str]) -> str:
    """The fix for a misspelt name: the nearest match, or else all the choices."""
    choices = sorted(known)
    return guess(name, choices) or f"choose from: {', '.join(choices)}"
