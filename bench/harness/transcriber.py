"""A loopback STT vendor with OpenAI's two routes. It always hears the same words."""

from __future__ import annotations

import asyncio
import base64
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import numpy as np
from aiohttp import web
from aiohttp.test_utils import TestServer

from voice_supervisor_tools.rehearsal.simulator.audio import RATE
from voice_supervisor_tools.rehearsal.simulator.wire import VendorLatency

_ENDPOINTING = 0.35  # what the plugin asks of the vendor's VAD
_LOUD = 500


@asynccontextmanager
async def transcriber(words: str) -> AsyncIterator[str]:
    """Yields its base URL."""

    async def batch(request: web.Request) -> web.Response:
        await request.read()
        await asyncio.sleep(VendorLatency().stt)
        return web.json_response({"text": words})

    async def realtime(request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse()
        await socket.prepare(request)

        async def send(kind: str, **fields: str) -> None:
            await socket.send_json({"type": kind, "item_id": "1", **fields})

        quiet: float | None = None  # seconds since the last sound of an open utterance
        async for message in socket:
            pcm = np.frombuffer(base64.b64decode(message.json().get("audio", "")), np.int16)
            if np.any(pcm > _LOUD):
                if quiet is None:
                    await send("input_audio_buffer.speech_started")
                quiet = 0.0
            elif quiet is not None and (quiet := quiet + len(pcm) / RATE) >= _ENDPOINTING:
                quiet = None
                await send("input_audio_buffer.speech_stopped")
                await asyncio.sleep(VendorLatency().stt)
                await send(
                    "conversation.item.input_audio_transcription.completed", transcript=words
                )
        return socket

    app = web.Application()
    app.add_routes([web.post("/v1/audio/transcriptions", batch), web.get("/v1/realtime", realtime)])
    async with TestServer(app, host="127.0.0.1") as server:
        yield str(server.make_url("/v1"))
