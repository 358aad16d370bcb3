"""The real Groq and OpenAI plugins, pointed at loopback vendors."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

from livekit.agents.vad import VAD
from livekit.plugins import groq, openai

from voice_supervisor_tools.rehearsal.simulator.call import CallComponents, opened

from .contenders import SESSION_OPTIONS

_KEY = "simulated-key"


class Urls(NamedTuple):
    stt: str
    llm: str
    tts: str


@asynccontextmanager
async def real_parts(
    primary: Urls, backup: Urls | None, vad: VAD, *, streaming: bool = False
) -> AsyncIterator[CallComponents]:
    def openai_stt(url: str) -> openai.STT:
        model = "gpt-4o-mini-transcribe"  # it has a VAD at the vendor, and so runs none here
        return openai.STT(base_url=url, api_key=_KEY, model=model, use_realtime=streaming)

    parts = CallComponents(
        stt=[
            openai_stt(primary.stt) if streaming else groq.STT(base_url=primary.stt, api_key=_KEY)
        ],
        llm=[groq.LLM(base_url=primary.llm, api_key=_KEY, model="openai/gpt-oss-120b")],
        tts=[groq.TTS(base_url=primary.tts, api_key=_KEY)],
        vad=vad,
        session_options=SESSION_OPTIONS,
    )
    if backup:
        parts.stt.append(openai_stt(backup.stt))
        parts.llm.append(openai.LLM(base_url=backup.llm, api_key=_KEY, model="gpt-5.6-luna"))
        parts.tts.append(openai.TTS(base_url=backup.tts, api_key=_KEY, response_format="pcm"))
    async with AsyncExitStack() as stack:
        for ears in parts.stt:
            assert isinstance(ears, openai.STT)  # as Groq's is too
            stack.push_async_callback(ears._client.close)  # its `aclose` leaves this open
        yield await stack.enter_async_context(opened(parts))
