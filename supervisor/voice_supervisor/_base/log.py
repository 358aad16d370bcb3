"""Structured events on the standard `voice_supervisor` logger. Nothing global is configured."""

import asyncio
import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from . import secrets

log: structlog.stdlib.BoundLogger = structlog.wrap_logger(
    logging.getLogger("voice_supervisor"),
    processors=[
        structlog.stdlib.filter_by_level,
        lambda _, __, event: {**event, "stacklevel": 4},  # our line, and not structlog's
        structlog.stdlib.render_to_log_kwargs,
    ],
    wrapper_class=structlog.stdlib.BoundLogger,
    context_class=dict,
)


def describe(error: BaseException, *, with_message: bool = False) -> dict[str, str]:
    """Log fields for an exception. Its message may quote the caller, so it is opt-in."""
    fields = {"error": type(error).__name__}
    if frames := traceback.extract_tb(error.__traceback__):
        fields["where"] = f"{frames[-1].filename}:{frames[-1].lineno}"
    if with_message:
        fields["detail"] = secrets.mask(str(error))
    return fields


def log_own_failure(part: str, error: BaseException) -> None:
    log.error("internal_error", part=part, **describe(error))


@contextmanager
def log_and_suppress(part: str) -> Iterator[None]:
    """Our own failure is logged, and is never the caller's."""
    try:
        yield
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        log_own_failure(part, error)  # it came from something that was awaited
    except Exception as error:
        log_own_failure(part, error)
