"""Base classes for models and streams that only pass on another's work."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import AsyncIterable
from typing import Any, ClassVar

from livekit.agents import (
    APIConnectOptions,
    ConversationItemAddedEvent,
    inference,
    llm,
    stt,
    tokenize,
    tts,
    vad,
)
from livekit.agents.tokenize import blingfire
from livekit.agents.tts._provider_format import strip_all_markup

from .plugins import is_streaming

# LiveKit's own retry would start a reply again from the top.
NO_RETRY = APIConnectOptions(max_retry=0)


class _Relay:
    """The providers report their own metrics, and the supervisor its own errors."""

    async def _metrics_monitor_task(self, event_aiter: AsyncIterable[Any]) -> None:
        async for _ in event_aiter:  # unread events would pile up
            pass

    def _emit_error(self, api_error: Exception, recoverable: bool) -> None:
        pass


class LLMStream(_Relay, llm.LLMStream):
    _llm_request_span_name: ClassVar[str] = "llm_supervisor"
    _llm_attempt_span_name: ClassVar[str | None] = None
    _genai_operation_name: ClassVar[str | None] = None


class SynthesizeStream(_Relay, tts.SynthesizeStream):
    _tts_request_span_name: ClassVar[str] = "tts_supervisor"
    _tts_attempt_span_name: ClassVar[str | None] = None

    def _date_first_request(self, at: float) -> None:
        """LiveKit times the first audio from this `perf_counter` reading."""
        self._started_time = self._started_time or at


class ChunkedStream(_Relay, tts.ChunkedStream):
    _tts_request_span_name: ClassVar[str] = "tts_supervisor"
    _tts_attempt_span_name: ClassVar[str | None] = None


class RecognizeStream(_Relay, stt.RecognizeStream):
    pass


class STT(stt.STT[Any]):
    """Keeps the session's keyterms and conversation for whichever providers can use them."""

    def __init__(self, *, capabilities: stt.STTCapabilities) -> None:
        super().__init__(capabilities=capabilities)
        self._recognize_metrics_needed = False
        self._keyterms: list[str] | None = None

    @abstractmethod
    def _plugins(self) -> list[stt.STT[Any]]: ...

    def _brief(self, plugin: stt.STT[Any]) -> None:
        if self._keyterms is not None and plugin.capabilities.keyterms:
            plugin._update_session_keyterms(self._keyterms)

    def _update_session_keyterms(self, keyterms: list[str]) -> None:
        self._keyterms = list(keyterms)
        for plugin in self._plugins():
            self._brief(plugin)

    def _push_conversation_item(self, ev: ConversationItemAddedEvent) -> None:
        for plugin in self._plugins():
            if plugin.capabilities.chat_context:
                plugin._push_conversation_item(ev)


class TTS(tts.StreamAdapter):
    """A `StreamAdapter` in name only: no other streaming wrapper is given expressive markup."""

    def __init__(self, *, sample_rate: int, num_channels: int) -> None:
        tts.TTS.__init__(
            self,
            capabilities=tts.TTSCapabilities(streaming=True),
            sample_rate=sample_rate,
            num_channels=num_channels,
        )

    class Markup(tts.TTS.Markup):
        def _provider_key(self) -> str:
            assert isinstance(self._tts, TTS)
            return markup_dialect(self._tts._voice())

    @abstractmethod
    def _voice(self) -> tts.TTS[Any]: ...

    def _set_expressive(self, enabled: bool) -> None:
        self._expressive = enabled


def sentence_stream(
    voice: tts.TTS[Any], emitter: tts.AudioEmitter, *, has_markup: bool
) -> tokenize.SentenceStream:
    """Cuts text into requests as LiveKit would for this voice."""
    if not isinstance(voice, tts.StreamAdapter):
        return blingfire.SentenceTokenizer(retain_format=True, xml_aware=has_markup).stream()
    stream = voice._tokenizer_for(lowering=has_markup).stream()
    return voice._stream_pacer.wrap(stream, emitter) if voice._stream_pacer else stream


def adapters_vad(plugin: stt.STT[Any]) -> vad.VAD | None:
    return plugin._vad if isinstance(plugin, stt.StreamAdapter) else None


def is_expressive(voice: tts.TTS[Any]) -> bool:
    return voice._expressive


def markup_dialect(voice: tts.TTS[Any]) -> str:
    """Empty unless LiveKit would give this voice expressive markup."""
    takes_markup = not voice.capabilities.streaming or isinstance(
        voice, inference.TTS | tts.StreamAdapter
    )
    return voice.markup._provider_key() if takes_markup else ""


def set_expressive(voice: tts.TTS[Any], enabled: bool) -> None:
    voice._set_expressive(enabled and bool(markup_dialect(voice)))


def without_markup(text: str) -> str:
    return strip_all_markup(text)


def lower_markup(text: str, voice: tts.TTS[Any]) -> str:
    """A whole sentence of expressive text, as `voice` should be given it."""
    if not markup_dialect(voice):
        return without_markup(text)
    if is_streaming(voice):  # it converts its own input
        return text
    return voice.markup.convert(voice.markup.normalize(text))
