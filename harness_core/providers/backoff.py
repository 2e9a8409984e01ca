"""Whether a failed request gets another attempt, and after what wait."""

import random
from collections import Counter

from harness_core.api import HarnessError
from harness_core.providers.retry import Config

MAX_DOUBLINGS = 5
JITTER = 0.3


def wait_or_raise(error: HarnessError, failures: Counter[str], config: Config) -> float:
    """Counts the error among the request's `failures`. Another plugin's model may have made it."""
    allowed = {
        "provider": config.attempts,
        "rate_limit": config.rate_limit_attempts,
        "timeout": config.timeout_attempts,
    }
    if not error.retryable or error.kind not in allowed:
        raise error
    cause = "rate_limit" if getattr(error, "overloaded", False) else error.kind
    failures[cause] += 1
    asked: float | None = getattr(error, "retry_after", None)
    if asked and asked > config.max_retry_after_seconds:
        note = f"it asks for a wait of {asked:.0f} s"
    elif failures[cause] >= allowed[cause]:
        note = f"gave up at attempt {failures.total()}"
    else:
        return wait_after(failures.total(), asked, config)
    raise HarnessError(error.kind, f"{error} ({note})", retryable=True) from None


def wait_after(failures: int, asked: float | None, config: Config) -> float:
    """A provider can ask for a longer wait, never for a shorter one."""
    back_off: float = config.first_wait_seconds * 2 ** min(failures - 1, MAX_DOUBLINGS)
    return max(back_off, asked or 0) * random.uniform(1, 1 + JITTER)
