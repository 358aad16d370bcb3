"""One small request to a plugin. Each raises as the plugin does, or if nothing comes back."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from livekit.agents import APIConnectOptions, llm, stt, tts, utils

from voice_supervisor._base.audio import to_frame
from voice_supervisor._base.records import Modality
from voice_supervisor._providers.diagnosis import NoOutput
from voice_supervisor._providers.profile import Vendor
from voice_supervisor._tools.simulator import audio, voices
from voice_supervisor._tools.simulator.script import TURNS
from voice_supervisor_policies.failures import Kind

_END_OF_SPEECH = 1.0  # of silence, for a stream that finds the end itself
_PROMPT = "Reply with one word: ready."


async def _transcribe(plugin: stt.STT[Any], options: APIConnectOptions) -> None:
    pcm = audio.join([voices.speak(TURNS[0].question, "caller"), audio.silence(_END_OF_SPEECH)])
    if plugin.capabilities.streaming:
        step = audio.RATE // 20
        async with plugin.stream(conn_options=options) as stream:
            for start in range(0, len(pcm), step):
                stream.push_frame(to_frame(pcm[start : start + step], audio.RATE))
            stream.end_input()
            async for event in stream:
                if _has_words(event):
                    return
    elif _has_words(await plugin.recognize(to_frame(pcm, audio.RATE), conn_options=options)):
        return
    raise NoOutput(Kind.EMPTY, "no words in a clip of speech")


async def _complete(plugin: llm.LLM[Any], options: APIConnectOptions) -> None:
    chat = llm.ChatContext()
    chat.add_message(role="user", content=_PROMPT)
    async with plugin.chat(chat_ctx=chat, conn_options=options) as stream:
        async for chunk in stream:
            if chunk.delta and (chunk.delta.content or "").strip():
                return
    raise NoOutput(Kind.EMPTY, "no text")


async def _speak(plugin: tts.TTS[Any], options: APIConnectOptions) -> None:
    stream: tts.ChunkedStream | tts.SynthesizeStream
    if plugin.capabilities.streaming:
        stream = plugin.stream(conn_options=options)
        stream.push_text("Hello.")
        stream.end_input()
    else:
        stream = plugin.synthesize("Hello.", conn_options=options)
    async with stream:
        async for speech in stream:
            if any(speech.frame.data):
                return
    raise NoOutput(Kind.EMPTY, "no sound")


async def converse(session: llm.RealtimeSession[Any], profile: Vendor) -> None:
    """Ask a realtime model's new session for a reply. Its errors come as events."""
    profile.prepare_session(session, lambda: None)
    errors: asyncio.Queue[Exception] = asyncio.Queue()
    session.on("error", lambda event: errors.put_nowait(event.error))
    reply, failure = asyncio.create_task(_reply(session)), asyncio.create_task(errors.get())
    try:
        await asyncio.wait((reply, failure), return_when=asyncio.FIRST_COMPLETED)
        # An error also ends the reply, which then says nothing of why.
        if error := failure.result() if failure.done() else profile.session_error(session):
            raise error
        reply.result()
    finally:
        await utils.aio.cancel_and_wait(reply, failure)


async def _reply(session: llm.RealtimeSession[Any]) -> None:
    generation = await session.generate_reply(instructions=_PROMPT)
    async for message in generation.message_stream:
        if session.capabilities.audio_output:
            async for frame in message.audio_stream:
                if any(frame.data):
                    return
        else:
            async for text in message.text_stream:
                if text.strip():
                    return
    raise NoOutput(Kind.EMPTY, "no reply")


def _has_words(event: stt.SpeechEvent) -> bool:
    return any(alternative.text.strip() for alternative in event.alternatives)


PROBES: dict[Modality, Callable[[Any, APIConnectOptions], Awaitable[None]]] = {
    "stt": _transcribe,
    "llm": _complete,
    "tts": _speak,
}
