"""Base classes for models and streams that only pass on another's work."""

from abc import abstractmethod
from collections.abc import AsyncIterable
from typing import Any, ClassVar

from livekit.agents import APIConnectOptions, ConversationItemAddedEvent, llm, stt, tts, utils

from .optional import markup_dialect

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
        self._started_time = getattr(self, "_started_time", None) or at


class ChunkedStream(_Relay, tts.ChunkedStream):
    _tts_request_span_name: ClassVar[str] = "tts_supervisor"
    _tts_attempt_span_name: ClassVar[str | None] = None


class RecognizeStream(_Relay, stt.RecognizeStream):
    pass


class RelaySTT(stt.STT[Any]):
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


class RelayTTS(tts.StreamAdapter):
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
            assert isinstance(self._tts, RelayTTS)
            return markup_dialect(self._tts._voice())

    @abstractmethod
    def _voice(self) -> tts.TTS[Any]: ...

    def _set_expressive(self, enabled: bool) -> None:
        self._expressive = enabled


class RealtimeSession(llm.RealtimeSession[Any]):
    @abstractmethod
    async def _configure(self, changes: dict[str, Any]) -> None:
        """Any of `instructions`, `chat_ctx` and `tools`, to be set at once."""

    async def _update_session(self, **changes: Any) -> None:
        await self._configure({n: value for n, value in changes.items() if utils.is_given(value)})


def start_audio(emitter: tts.AudioEmitter, voice: tts.TTS[Any], *, stream: bool) -> None:
    emitter.initialize(
        request_id=utils.shortuuid(),
        sample_rate=voice.sample_rate,
        num_channels=voice.num_channels,
        mime_type="audio/pcm",
        stream=stream,
    )
    if stream:
        emitter.start_segment(segment_id=utils.shortuuid())
