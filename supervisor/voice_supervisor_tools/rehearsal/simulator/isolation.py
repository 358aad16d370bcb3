"""Keeps a simulated call apart from the user's own configuration and services.

The demo and the drills run in the user's shell, where real keys, proxies and a shared health store
may be set. LiveKit reads some of those variables as it is imported, so this module must not import
LiveKit: the commands enter `isolated` first.
"""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from contextvars import ContextVar
from functools import cache
from tempfile import TemporaryDirectory

_CONFIGURATION_VARIABLE = re.compile(
    r"VOICE.?SUPERV.*|(OPENAI|GROQ|LIVEKIT|LK|OTEL)_.*|PROMETHEUS_MULTIPROC_DIR|.*_PROXY",
    re.IGNORECASE,
)
_NETWORK_AUDIT_EVENTS = {
    "socket.connect",
    "socket.sendto",
    "socket.getaddrinfo",
    "socket.gethostbyname",
}

_is_offline = ContextVar("voice_supervisor_offline", default=False)


def forget_configuration() -> None:
    """Remove our settings from the environment, with those for plugins, telemetry and proxies."""
    for name in list(os.environ):
        if _CONFIGURATION_VARIABLE.fullmatch(name):
            del os.environ[name]
    # macOS and Windows also configure proxies outside the environment.
    os.environ["no_proxy"] = "*"


@contextmanager
def isolated() -> Iterator[None]:
    """Run a block with none of the user's settings, keys or proxies, and with logging off.

    The block runs in an empty folder, so that no `.env` is found. All of this applies to the whole
    process until the block ends.
    """
    saved_environment = dict(os.environ)
    forget_configuration()
    logging.disable()
    try:
        with TemporaryDirectory() as empty_folder, chdir(empty_folder):
            yield
    finally:
        logging.disable(logging.NOTSET)
        os.environ.clear()
        os.environ.update(saved_environment)


@contextmanager
def offline() -> Iterator[None]:
    """Make Python's sockets refuse to connect in this block, and in any task that it starts."""
    _install_audit_hook()
    token = _is_offline.set(True)
    try:
        yield
    finally:
        _is_offline.reset(token)


@cache  # An audit hook cannot be removed, so it is installed only once.
def _install_audit_hook() -> None:
    def refuse_if_offline(event: str, _: object) -> None:
        if event in _NETWORK_AUDIT_EVENTS and _is_offline.get():
            raise ConnectionRefusedError(
                "a drill makes no connection while providers and session options are built"
            )

    sys.addaudithook(refuse_if_offline)
