"""Text to speech: the websockets of Cartesia, ElevenLabs and Inference, and OpenAI's Speech API."""

import asyncio
import base64
from collections import Counter

from aiohttp import web

from support.wire.mocks import tones
from support.wire.mocks.server import BODY, accept, received

MISSING_VOICE = "deleted-voice"
"""The one voice id that these mocks do not have."""

SECONDS_TO_MAKE_A_WORD = 0.04


async def _audio_of(word):
    await asyncio.sleep(SECONDS_TO_MAKE_A_WORD)
    return base64.b64encode(await tones.speak(word)).decode()


def cartesia_error(status, code):
    """Cartesia's error frame, as a function of the message that it answers."""
    return lambda message: {
        "type": "error",
        "done": True,
        "status_code": status,
        "error_code": code,
        "title": "Request failed",
        "message": "The request could not be served.",
        "context_id": message.get("context_id"),
    }


class Cartesia:
    """Cartesia's websocket, with word timings."""

    def __init__(self):
        self.is_down = False

    def go_down(self):
        """From now on, even a socket that is already open answers with errors."""
        self.is_down = True

    async def __call__(self, request):
        socket = await accept(request)
        spoken = Counter()
        async for message in received(request, socket):
            if self.is_down:
                await socket.send_json(cartesia_error(500, "internal_error")(message))
            elif MISSING_VOICE in str(message.get("voice")):
                await socket.send_json(cartesia_error(404, "voice_not_found")(message))
            else:
                async for frame in self._speak(message, spoken):
                    await socket.send_json({"context_id": message["context_id"], **frame})
        return socket

    async def _speak(self, message, spoken):
        for word in message.get("transcript", "").split():
            start = spoken[message["context_id"]] * tones.WORD_SECONDS
            spoken[message["context_id"]] += 1
            times = {"words": [word], "start": [start], "end": [start + tones.WORD_SECONDS]}
            yield {"type": "timestamps", "word_timestamps": times}
            yield {"type": "chunk", "data": await _audio_of(word)}
        if message.get("continue") is False:
            yield {"type": "done", "done": True}


async def elevenlabs(request):
    """The multi-context websocket of ElevenLabs, with character timings."""
    socket = await accept(request)
    spoken = Counter()
    async for message in received(request, socket):
        context = message.get("context_id")
        for word in message.get("text", "").split():
            start = spoken[context] * 250
            step = 250 // (len(word) + 1)
            spoken[context] += 1
            times = {
                "chars": list(word + " "),
                "charStartTimesMs": [start + n * step for n in range(len(word) + 1)],
                "charDurationsMs": [step] * (len(word) + 1),
            }
            frame = {"audio": await _audio_of(word), "alignment": times}
            await socket.send_json({"contextId": context, "normalizedAlignment": times, **frame})
        if message.get("close_context"):
            await socket.send_json({"contextId": context, "isFinal": True})
    return socket


async def inference(request):
    """The websocket of LiveKit Inference."""
    socket = await accept(request)
    async for message in received(request, socket):
        for word in message.get("transcript", "").split():
            frame = {"type": "output_audio", "audio": await _audio_of(word)}
            await socket.send_json({"session_id": "session", **frame})
        if message["type"] == "session.flush":
            await socket.send_json({"session_id": "session", "type": "done"})
    return socket


async def openai_speech(request):
    """OpenAI's Speech API, as raw PCM."""
    if request[BODY]["voice"] == MISSING_VOICE:
        error = {"message": "Voice not found.", "code": "voice_not_found"}
        return web.json_response({"error": error}, status=404)
    pcm = [await tones.speak(word) for word in request[BODY]["input"].split()]
    return web.Response(body=b"".join(pcm), content_type="audio/pcm")
