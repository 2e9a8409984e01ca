"""Messages for the operator, on stderr. A run without trouble never imports structlog."""

import sys
from functools import cache
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

LEVELS = ("debug", "warning", "error")
_threshold = "warning"


def set_level(name: str) -> None:
    global _threshold
    _threshold = name
    logger.cache_clear()


def debug(message: str, **fields: object) -> None:
    if _threshold == "debug":
        logger().debug(message, **fields)


@cache
def logger() -> "FilteringBoundLogger":
    import structlog

    wrapped = structlog.wrap_logger(
        structlog.WriteLogger(sys.stderr),
        wrapper_class=structlog.make_filtering_bound_logger(_threshold),
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ],
    )
    return cast("FilteringBoundLogger", wrapped)
