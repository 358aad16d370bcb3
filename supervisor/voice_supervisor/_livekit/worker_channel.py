"""Lets a call's process run a function in the worker's, without waiting for it.

It rides on the channel that LiveKit keeps for each job's log records, which is ordered, is written
by a thread of its own, and is read to its end when the process exits.
"""

import logging
from collections.abc import Callable
from functools import partial

_LOGGER = "voice_supervisor._relay"
_LEVEL = logging.CRITICAL + 1  # or `logging.disable` would drop it
_channel: logging.Handler | None = None


class _Runner(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            vars(record)["work"]()
        except Exception:  # it would end the thread that reads the job's log
            self.handleError(record)


def listen() -> None:
    """Call in the worker's process."""
    logger = logging.getLogger(_LOGGER)
    logger.handlers = [_Runner()]
    logger.propagate = False
    logger.setLevel(logging.DEBUG)


def connect() -> None:
    """Call in a job's process. A job that runs on a thread has no channel, and needs none."""
    global _channel
    handlers = logging.getLogger().handlers
    _channel = next((each for each in handlers if type(each).__name__ == "LogQueueHandler"), None)


def in_worker(function: Callable[..., None], *arguments: object) -> None:
    """With no worker, it runs here and now. The function and its arguments must pickle."""
    work = partial(function, *arguments)
    if _channel is None:
        work()
    else:
        fields = {"name": _LOGGER, "levelno": _LEVEL, "work": work}
        _channel.emit(logging.makeLogRecord(fields))
