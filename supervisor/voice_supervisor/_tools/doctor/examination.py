"""Every check, at once."""

import asyncio
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date

from livekit.agents.utils import http_context

from voice_supervisor._config.settings import Settings, SettingsError
from voice_supervisor._notices.clips import Clips
from voice_supervisor._providers.candidate import one_language

from .findings import Finding, fatal
from .providers import check_chains
from .services import check_health_store, check_livekit


async def examine(settings: Settings, *, timeout: float, today: date) -> list[Finding]:
    with _quiet():
        async with http_context.open():
            # The chains come first: they block while they build, before any clock is started.
            chains, store, livekit = await asyncio.gather(
                check_chains(settings, timeout=timeout, today=today),
                check_health_store(settings, timeout),
                check_livekit(timeout),
            )
    return [*chains, *store, *livekit, *_check_notices(settings)]


def _check_notices(settings: Settings) -> list[Finding]:
    try:
        return [
            Finding("warn", "Notices", problem)
            for problem in Clips(settings).problems(one_language(settings.language))
        ]
    except SettingsError as error:
        return [fatal("Notices", str(error))]


@contextmanager
def _quiet() -> Iterator[None]:
    """The plugins log each failure with a traceback, which may quote a key."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
