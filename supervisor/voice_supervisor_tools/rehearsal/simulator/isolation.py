"""Keeps the user's own configuration away from a simulated call."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from contextvars import ContextVar
from functools import cache
from tempfile import TemporaryDirectory

_CONFIGURATION = re.compile(
    r"VOICE.?SUPERV.*|(OPENAI|GROQ|LIVEKIT|LK|OTEL)_.*|PROMETHEUS_MULTIPROC_DIR|.*_PROXY",
    re.IGNORECASE,
)
_REACHING_OUT = {"socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"}

_is_offline = ContextVar("voice_supervisor_offline", default=False)


def forget_configuration() -> None:
    for name in list(filter(_CONFIGURATION.fullmatch, os.environ)):
        del os.environ[name]
    os.environ["no_proxy"] = "*"  # macOS and Windows also have proxies outside the environment


@contextmanager
def isolated() -> Iterator[None]:
    """No settings, keys, `.env`, proxies or logs. This changes the whole process while it lasts."""
    environment = dict(os.environ)
    forget_configuration()
    logging.disable()
    try:
        with TemporaryDirectory() as empty, chdir(empty):
            yield
    finally:
        logging.disable(logging.NOTSET)
        os.environ.clear()
        os.environ.update(environment)


@contextmanager
def offline() -> Iterator[None]:
    """Python's sockets refuse to connect in this block, and in any task that it starts."""
    _watch_sockets()
    token = _is_offline.set(True)
    try:
        yield
    finally:
        _is_offline.reset(token)


@cache  # an audit hook cannot be removed
def _watch_sockets() -> None:
    def refuse(event: str, _: object) -> None:
        if event in _REACHING_OUT and _is_offline.get():
            raise ConnectionRefusedError(
                "a drill makes no connection while providers and session options are built"
            )

    sys.addaudithook(refuse)
