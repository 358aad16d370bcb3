"""What the supervisor cannot do without, beyond a session's public API."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from contextvars import Context, copy_context
from typing import Any, cast

from livekit.agents import (
    NOT_GIVEN,
    Agent,
    AgentSession,
    APIConnectOptions,
    CloseReason,
    llm,
    stt,
    tts,
    vad,
)
from livekit.agents.voice import SpeechHandle, agent, agent_activity, io
from livekit.agents.voice.room_io import RoomIO

ModelError = stt.STTError | llm.LLMError | tts.TTSError | llm.RealtimeModelError
_TEXT_NODES = ("llm_node", "tts_node", "transcription_node")
_MOST_RETRIES = 1000


class SessionHandle:
    """The call's session. It is set later, since it is made from the models that hold this."""

    session: AgentSession[Any]
    is_over = False
    """The supervisor has been closed."""

    @property
    def is_closing(self) -> bool:
        return self.is_over or self.session._closing or self.session._closing_task is not None

    @property
    def is_awaited(self) -> bool:
        """Whether a program is waiting on `session.run()`."""
        run = self.session._global_run_state
        return run is not None and not run.done()

    @property
    def agent(self) -> Agent | None:
        """Unlike `current_agent`, never one that is still waiting for its turn."""
        return self._activity.agent if self._activity else None

    @property
    def is_changing_agent(self) -> bool:
        return self._activity is None or self._activity.scheduling_paused

    @property
    def stt_takes_turns(self) -> bool:
        return self._activity is not None and self._activity._turn_detection == "stt"

    @property
    def vad_takes_turns(self) -> bool:
        activity = self._activity
        return activity is not None and activity._turn_detection not in ("stt", "manual")

    @property
    def may_edit_replies(self) -> bool:
        """Whether code of the application's own stands between the LLM and the caller."""
        nodes = (getattr(self.agent, name, None) for name in _TEXT_NODES)
        is_stock = all(getattr(node, "__module__", None) == Agent.__module__ for node in nodes)
        return not is_stock or any(map(callable, self.session.options.tts_text_transforms or ()))

    @property
    def vad(self) -> vad.VAD | None:
        return self._activity.vad if self._activity else self.session.vad

    @property
    def can_speak_text(self) -> bool:
        """Whether a reply that is only text would reach the caller."""
        voice = self._activity.tts if self._activity else self.session.tts
        return voice is not None or self.session.output.audio is None

    def drop_placeholders(self, ids: Collection[str]) -> None:
        """Those of a realtime model's items that never became part of the conversation."""
        if agent := self.agent:
            real = {item.id for item in self.session.history.items}
            items = agent._chat_ctx.items
            items[:] = [item for item in items if item.id in real or item.id not in ids]

    def close_with_error(self, error: ModelError) -> None:
        self.session._close_soon(reason=CloseReason.ERROR, error=error)

    @property
    def _activity(self) -> agent_activity.AgentActivity | None:
        return self.session._activity


def current_speech() -> SpeechHandle | None:
    """The unfinished speech that the running task works for."""
    speech = agent_activity._SpeechHandleContextVar.get(None)
    return None if speech is None or speech.done() else speech


def outside_speech() -> Context:
    """This context, for a task that is not to count as part of the current speech."""
    context = copy_context()
    context.run(agent_activity._SpeechHandleContextVar.set, cast("SpeechHandle", None))
    return context


def retry_pauses(options: APIConnectOptions) -> tuple[float, ...]:
    """The pause before each retry that LiveKit would make. Its first comes almost at once."""
    retries = range(min(options.max_retry, _MOST_RETRIES))
    return tuple(options.retry_interval if retry else 0.1 for retry in retries)


def unset_stt(agent: Agent) -> None:
    """`update_options` cannot make an agent use the session's again."""
    agent._stt = NOT_GIVEN


def is_in_tool() -> bool:
    task = asyncio.current_task()
    info = agent._get_activity_task_info(task) if task else None
    return info is not None and info.function_call is not None


async def until_scheduled(speech: SpeechHandle) -> None:
    """A preemptive reply becomes a turn only when it is scheduled. Otherwise it is cancelled."""
    await speech._wait_for_scheduled()


async def configure(session: llm.RealtimeSession[Any], **changes: Any) -> None:
    """Set instructions, history and tools at once, which some plugins need to start a session."""
    await session._update_session(**changes)


def swap_delete_on_close(room_io: RoomIO, deletes: bool) -> bool:
    """Set whether the room is deleted when its session closes, and return the old choice."""
    options = room_io._options
    old = bool(options.delete_room_on_close)
    options.delete_room_on_close = deletes
    return old


def leave_for_others(session: AgentSession[Any]) -> None:
    """When it closes, it is to keep its room, and not to wait for a last transcript."""
    session.options.session_close_transcript_timeout = 0
    with suppress(RuntimeError):  # it has no room
        swap_delete_on_close(session.room_io, False)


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
