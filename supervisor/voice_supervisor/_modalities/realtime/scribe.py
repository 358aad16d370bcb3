"""Finds the words of a turn that was answered, by a model that failed before it gave them."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from livekit import rtc

from voice_supervisor._base.tasks import now
from voice_supervisor._providers.candidate import Candidate

from .link import Link, Links
from .pipeline import Pipeline

_DEADLINE = 3.0  # the caller is waiting for the rest of the reply
_SETTLED = 0.4  # some models give the final transcript only when their reply has played


async def transcribe(
    speech: Sequence[rtc.AudioFrame], candidate: Candidate, links: Links
) -> str | None:
    """None if it cannot. A model is asked in a session of its own, since it would answer."""
    with suppress(Exception):  # if it is down, its own turn will show it
        async with asyncio.timeout(_DEADLINE):
            if isinstance(candidate.plugin, Pipeline):
                return await candidate.plugin.transcribe(speech)
            can = candidate.plugin.capabilities
            if can.user_transcription:
                takes_turns = can.turn_detection and not can.can_disable_turn_detection
                link = links.open(candidate, takes_turns=takes_turns)
                link.start_afresh()
                try:
                    return await _listen(link, speech)
                finally:
                    links.dismiss(link)
    return None


async def _listen(link: Link, speech: Sequence[rtc.AudioFrame]) -> str | None:
    words: str | None = None

    def on_event(name: str, event: Any) -> None:
        nonlocal words
        if name == "input_audio_transcription_completed":
            words = event.transcript
            end(0.0 if event.is_final else _SETTLED)
        elif name == "error":
            end(0.0)

    def end(seconds: float) -> None:
        if not wait.expired():
            wait.reschedule(now() + seconds)

    with suppress(TimeoutError):
        async with asyncio.timeout(None) as wait:
            link.listener = on_event
            link.play(speech, math.inf)
            await asyncio.Future()
    return words
