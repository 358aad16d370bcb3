"""A simulated STT vendor for the `cost` part, with OpenAI's batch and websocket routes.

It decodes nothing: every utterance gets the same transcript, after a fixed delay.
"""

from __future__ import annotations

import asyncio
import base64
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import numpy as np
from aiohttp import web
from aiohttp.test_utils import TestServer

from voice_supervisor_tools.rehearsal.simulator.audio import RATE
from voice_supervisor_tools.rehearsal.simulator.wire import VendorLatency

LOUD_AMPLITUDE = 500
"""A 16-bit sample above this is speech."""
_ENDPOINTING_SECONDS = 0.35  # the silence that the plugin asks the vendor's VAD to wait for


@asynccontextmanager
async def serve_transcriber(transcript: str) -> AsyncIterator[str]:
    """Run the vendor on a free loopback port, and yield its base URL."""
    app = web.Application()
    app.router.add_post("/v1/audio/transcriptions", partial(_transcribe_upload, transcript))
    app.router.add_get("/v1/realtime", partial(_transcribe_stream, transcript))
    async with TestServer(app, host="127.0.0.1") as server:
        yield str(server.make_url("/v1"))


async def _transcribe_upload(transcript: str, request: web.Request) -> web.Response:
    await request.read()
    await asyncio.sleep(VendorLatency().stt)
    return web.json_response({"text": transcript})


async def _transcribe_stream(transcript: str, request: web.Request) -> web.WebSocketResponse:
    """Find the utterances in a websocket's audio by loudness, and send the transcript for each."""
    socket = web.WebSocketResponse()
    await socket.prepare(request)

    async def send(kind: str, **fields: str) -> None:
        await socket.send_json({"type": kind, "item_id": "1", **fields})

    is_in_utterance = False
    quiet_seconds = 0.0
    async for message in socket:
        audio = base64.b64decode(message.json().get("audio", ""))
        pcm = np.frombuffer(audio, np.int16)
        if np.any(pcm > LOUD_AMPLITUDE):
            if not is_in_utterance:
                await send("input_audio_buffer.speech_started")
            is_in_utterance = True
            quiet_seconds = 0.0
            continue

        quiet_seconds += len(pcm) / RATE
        if is_in_utterance and quiet_seconds >= _ENDPOINTING_SECONDS:
            is_in_utterance = False
            await send("input_audio_buffer.speech_stopped")
            await asyncio.sleep(VendorLatency().stt)
            await send(
                "conversation.item.input_audio_transcription.completed", transcript=transcript
            )
    return socket
