"""The real OpenAI plugin's transcription websocket, against a loopback server."""

import asyncio
import base64
from functools import partial

import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from livekit import rtc
from livekit.agents.utils import http_context
from livekit.plugins import openai

from support.calls import models
from voice_supervisor.testing import _tones

WORDS = "one two three four five six"


def transcriber(fault=None):
    """Transcribes each stretch of sound that 0.3 s of silence follows."""

    async def serve(request):
        if fault == "refuses":
            raise web.HTTPServiceUnavailable
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        pcm = np.zeros(0, np.int16)
        async for message in socket:
            audio = base64.b64decode(message.json().get("audio", ""))
            pcm = np.concatenate([pcm, np.frombuffer(audio, np.int16)])
            if fault and len(pcm) > 24000:
                if fault == "errs":
                    await socket.send_json({"type": "error", "error": {"type": "server_error"}})
                elif fault == "closes":
                    await socket.close()
            elif pcm.any() and not pcm[-7200:].any():
                text = _tones.text_of(_tones.decode(pcm, 24000))
                pcm = pcm[:0]
                done = "conversation.item.input_audio_transcription.completed"
                await socket.send_json({"type": done, "item_id": "1", "transcript": text})
        return socket

    app = web.Application()
    app.router.add_get("/v1/realtime", serve)
    return TestServer(app, host="127.0.0.1")


@pytest.mark.parametrize("fault", ["refuses", "errs", "closes", "goes deaf"])
async def test_the_utterance_is_replayed_to_the_next_socket(fault):
    async with transcriber(fault) as broken, transcriber() as backup, http_context.open():
        chain = [
            partial(
                openai.STT, base_url=str(server.make_url("/v1")), api_key="any", use_realtime=True
            )
            for server in (broken, backup)
        ]
        options = {"stt": chain, "hedge_after": 0.3, "turn_deadline": 60}
        async with models(**options) as call, call.session.stt.stream() as stream:
            finals = (event async for event in stream if event.type == "final_transcript")
            for text in (WORDS, "seven eight nine"):
                pcm = np.pad(_tones.encode(text, 24000), (0, 36000))
                for chunk in pcm.reshape(-1, 1200):
                    stream.push_frame(rtc.AudioFrame(chunk.tobytes(), 24000, 1, 1200))
                    await asyncio.sleep(0.002)
                async with asyncio.timeout(30):
                    assert (await anext(finals)).alternatives[0].text == text
    assert call.swaps[0].to_provider.endswith("#2") and not call.lost
