"""What the supervisor needs from an `AgentSession` beyond its public API."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from livekit.agents import Agent, AgentSession, CloseReason, llm, stt, tts, vad
from livekit.agents.voice import SpeechHandle, io
from livekit.agents.voice.agent import _get_activity_task_info
from livekit.agents.voice.agent_activity import _SpeechHandleContextVar
from livekit.agents.voice.run_result import RunResult

ModelError = stt.STTError | llm.LLMError | tts.TTSError


def current_speech() -> SpeechHandle | None:
    """The unfinished speech that the running task works for."""
    speech = _SpeechHandleContextVar.get(None)
    return None if speech is None or speech.done() else speech


def is_in_tool() -> bool:
    task = asyncio.current_task()
    info = _get_activity_task_info(task) if task else None
    return info is not None and info.function_call is not None


async def until_scheduled(speech: SpeechHandle) -> None:
    """A preemptive reply becomes a turn only when it is scheduled. Otherwise it is cancelled."""
    await speech._wait_for_scheduled()


def running_agent(session: AgentSession[Any]) -> Agent | None:
    """Unlike `current_agent`, never one that is still waiting for its turn."""
    return session._activity.agent if session._activity else None


def stt_takes_turns(session: AgentSession[Any]) -> bool:
    return session._activity is not None and session._activity._turn_detection == "stt"


def vad_takes_turns(session: AgentSession[Any]) -> bool:
    activity = session._activity
    return activity is not None and activity._turn_detection not in ("stt", "manual")


def active_vad(session: AgentSession[Any]) -> vad.VAD | None:
    return session._activity.vad if session._activity else session.vad


def restart_vad(session: AgentSession[Any]) -> None:
    """LiveKit never reopens its own stream of a VAD that has broken."""
    if session._activity and (recognition := session._activity._audio_recognition):
        recognition._update_vad(session._activity.vad)


def is_closing(session: AgentSession[Any]) -> bool:
    return session._closing or session._closing_task is not None


def is_awaited(session: AgentSession[Any]) -> bool:
    """Whether a program is waiting on `session.run()`."""
    return session._global_run_state is not None and not session._global_run_state.done()


def is_changing_agent(session: AgentSession[Any]) -> bool:
    return session._activity is None or session._activity.scheduling_paused


def close_with_error(session: AgentSession[Any], error: ModelError) -> None:
    session._close_soon(reason=CloseReason.ERROR, error=error)


async def close_for_job_shutdown(session: AgentSession[Any]) -> None:
    await session._aclose_impl(reason=CloseReason.JOB_SHUTDOWN)


def keep_room(session: AgentSession[Any]) -> None:
    if session._room_io is not None:
        session._room_io._options.delete_room_on_close = False


def audio_tail(session: AgentSession[Any]) -> io.AudioOutput | None:
    """The output that `replace_audio_tail` would replace."""
    output = session.output.audio
    while output is not None:
        if isinstance(output, io._AudioSinkProxy):
            return output.next_in_chain
        output = output.next_in_chain
    return session.output.audio


def is_playing(output: io.AudioOutput) -> bool:
    return output._pending_playback_count > 0


def route_reprompts(run: RunResult[Any], generate_reply: Callable[..., SpeechHandle]) -> None:
    """Have a run call `generate_reply`, and not the session's, when it asks the model again."""
    run._session = type("Reprompter", (), {"generate_reply": staticmethod(generate_reply)})()
