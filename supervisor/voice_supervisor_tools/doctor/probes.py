"""One small request to a plugin. Each raises as the plugin does, or if nothing comes back."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from livekit.agents import APIConnectOptions, APIError, llm, stt, tts, utils

from voice_supervisor._base.audio import to_frame
from voice_supervisor._base.records import Modality
from voice_supervisor._base.tasks import now
from voice_supervisor._modalities.llm import history
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import NoOutput
from voice_supervisor._providers.profile import Vendor, readers_for
from voice_supervisor._providers.reply_reader import attach_reader
from voice_supervisor_policies.failures import Kind
from voice_supervisor_tools.rehearsal.simulator import audio, voices
from voice_supervisor_tools.rehearsal.simulator.script import TURNS

from .stopwatch import Stopwatch, Wait

Probe = Callable[[Candidate, APIConnectOptions, Stopwatch], Awaitable[Wait]]

_END_OF_SPEECH = 2.0  # of silence, for a stream that finds the end itself
_FRAME = 0.1
_PROMPT = "Reply with one word: ready."
_QUESTION = "Is the office open? Look it up, and tell me in one sentence."
_FOREIGN_ID = "call_Zk3vQ9dLw2XbT7nRf5HsY1cM"  # of the usual form, which some vendors refuse


def clip() -> audio.Pcm:
    """The first use decodes the recordings, which blocks."""
    return voices.speak(TURNS[0].question, "caller")


async def _transcribe(candidate: Candidate, options: APIConnectOptions, watch: Stopwatch) -> Wait:
    speech = clip()
    if candidate.streams:
        wait = await _listen(candidate.plugin, speech, options, watch)
    else:
        event = await candidate.plugin.recognize(to_frame(speech, audio.RATE), conn_options=options)
        wait = watch.read() if _has_words(event) else None
    if wait:
        return wait
    if excused := wordless(candidate):
        return excused if candidate.streams else watch.read(excused.remark)
    raise NoOutput(Kind.EMPTY, "no words in a clip of speech")


def wordless(candidate: Candidate) -> Wait | None:
    """For an STT that need find no words in the clip. Its stream then has no answer to time."""
    if (language := candidate.reported_language) and language.language != "en":
        remark = f", with no words; the clip is in English, and it is set to {language}"
        return Wait(0.0, 0.0, remark, is_timed=False)
    return None


async def _listen(
    plugin: stt.STT[Any], speech: audio.Pcm, options: APIConnectOptions, watch: Stopwatch
) -> Wait | None:
    """The wait for a final transcript, from the end of speech that is sent in real time."""
    wait = None
    watch.owed_in(len(speech) / audio.RATE)
    async with plugin.stream(conn_options=options) as stream:
        caller = asyncio.create_task(_say(stream, speech))
        try:
            async for event in stream:
                if _has_words(event):
                    wait = watch.read()
                    if event.type == stt.SpeechEventType.FINAL_TRANSCRIPT:
                        break
        finally:
            await utils.aio.cancel_and_wait(caller)
    return wait


async def _say(stream: stt.RecognizeStream, speech: audio.Pcm) -> None:
    pcm = audio.join([speech, audio.silence(_END_OF_SPEECH)])
    step = round(audio.RATE * _FRAME)
    started = now()
    with suppress(RuntimeError):  # the stream has failed, and its reader says why
        for start in range(0, len(pcm), step):
            await asyncio.sleep(started + start / audio.RATE - now())
            stream.push_frame(to_frame(pcm[start : start + step], audio.RATE))
        stream.end_input()


@llm.function_tool
async def opening_hours(day: str) -> str:
    """Look up when the office is open.

    Args:
        day: A day of the week, or "today".
    """
    return "Open from 9 to 5."


async def chat(candidate: Candidate, options: APIConnectOptions, watch: Stopwatch) -> Wait:
    return await _complete(candidate, options, watch, [_from_caller(_PROMPT)], [])


async def chat_with_tool(
    candidate: Candidate, options: APIConnectOptions, watch: Stopwatch
) -> Wait:
    return await _complete(candidate, options, watch, [_from_caller(_QUESTION)], [opening_hours])


async def _take_over(candidate: Candidate, options: APIConnectOptions, watch: Stopwatch) -> Wait:
    """The hardest request for a backup: a turn in which another model has just called a tool."""
    name = opening_hours.id
    result = await opening_hours("today")
    items: list[llm.ChatItem] = [
        _from_caller(_QUESTION),
        llm.FunctionCall(call_id=_FOREIGN_ID, name=name, arguments='{"day": "today"}'),
        llm.FunctionCallOutput(call_id=_FOREIGN_ID, name=name, output=result, is_error=False),
    ]
    return await _complete(candidate, options, watch, items, [opening_hours])


async def _complete(
    candidate: Candidate,
    options: APIConnectOptions,
    watch: Stopwatch,
    items: list[llm.ChatItem],
    tools: list[llm.Tool],
) -> Wait:
    """Whether to call a tool is the model's choice, so text will do as well."""
    chat_ctx = history.rebuild(items, candidate, history.Origins())
    stream = candidate.plugin.chat(chat_ctx=chat_ctx, tools=tools, conn_options=options)
    reader = attach_reader(stream, readers_for(candidate.profile), watch.alive, lambda: None)
    try:
        async with stream:
            async for chunk in stream:
                if chunk.delta and (chunk.delta.tool_calls or (chunk.delta.content or "").strip()):
                    return watch.read()
    except APIError as error:
        reader.explain(error)
        raise
    raise NoOutput(Kind.EMPTY, "no text")


def _from_caller(text: str) -> llm.ChatMessage:
    return llm.ChatMessage(role="user", content=[text])


async def _speak(candidate: Candidate, options: APIConnectOptions, watch: Stopwatch) -> Wait:
    plugin: tts.TTS[Any] = candidate.plugin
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
                return watch.read()
    raise NoOutput(Kind.EMPTY, "no sound")


async def converse(session: llm.RealtimeSession[Any], profile: Vendor) -> None:
    """Ask a realtime model's new session for a reply. Its errors come as events."""
    profile.prepare_session(session, lambda: None)
    errors: asyncio.Queue[Exception] = asyncio.Queue()
    session.on("error", lambda event: errors.put_nowait(event.error))
    reply = asyncio.create_task(_reply(session))
    failure = asyncio.create_task(errors.get())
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


PROBES: dict[Modality, Probe] = {
    "stt": _transcribe,
    "llm": _take_over,
    "tts": _speak,
}
