"""Messages for the operator, on stderr. A run without trouble never imports structlog."""

import logging
import sys
from functools import cache
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

LEVELS = {"debug": logging.DEBUG, "warning": logging.WARNING, "error": logging.ERROR}
_threshold = logging.WARNING


def set_level(name: str) -> None:
    global _threshold
    _threshold = LEVELS[name]
    logger.cache_clear()


def debug(message: str, **fields: object) -> None:
    if _threshold <= logging.DEBUG:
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
