"""Each HTTP client in LiveKit's plugins reads the system's certificates, blocking as it does.

That takes about 25 ms a provider, which would all come before the call's greeting.
"""

import contextlib
import ssl
from typing import Any

import httpcore2
from livekit.agents.utils import http_context

from .probe import Feature

_load = httpcore2.default_ssl_context
_ready: list[ssl.SSLContext] = []


def load_ahead(clients: int) -> None:
    """Do that reading now, for this many clients and for LiveKit's shared session."""
    if Feature.CERTIFICATES_AHEAD.is_available:
        http_context._create_ssl_context()  # LiveKit caches this one
    while len(_ready) < clients:
        _ready.append(_load())
    httpcore2.default_ssl_context = _take


def _take(**options: Any) -> ssl.SSLContext:
    # Never shared, since a client may add its own certificate or protocols to its context.
    if options in ({}, {"_trust_env": True}):
        with contextlib.suppress(IndexError):
            return _ready.pop()
    return _load(**options)
