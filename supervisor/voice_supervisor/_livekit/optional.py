"""Features that need more of LiveKit's private members, and do less without them."""

import asyncio
import functools
import importlib
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, cast

from livekit.agents import (
    Agent,
    AgentSession,
    inference,
    llm,
    stt,
    telemetry,
    tokenize,
    tts,
    utils,
    vad,
)
from livekit.agents.tokenize import blingfire
from livekit.agents.voice import SpeechHandle
from livekit.agents.voice.run_result import RunResult
from opentelemetry.trace import Span

from voice_supervisor._base import secrets

from . import stand_ins
from .classes import package_of
from .probe import Feature

_MARKUP = (Feature.EXPRESSIVE_VOICES, Feature.MARKUP_DIALECTS, Feature.MARKUP_REMOVAL)


def unwrap(plugin: Any) -> Any:
    """The plugin, or realtime session, inside LiveKit's adapters or inside scripted faults."""
    if isinstance(plugin, stt.StreamAdapter | stt.MultiSpeakerAdapter):
        return unwrap(plugin.wrapped_stt)
    if isinstance(plugin, tts.StreamAdapter):  # our own voice is one in name only
        inner = vars(plugin).get("_wrapped_tts")
        return plugin if inner is None else unwrap(inner)
    model = plugin.realtime_model if isinstance(plugin, llm.RealtimeSession) else plugin
    return unwrap(plugin.wrapped) if isinstance(model, stand_ins.ALL) else plugin


def prewarm_task(plugin: Any) -> asyncio.Task[Any] | None:
    """LiveKit's `LLM` keeps one, and so do some of its voices."""
    own = unwrap(plugin)
    is_livekits = isinstance(own, llm.LLM) or package_of(type(own)) is not None
    task = vars(own).get("_prewarm_task") if is_livekits else None
    return task if isinstance(task, asyncio.Task) else None


def adapters_vad(plugin: stt.STT[Any]) -> vad.VAD | None:
    has_one = isinstance(plugin, stt.StreamAdapter) and Feature.ADAPTERS_VAD.is_available
    return plugin._vad if has_one else None  # type: ignore[attr-defined]


def restart_vad(session: AgentSession[Any]) -> None:
    """LiveKit never reopens its own stream of a VAD that has broken."""
    recognition = getattr(session._activity, "_audio_recognition", None)
    if session._activity and recognition and Feature.VAD_RESTART.is_available:
        recognition._update_vad(session._activity.vad)


def sessions_vad_stream(session: AgentSession[Any], model: vad.VAD) -> vad.VADStream | None:
    """The stream of `model` that the session is running now, if it can be tapped."""
    recognition = getattr(session._activity, "_audio_recognition", None)
    if not (recognition and Feature.SESSIONS_VAD.is_available and Feature.VAD_TAP.is_available):
        return None
    stream = recognition._vad_stream if recognition._vad is model else None
    return stream if hasattr(stream, "_task") else None  # a subclass may skip the constructor


def tap_vad(
    stream: vad.VADStream,
    on_input: Callable[[object], None],
    on_event: Callable[[vad.VADEvent], None],
    on_end: Callable[[Exception | None], None],
) -> Callable[[], None]:
    """See what goes in and comes out, until the result is called or another tap replaces this."""
    undo = ExitStack()

    def tap(channel: utils.aio.Chan[Any], listener: Callable[[Any], None]) -> None:
        def send_nowait(value: Any) -> None:
            type(channel).send_nowait(channel, value)
            listener(value)

        def remove() -> None:
            if channel.send_nowait is send_nowait:
                del channel.send_nowait

        channel.send_nowait = send_nowait  # type: ignore[method-assign]
        undo.callback(remove)

    def ended(task: asyncio.Task[None]) -> None:
        on_end(None if task.cancelled() else cast("Exception | None", task.exception()))

    tap(stream._input_ch, on_input)
    tap(stream._event_ch, on_event)
    stream._task.add_done_callback(ended)
    undo.callback(stream._task.remove_done_callback, ended)
    return undo.close


def before_each_agent(session: AgentSession[Any], prepare: Callable[[Agent], None]) -> None:
    """No event comes before LiveKit decides whether an agent keeps the last one's connection."""
    if Feature.REALTIME_SESSION_REUSE.is_available:
        update = session._update_activity

        async def prepare_and_update(agent: Agent, **options: Any) -> None:
            prepare(agent)
            await update(agent, **options)

        session._update_activity = prepare_and_update  # type: ignore[method-assign]


def route_reprompts(run: RunResult[Any], generate_reply: Callable[..., SpeechHandle]) -> None:
    """Have a run call `generate_reply`, and not the session's, when it asks the model again."""
    if Feature.TYPED_RUN_FAILOVER.is_available:
        run._session = cast("AgentSession[Any]", _Reprompter(run._session, generate_reply))


class _Reprompter:
    """The session in all else, since a run reads more of it from one release to the next."""

    def __init__(self, session: object, generate_reply: Callable[..., SpeechHandle]) -> None:
        self.__session = session
        self.generate_reply = generate_reply

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__session, name)


def sentence_stream(
    voice: tts.TTS[Any], emitter: tts.AudioEmitter, *, has_markup: bool
) -> tokenize.SentenceStream:
    """Cuts text into requests as LiveKit would for this voice."""
    if not (isinstance(voice, tts.StreamAdapter) and Feature.ADAPTERS_TOKENIZER.is_available):
        return blingfire.SentenceTokenizer(retain_format=True, xml_aware=has_markup).stream()
    stream = voice._tokenizer_for(lowering=has_markup).stream()
    return voice._stream_pacer.wrap(stream, emitter) if voice._stream_pacer else stream


def is_expressive(voice: tts.TTS[Any]) -> bool:
    return _has_markup() and voice._expressive


def set_expressive(voice: tts.TTS[Any], enabled: bool) -> None:
    if _has_markup():
        voice._set_expressive(enabled and bool(markup_dialect(voice)))


def markup_dialect(voice: tts.TTS[Any]) -> str:
    """Empty unless LiveKit would give this voice expressive markup."""
    takes_markup = not voice.capabilities.streaming or isinstance(
        voice, inference.TTS | tts.StreamAdapter
    )
    return voice.markup._provider_key() if takes_markup and _has_markup() else ""


def without_markup(text: str) -> str:
    formats = importlib.import_module("livekit.agents.tts._provider_format")
    return str(formats.strip_all_markup(text))


def _has_markup() -> bool:
    return all(feature.is_available for feature in _MARKUP)


@functools.cache  # once for the process
def mask_keys_in_spans() -> None:
    """LiveKit copies a provider's error into a span before the supervisor has seen it."""
    if not Feature.KEYS_MASKED_IN_TRACES.is_available:
        return
    # Not a span processor, which would miss a tracer provider that is set later.
    record = telemetry.utils.record_exception

    def mask_and_record(span: Span, exception: Exception, **options: Any) -> None:
        if span.is_recording():
            secrets.scrub(exception)
        record(span, exception, **options)

    telemetry.utils.record_exception = mask_and_record
