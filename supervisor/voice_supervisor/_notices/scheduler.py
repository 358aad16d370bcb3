"""Plays each notice when the policy of that name allows, and tells it what the session does."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from livekit.agents import AgentSession, UserStateChangedEvent

from voice_supervisor._base.log import log_and_suppress
from voice_supervisor._base.records import Notice, NoticePlayed, Record, Silence
from voice_supervisor._base.tasks import Tasks, now
from voice_supervisor._livekit.required import audio_tail, is_playing
from voice_supervisor_policies.notices import CallerWait, NoticeTiming

from .clips import Clips
from .output import NoticeOutput

_POLL = 0.05  # only while a notice is waiting for its moment
_STALE_AFTER = 20.0
_LONGEST_WAIT_TO_INSIST = 5.0


@dataclass(frozen=True, eq=False)
class _Pause:
    waiting_since: float
    is_troubled: bool = True

    def is_heard(self) -> bool:
        return True


class NoticeScheduler:
    def __init__(
        self, clips: Clips, hold_after: float, emit: Callable[[Record], None], tasks: Tasks
    ) -> None:
        self._clips = clips
        self._timing = NoticeTiming(hold_after)
        self._emit = emit
        self._tasks = tasks
        self._session: AgentSession[Any] | None = None
        self._output: NoticeOutput | None = None
        self._is_silenced = False
        self._waits: set[CallerWait] = set()
        self._holding: asyncio.Task[None] | None = None
        self._queued: dict[asyncio.Task[None], Notice] = {}

    def attach(self, session: AgentSession[Any]) -> None:
        self._session = session
        session.on("user_state_changed", self._on_user_state)
        # The application may plug in another output at any time.
        session.on("speech_created", self._on_speech_created)
        session.on("agent_state_changed", self._tap_output)

    @property
    def reply_ends_at(self) -> float:
        """When the caller runs out of the agent's words. While they are paused, that is not yet."""
        ends_at = self._output.reply_ends_at if self._output else -math.inf
        return now() if ends_at == math.inf else ends_at

    def announce(self, notice: Notice) -> asyncio.Task[None] | None:
        """Play it at the next quiet moment."""
        if self._is_silenced or notice in self._queued.values():
            return None
        task = self._tasks.spawn(self._play_when_quiet(notice))
        self._queued[task] = notice
        task.add_done_callback(lambda _: self._queued.pop(task, None))
        return task

    def withdraw(self, announcement: asyncio.Task[None]) -> None:
        """Drop a notice that has not begun."""
        if self._queued.pop(announcement, None):
            announcement.cancel()

    async def play_through(self, notice: Notice) -> None:
        """Play it to its end, whatever the caller does."""
        deadline = now() + _LONGEST_WAIT_TO_INSIST
        with log_and_suppress("notices"):
            while self._agent_quiet_since > now() and now() < deadline:
                await asyncio.sleep(_POLL)
            if self._agent_quiet_since <= now():
                await self._play(notice, may_be_cut=False)

    def set_silenced(self, is_silenced: bool) -> None:
        """An escalation has notices of its own."""
        self._is_silenced = is_silenced
        for announcement in list(self._queued):
            self.withdraw(announcement)

    def watch(self, wait: CallerWait) -> None:
        self._waits.add(wait)
        if (self._holding is None or self._holding.done()) and self._is_in_trouble:
            self._holding = self._tasks.spawn(self._hold())

    def unwatch(self, wait: CallerWait) -> None:
        self._waits.discard(wait)

    @contextmanager
    def in_trouble(self, *, since: float) -> Iterator[None]:
        """For a wait in which no request is running."""
        self.watch(pause := _Pause(since))
        try:
            yield
        finally:
            self.unwatch(pause)

    def attempt_failed(self, wait: CallerWait) -> None:
        if wait in self._waits:
            self._timing.attempt_failed(wait, now())

    @property
    def _is_in_trouble(self) -> bool:
        return self._timing.trouble_since(self._waits) < math.inf

    @property
    def _agent_quiet_since(self) -> float:
        return self._output.quiet_since if self._output else -math.inf

    async def _hold(self) -> None:
        while self._is_in_trouble and self._can_play("hold"):
            is_due = now() >= self._timing.hold_due_at(self._waits, self._agent_quiet_since)
            if is_due and not (self._queued or self._is_silenced):
                await self._play("hold")
            await asyncio.sleep(_POLL)

    async def _play_when_quiet(self, notice: Notice) -> None:
        deadline = now() + _STALE_AFTER
        while max(self._timing.caller_quiet_since, self._agent_quiet_since) > now():
            if now() > deadline:
                return
            await asyncio.sleep(_POLL)
        self._queued = {t: n for t, n in self._queued.items() if t is not asyncio.current_task()}
        await self._play(notice)

    def _can_play(self, notice: Notice) -> bool:
        output = self._session.output if self._session else None
        return bool(
            self._output and output and output.audio and output.audio_enabled
        ) and notice in self._clips  # fmt: skip

    async def _play(self, notice: Notice, *, may_be_cut: bool = True) -> None:
        if self._output is None or not self._can_play(notice):
            return
        self._on_sound(is_notice=True)
        self._emit(NoticePlayed(notice=notice))
        with log_and_suppress("notices"), suppress(TimeoutError):  # nobody is listening
            clip = partial(self._clips.get, notice)
            # A slow reply may be a healthy one, and must not be made slower still.
            await self._output.play(clip, may_be_cut=may_be_cut, yields=notice == "hold")

    def _tap_output(self) -> None:
        assert self._session is not None
        with log_and_suppress("notices"):
            tail = audio_tail(self._session)
            if tail is not None and tail is not self._output and not is_playing(tail):
                output = NoticeOutput(tail, self._on_sound)
                self._session.output.replace_audio_tail(output)
                self._output = output

    def _on_user_state(self, event: UserStateChangedEvent) -> None:
        self._tap_output()
        if event.new_state == "speaking":
            self._timing.caller_started()
            if self._output:
                self._output.cut()
        elif event.old_state == "speaking":
            # The last sound is well before the VAD's verdict. Up to 1.8 it dates the event itself.
            last_sound = getattr(event, "speech_timestamp", None) or event.created_at
            self._timing.caller_stopped(now() - max(0.0, time.time() - last_sound))

    def _on_speech_created(self) -> None:
        self._tap_output()
        self._timing.speech_created(now())

    def _on_sound(self, *, is_notice: bool = False) -> None:
        if (waited := self._timing.sound_began(now(), is_notice=is_notice)) is not None:
            self._emit(Silence(seconds=waited))
