"""Decides when a notice is played: never over the caller or the agent, and never too often."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from livekit.agents import AgentSession, UserStateChangedEvent

from voice_supervisor._base.log import contained
from voice_supervisor._base.records import Notice, NoticePlayed, Silence
from voice_supervisor._base.tasks import Tasks, now
from voice_supervisor._config.settings import Settings
from voice_supervisor._events.hooks import Hooks
from voice_supervisor._livekit import session as lk
from voice_supervisor_policies.hedging import DEFAULT_PATIENCE

from .clips import Clips
from .output import NoticeOutput

_POLL = 0.05  # only while a notice is waiting for its moment
HOLD_AGAIN_AFTER = 8.0
_STALE_AFTER = 20.0
_LONGEST_WAIT_TO_INSIST = 5.0


class Wait(Protocol):
    """A request that the caller is waiting on."""

    @property
    def waiting_since(self) -> float: ...

    @property
    def is_troubled(self) -> bool: ...

    def is_heard(self) -> bool:
        """False for a reply that is only being prepared, in case the caller has finished."""


@dataclass(frozen=True, eq=False)
class _Pause:
    waiting_since: float
    is_troubled: bool = True

    def is_heard(self) -> bool:
        return True


class Line:
    def __init__(self, settings: Settings, hooks: Hooks, tasks: Tasks) -> None:
        self._clips = Clips(settings)
        self._hold_after = settings.hold_after
        self._hooks, self._tasks = hooks, tasks
        self._session: AgentSession[Any] | None = None
        self._output: NoticeOutput | None = None
        self._caller_quiet_since = -math.inf
        self._is_unanswered = self._has_been_told = self._is_silenced = False
        self._disturbed_at = math.inf
        self._waits: set[Wait] = set()
        self._holding: asyncio.Task[None] | None = None
        self._queued: dict[asyncio.Task[None], Notice] = {}

    def attach(self, session: AgentSession[Any]) -> None:
        self._session = session
        session.on("user_state_changed", self._on_user_state)
        # The application may plug in another output at any time.
        session.on("speech_created", self._on_speech_created)
        session.on("agent_state_changed", self._tap_output)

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
        with contained("notices"):
            while self._output and self._output.quiet_since > now() and now() < deadline:
                await asyncio.sleep(_POLL)
            if self._output and self._output.quiet_since <= now():
                await self._play(notice, may_be_cut=False)

    def silence_notices(self, is_silenced: bool) -> None:
        """An escalation has notices of its own."""
        self._is_silenced = is_silenced
        self._withdraw_all()

    def watch(self, wait: Wait) -> None:
        self._waits.add(wait)
        if (self._holding is None or self._holding.done()) and self._fault_since() < math.inf:
            self._holding = self._tasks.spawn(self._hold())

    def unwatch(self, wait: Wait) -> None:
        self._waits.discard(wait)

    @contextmanager
    def in_trouble(self, *, since: float) -> Iterator[None]:
        """For a wait in which no request is running."""
        self.watch(pause := _Pause(since))
        try:
            yield
        finally:
            self.unwatch(pause)

    def disturb(self, wait: Wait) -> None:
        """A fault has cost time, so even healthy requests may now stretch the silence too far."""
        if wait in self._waits and wait.is_heard() and wait.waiting_since <= now():
            self._disturbed_at = min(self._disturbed_at, now())

    def _fault_since(self) -> float:
        owed = [wait for wait in self._waits if wait.waiting_since < math.inf]
        troubled = [wait.waiting_since for wait in owed if wait.is_troubled]
        return min([*troubled, self._disturbed_at]) if owed else math.inf

    async def _hold(self) -> None:
        while (fault_since := self._fault_since()) < math.inf and self._can_play("hold"):
            silence = HOLD_AGAIN_AFTER if self._has_been_told else self._hold_after
            # A swap that is about to succeed is better left unannounced.
            due = max(self._quiet_since + silence, fault_since + min(DEFAULT_PATIENCE, silence))
            is_heard = any(wait.is_heard() for wait in self._waits)
            if now() >= due and is_heard and not (self._queued or self._is_silenced):
                await self._play("hold")
            await asyncio.sleep(_POLL)

    @property
    def _quiet_since(self) -> float:
        return max(
            self._caller_quiet_since, self._output.quiet_since if self._output else -math.inf
        )

    async def _play_when_quiet(self, notice: Notice) -> None:
        deadline = now() + _STALE_AFTER
        while self._quiet_since > now():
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
        self._on_sound()
        self._has_been_told = True
        self._hooks.emit(NoticePlayed(notice=notice))
        with contained("notices"), suppress(TimeoutError):  # nobody is listening
            await self._output.play(partial(self._clips.get, notice), may_be_cut=may_be_cut)

    def _withdraw_all(self) -> None:
        for announcement in list(self._queued):
            self.withdraw(announcement)

    def _tap_output(self) -> None:
        assert self._session is not None
        with contained("notices"):
            tail = lk.audio_tail(self._session)
            if tail is not None and tail is not self._output and not lk.is_playing(tail):
                output = NoticeOutput(tail, self._on_reply)
                self._session.output.replace_audio_tail(output)
                self._output = output

    def _on_user_state(self, event: UserStateChangedEvent) -> None:
        self._tap_output()
        if event.new_state == "speaking":
            self._caller_quiet_since = self._disturbed_at = math.inf
            self._has_been_told = False
            if self._output:
                self._output.cut()
        elif event.old_state == "speaking":
            # The event is dated at the last sound, which is well before the VAD's verdict.
            self._caller_quiet_since = now() - max(0.0, time.time() - event.created_at)
            self._is_unanswered = True

    def _on_speech_created(self) -> None:
        self._tap_output()
        if not self._is_unanswered:  # such as a greeting, for which nobody was waiting before
            self._caller_quiet_since = max(self._caller_quiet_since, now())

    def _on_reply(self) -> None:
        self._has_been_told, self._disturbed_at = False, math.inf
        self._on_sound()

    def _on_sound(self) -> None:
        if self._is_unanswered and self._caller_quiet_since <= now():
            self._hooks.emit(Silence(seconds=now() - self._caller_quiet_since))
        self._is_unanswered = False
