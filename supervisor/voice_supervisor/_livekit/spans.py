"""LiveKit copies a provider's error into a span before the supervisor has seen it."""

from __future__ import annotations

import functools
from typing import Any

from livekit.agents.telemetry import utils
from opentelemetry.trace import Span

from voice_supervisor._base import secrets


@functools.cache  # once for the process
def mask_keys_in_spans() -> None:
    # Not a span processor, which would miss a tracer provider that is set later.
    record = utils.record_exception

    def mask_and_record(span: Span, exception: Exception, **options: Any) -> None:
        if span.is_recording():
            secrets.scrub(exception)
        record(span, exception, **options)

    utils.record_exception = mask_and_record
