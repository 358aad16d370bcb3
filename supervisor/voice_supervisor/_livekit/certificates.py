"""Loads TLS certificates before a call starts, so that building its providers does not block.

Each HTTP client in LiveKit's plugins reads the system's certificates as it is created. That blocks
for about 25 ms a provider, or 0.15 s for the six default ones, all before the call's greeting. The
worker therefore creates SSL contexts in advance, and patches the HTTP library to hand them out.
"""

import contextlib
import ssl
from typing import Any

import httpcore2
from livekit.agents.utils import http_context

from .probe import Feature

_load = httpcore2.default_ssl_context
"""The HTTP library's own loader."""
_ready: list[ssl.SSLContext] = []
"""The contexts that have been loaded and not yet handed out."""


def load_ahead(clients: int) -> None:
    """Prepare an SSL context for each of `clients` HTTP clients, and for LiveKit's own session."""
    if Feature.CERTIFICATES_AHEAD.is_available:
        http_context._create_ssl_context()  # LiveKit caches the result.

    while len(_ready) < clients:
        _ready.append(_load())
    httpcore2.default_ssl_context = _take_or_load


def _take_or_load(**options: Any) -> ssl.SSLContext:
    """Return a prepared context if one is left and the options are the defaults, or a new one."""
    # A context is never shared, since a client may add its own certificate or protocols to it.
    if options in ({}, {"_trust_env": True}):
        with contextlib.suppress(IndexError):
            return _ready.pop()
    return _load(**options)
