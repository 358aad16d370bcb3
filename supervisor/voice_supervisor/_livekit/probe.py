"""Checks at the start that LiveKit still has the private members that we use.

Without a required one a call would break in mid-turn, so the supervisor refuses to start. Without
an optional one, a feature is lost, with a warning. Paths are under `livekit.agents`.
"""

import dis
import functools
import inspect
import pkgutil
from collections.abc import Callable
from enum import Enum

from livekit.agents import __version__, stt

from voice_supervisor._base.log import log

REQUIRED = {
    "Agent": "_chat_ctx _stt",
    "AgentSession": "_activity _closing _closing_task _close_soon _global_run_state",
    "voice.agent": "_get_activity_task_info",
    "voice.agent_activity": "_SpeechHandleContextVar",
    "voice.agent_activity.AgentActivity": "_turn_detection",
    "voice.SpeechHandle": "_wait_for_scheduled",
    "voice.io": "_AudioSinkProxy",
    "voice.io.AudioOutput": "_pending_playback_count",
    "voice.room_io.RoomIO": "_options",
    "llm.LLMStream": "_event_ch _emit_error _metrics_monitor_task",
    "llm.RealtimeSession": "_update_session",
    "stt.RecognizeStream": "_event_ch _input_ch _emit_error _metrics_monitor_task",
    "tts.ChunkedStream": "_emit_error _metrics_monitor_task",
    "tts.SynthesizeStream": "_input_ch _emit_error _metrics_monitor_task",
}

STREAMS_ANCHOR_THEMSELVES = hasattr(stt.RecognizeStream, "_InputChan")  # from 1.9
if STREAMS_ANCHOR_THEMSELVES:
    REQUIRED["stt.RecognizeStream._InputChan"] = (
        "input_started_at _first_frame_at _start_time_offset"
    )


class Feature(Enum):
    """What works only with some more members."""

    KEYTERMS = ("stt.STT", "_update_session_keyterms _push_conversation_item")
    EXPRESSIVE_VOICES = ("tts.TTS", "_expressive _set_expressive _markup")
    MARKUP_DIALECTS = ("tts.TTS.Markup", "_provider_key")
    MARKUP_REMOVAL = ("tts._provider_format", "strip_all_markup")
    ADAPTERS_TOKENIZER = ("tts.StreamAdapter", "_wrapped_tts _tokenizer_for _stream_pacer")
    IDLE_SOCKETS = ("utils.ConnectionPool", "_available _drain_to_close")
    ADAPTERS_VAD = ("stt.StreamAdapter", "_vad")
    VAD_RESTART = ("voice.audio_recognition.AudioRecognition", "_update_vad")
    SESSIONS_VAD = ("voice.audio_recognition.AudioRecognition", "_vad _vad_stream")
    PUSH_TO_TALK_COMMITS = ("voice.audio_recognition.AudioRecognition", "_commit_user_turn_atask")
    VAD_TAP = ("vad.VADStream", "_input_ch _event_ch _task")
    TYPED_RUN_FAILOVER = ("voice.run_result.RunResult", "_session")
    REALTIME_SESSION_REUSE = ("AgentSession", "_update_activity")
    VOICE_LATENCY_METRIC = ("tts.SynthesizeStream", "_started_time")
    SPAN_NAMES = ("llm.LLMStream", "_llm_request_span_name _genai_operation_name")
    KEYS_MASKED_IN_TRACES = ("telemetry.utils", "record_exception")
    CERTIFICATES_AHEAD = ("utils.http_context", "_create_ssl_context")
    METRICS_FROM_CALLS = ("ipc.log_queue", "LogQueueHandler")
    CREDENTIALS_IN_CODE = ("AgentServer", "_ws_url _api_key _api_secret")
    QUIET_START = ("telemetry.loop_monitor", "get_monitor start_monitoring stop_monitoring")
    CRASHES_AND_DRAINS = ("AgentServer", "_entrypoint_fnc _proc_pool _drain_timeout")

    @property
    def is_available(self) -> bool:
        return not _missing(*self.value)


@functools.cache
def check_livekit() -> None:
    """Raises `RuntimeError`, in one line, if this release of LiveKit cannot be supervised."""
    if missing := [name for member in REQUIRED.items() for name in _missing(*member)]:
        raise RuntimeError(
            f"livekit-agents {__version__} has no {', '.join(missing)}; "
            "install a release that voice-supervisor supports"
        )
    for feature in Feature:
        if missing := _missing(*feature.value):
            log.warning("livekit_feature_missing", feature=feature.name.lower(), missing=missing)


@functools.cache
def _missing(path: str, names: str) -> list[str]:
    try:
        owner = pkgutil.resolve_name(f"livekit.agents.{path}")
    except (ImportError, AttributeError):
        return [path]
    return [f"{path}.{name}" for name in names.split() if not _has(owner, name)]


def _has(owner: object, name: str) -> bool:
    # An instance's attributes are not on its class. Every method is read for them, since
    # instrumentation may have replaced the constructor.
    methods = map(inspect.unwrap, filter(inspect.isfunction, vars(owner).values()))
    return name in dir(owner) or any(name in _assigned_in(method) for method in methods)


@functools.cache
def _assigned_in(method: Callable[..., object]) -> set[str]:
    return {step.argval for step in dis.get_instructions(method) if step.opname == "STORE_ATTR"}
