"""A simulated caller, who goes by what comes down the line."""

import asyncio
from typing import Any, Self

from livekit.agents import AgentSession, TurnHandlingOptions
from livekit.agents.voice.transcription import TranscriptSynchronizer

from voice_supervisor._base.audio import Pcm

from . import _tones
from ._audio_io import AudioIO
from ._tones import DecodedSound

TURN_HANDLING: TurnHandlingOptions = {"turn_detection": "vad", "interruption": {"mode": "vad"}}
"""A session's `turn_handling` that needs no model and no network."""

_POLL_SECONDS = 0.1


class Caller:
    """Becomes the session's audio input and output. Leaving `async with` hangs up, which closes
    the session. Times are in seconds since the caller was made.

    Args:
        synchronized: Pace the transcript by the audio, as a room does, so that the history of an
            interrupted reply ends within a word or two of what was played.
        sample_rate: The line's rate in both directions.
    """

    def __init__(
        self, session: AgentSession[Any], *, synchronized: bool = False, sample_rate: int = 24000
    ) -> None:
        self.sample_rate = sample_rate
        self._session = session
        self._io = AudioIO(sample_rate)
        self._closed = False
        self._synchronizer: TranscriptSynchronizer | None = None
        session.on("close", self._on_close)
        self._io.attach(session)
        if synchronized:
            self._synchronizer = TranscriptSynchronizer(
                next_in_chain_audio=self._io.speaker,
                next_in_chain_text=session.output.transcription,
            )
            session.output.audio = self._synchronizer.audio_output
            session.output.transcription = self._synchronizer.text_output

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        try:
            await self._session.aclose()
        finally:
            if self._synchronizer:
                await self._synchronizer.aclose()

    @property
    def now(self) -> float:
        return self._io.now()

    @property
    def audio(self) -> Pcm:
        """All that the caller has heard, as 16-bit mono samples."""
        return self._io.heard()

    @property
    def sounds(self) -> list[DecodedSound]:
        """Each word or other sound heard, with its `word` (or None), `start` and `end`."""
        return self._sounds_since(0)

    @property
    def heard(self) -> str:
        """The words heard, in lower case and without punctuation."""
        return _tones.text_of(self.sounds)

    async def say(self, text: str) -> None:
        """Speak, at four words a second."""
        await self._io.microphone.play(_tones.encode(text, self.sample_rate))

    async def noise(self, seconds: float) -> None:
        """Make a sound that the VAD takes for speech, with no words in it."""
        await self._io.microphone.play(_tones.hum(seconds, self.sample_rate))

    async def wait(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def ask(self, text: str, *, patience: float = 30.0, quiet: float = 1.0) -> str:
        """Speak, then return the words heard in answer.

        The caller listens until the agent has made a sound and then been idle for `quiet`
        seconds, until the session closes, or for `patience` seconds at most.
        """
        await self.say(text)
        speaker = self._io.speaker
        asked_at = active_at = self.now
        asked_position = speaker.track.position
        while not self._closed and (left := asked_at + patience - self.now) > 1e-3:
            await asyncio.sleep(min(left, _POLL_SECONDS))
            if speaker.busy or self._session.agent_state in ("thinking", "speaking"):
                active_at = self.now
            elif (end := speaker.track.end) > asked_position:
                active_at = max(active_at, end / self.sample_rate)
                if self.now - active_at >= quiet:
                    break
        return _tones.text_of(self._sounds_since(asked_at))

    def _sounds_since(self, start: float) -> list[DecodedSound]:
        """Their times count from `start`."""
        return _tones.decode(self._io.heard(start), self.sample_rate)

    def _on_close(self, _: object) -> None:
        self._closed = True
