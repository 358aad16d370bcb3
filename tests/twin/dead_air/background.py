"""LiveKit's own `BackgroundAudioPlayer`, with a stand-in for the room's track that it plays on."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace
from unittest import mock

from livekit import rtc
from livekit.agents import BackgroundAudioPlayer

_SAMPLE_RATE = 48000
_FRAME_SAMPLES = 4800


class Track:
    """Takes audio at the pace at which it plays, as an `rtc.AudioSource` does."""

    def __init__(self):
        self.seconds_played = 0.0

    async def capture_frame(self, frame):
        await asyncio.sleep(frame.duration)
        if any(frame.data):
            self.seconds_played += frame.duration

    async def aclose(self):
        pass


class _Hum:
    """An endless sound, which can be played any number of times."""

    def __aiter__(self):
        return self

    async def __anext__(self):
        return rtc.AudioFrame(b"\x00\x01" * _FRAME_SAMPLES, _SAMPLE_RATE, 1, _FRAME_SAMPLES)


@asynccontextmanager
async def background_audio(session):
    """Play an ambient sound throughout, and another while the agent thinks. Yield the track."""
    track = Track()
    with mock.patch.object(rtc, "AudioSource", return_value=track):
        player = BackgroundAudioPlayer(ambient_sound=_Hum(), thinking_sound=_Hum())
    player.publication = SimpleNamespace()  # so that it publishes nothing

    room = SimpleNamespace(local_participant=SimpleNamespace(track_publications={}))
    await player.start(room=room, agent_session=session)
    try:
        yield track
    finally:
        await player.aclose()
