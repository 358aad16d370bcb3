"""The simulated caller, who goes only by what comes down the line."""

import asyncio
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from livekit.agents import AgentSession, CloseEvent

from voice_supervisor.testing._audio_io import AudioIO

from . import hearing, voices
from .audio import RATE
from .hearing import RecognisedSound
from .record import Timeline
from .scenario import BargeIn, Scenario
from .script import ScriptedTurn, words_of
from .voices import Clip

_POLL = 0.05
_PAUSE = 0.3  # of quiet, before the caller speaks again


class SimulatedCaller:
    def __init__(
        self,
        session: AgentSession[Any],
        io: AudioIO,
        timeline: Timeline,
        scenario: Scenario,
        notices: Sequence[Clip] | None = None,
    ) -> None:
        self.sounds: list[RecognisedSound] = []
        self.close_reason: str | None = None
        self._io = io
        self._timeline = timeline
        self._scenario = scenario
        self._notices = notices
        self._heard_until = self._played_until = 0.0
        session.on("close", self._on_close)
        io.speaker.on("playback_finished", self._on_playback_finished)

    async def take_turn(self, turn: ScriptedTurn) -> None:
        """Ask, and ask again on a cue, until the answer ends or does not come."""
        deadline = self._io.now() + self._scenario.longest_turn
        for _ in range(self._scenario.most_asks):
            await self._ask(turn)
            if not await self._is_cued_to_repeat(turn, deadline):
                return

    async def lose_patience(self, turn: ScriptedTurn, barge_in: BargeIn) -> None:
        """Ask, and listen only until it is time to barge in."""
        await self._ask(turn)
        io = self._io
        asked_at = self._io.now()
        while barge_in.during == "speech" and not hearing.audible(io.heard(asked_at)).size:
            if self.close_reason or io.now() - asked_at > self._scenario.patience:
                return
            await asyncio.sleep(_POLL)
        await asyncio.sleep(barge_in.after)

    async def take_in(self, until: float) -> list[RecognisedSound]:
        """Make out what has been played since the last time."""
        start = self._heard_until
        self._heard_until = until
        pcm = self._io.speaker.track.read(round(start * RATE), round(until * RATE))
        sounds = await asyncio.to_thread(hearing.listen, pcm, start, self._notices)
        self.sounds += sounds
        for notice, run in groupby(sounds, lambda sound: sound.is_notice):
            text = " ".join(sound.text for sound in run)
            self._timeline.add("notice" if notice else "heard", text)
        return sounds

    async def _ask(self, turn: ScriptedTurn) -> None:
        self._timeline.add("said", turn.question)
        await self._io.microphone.play(voices.speak(turn.question, "caller"))

    async def _is_cued_to_repeat(self, turn: ScriptedTurn, deadline: float) -> bool:
        io = self._io
        asked_at = self._io.now()
        cues = self._scenario.asks_again_after
        answered = repeat = False
        while not self.close_reason and io.now() < deadline:
            await asyncio.sleep(_POLL)
            if self._played_until > self._heard_until:
                for sound in await self.take_in(self._played_until):
                    answered |= words_of(sound.text) == words_of(turn.answer)[-1:]
                    repeat = sound.source in cues
            quiet = io.now() - max(io.speaker.track.end / RATE, asked_at)
            if quiet >= (_PAUSE if answered or repeat else self._scenario.patience):
                repeat |= "silence" in cues and not answered
                return repeat and not self.close_reason
        return False

    def _on_playback_finished(self, event: object) -> None:
        self._played_until = self._io.now()  # no word is in progress here

    def _on_close(self, event: CloseEvent) -> None:
        self.close_reason = event.reason.value
