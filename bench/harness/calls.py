"""A call on any contender, whose caller asks one question again and again."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

from livekit.agents import Agent, AgentSession

from voice_supervisor.testing import Caller
from voice_supervisor.testing._words import words
from voice_supervisor_tools.rehearsal.simulator.call import CallComponents, Setup
from voice_supervisor_tools.rehearsal.simulator.record import Timeline

from .contenders import SETUPS

RATE = 8000
QUESTION = "are you open"
ANSWER = "Yes, until nine."
LONG_ANSWER = "Yes, we open at seven. The kitchen shuts late."
# the seconds of silence that each needs to hear
VAD_QUIET = 0.7
STREAM_QUIET = 1.1

_PATIENCE = 60.0
_PAUSE = 0.5


class Heard(NamedTuple):
    first_word: float
    """Seconds after the question. A notice is not a word. Infinite if none came."""
    is_whole: bool


class TimedCaller(Caller):
    """The test kit's caller, who also times the answer."""

    def __init__(self, session: AgentSession[Any], sample_rate: int) -> None:
        super().__init__(session, sample_rate=sample_rate)
        self.session = session
        self.io = self._io
        self._played = asyncio.Event()
        self.io.speaker.on("playback_finished", lambda _: self._played.set())

    async def ask_for(self, answer: str, *, mute_after: float | None = None) -> Heard:
        """Ask, and listen until `answer` has been heard or a minute has passed.

        `mute_after` is when to stop sending silence, to save the benchmark's own time.
        """
        self.io.microphone.on_attached()
        await self.say(QUESTION)
        asked_at = self.now
        first_word = math.inf
        is_whole = False
        if mute_after:
            asyncio.get_running_loop().call_later(mute_after, self.io.microphone.on_detached)
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                while not is_whole:
                    self._played.clear()
                    await self._played.wait()
                    sounds = self._sounds_since(asked_at)
                    first_word = next((s.start for s in sounds if s.word), math.inf)
                    # Every word, in order. A voice that takes over may say a cut sentence again.
                    heard = (sound.word for sound in sounds)
                    is_whole = all(word in heard for word in words(answer))
        await self.wait(_PAUSE)
        return Heard(first_word, is_whole)


@asynccontextmanager
async def calling(
    contender: str | Setup, parts: CallComponents, rate: int = RATE
) -> AsyncIterator[TimedCaller]:
    setup = SETUPS[contender] if isinstance(contender, str) else contender
    async with (
        setup(parts, Timeline(time.monotonic, None)) as session,
        TimedCaller(session, rate) as caller,
    ):
        await session.start(Agent(instructions="You answer the phone for a restaurant."))
        yield caller
