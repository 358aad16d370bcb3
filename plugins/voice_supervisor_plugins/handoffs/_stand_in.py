"""A program that joins a room and publishes silence, so that LiveKit's SIP bridge answers a call.

It reads the server's URL and a token as one line of JSON, and prints a line once its track is
published. It leaves the room when its input is closed, which also happens if its parent dies.
"""

import asyncio
import json
import sys

from livekit import rtc

_SAMPLE_RATE = 16000
_FRAME_SECONDS = 0.1


async def _stand_in(url: str, token: str) -> None:
    room = rtc.Room()
    await room.connect(url, token)
    try:
        source = rtc.AudioSource(_SAMPLE_RATE, num_channels=1)
        track = rtc.LocalAudioTrack.create_audio_track("silence", source)
        options = rtc.TrackPublishOptions(source=rtc.TrackSource.SOURCE_MICROPHONE)
        await room.local_participant.publish_track(track, options)
        sys.stdout.write("published\n")
        sys.stdout.flush()

        # The server announces a track only once it carries audio.
        silence = rtc.AudioFrame.create(_SAMPLE_RATE, 1, round(_SAMPLE_RATE * _FRAME_SECONDS))
        input_closed = asyncio.create_task(asyncio.to_thread(sys.stdin.read))
        while not input_closed.done():
            await source.capture_frame(silence)
            await asyncio.wait([input_closed], timeout=_FRAME_SECONDS)
    finally:
        await room.disconnect()


if __name__ == "__main__":
    asyncio.run(_stand_in(**json.loads(sys.stdin.readline())))
