"""Keeps the user's own configuration away from a simulated call."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from tempfile import TemporaryDirectory

_CONFIGURATION = re.compile(
    r"VOICE.?SUPERV.*|(OPENAI|GROQ|LIVEKIT|LK|OTEL)_.*|PROMETHEUS_MULTIPROC_DIR|.*_PROXY",
    re.IGNORECASE,
)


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
