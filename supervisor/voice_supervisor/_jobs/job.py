"""In a job's process: keeps the worker told of whether a caller depends on it."""

from __future__ import annotations

from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from livekit import rtc
from livekit.agents import AgentSession, JobContext, JobExecutorType
from livekit.agents.voice.room_io import RoomIO

from voice_supervisor._base.log import contained
from voice_supervisor._base.records import EscalationEnded, Incident
from voice_supervisor._base.tasks import Tasks
from voice_supervisor._call.escalation import Escalation
from voice_supervisor._events.hooks import Hooks
from voice_supervisor._livekit.required import SessionHandle, leave_for_others
from voice_supervisor._livekit.server import Entrypoint
from voice_supervisor._livekit.worker_channel import in_worker

from .drain import Drain
from .status import Status, note
from .watchdog import Watchdog

current_job: ContextVar[Job | None] = ContextVar("voice_supervisor_job", default=None)
"""None unless the worker is a `SupervisedServer`."""


async def run_job(
    drain: Drain, hung_after: float | None, entrypoint: Entrypoint, context: JobContext
) -> None:
    """LiveKit runs this in place of the application's entrypoint."""
    job = Job(context, drain, hung_after)
    current_job.set(job)
    try:
        await entrypoint(context)
    except Exception:
        job.fail()
        raise


class Job:
    """Its call is open from the start, until its sessions have closed or been handed off."""

    def __init__(self, context: JobContext, drain: Drain, hung_after: float | None) -> None:
        self._id, self._room, self._drain = context.job.id, context.job.room.name, drain
        is_alone = context.proc.executor_type is JobExecutorType.PROCESS
        self._watchdog = Watchdog(hung_after) if hung_after and is_alone else None
        self._calls: dict[AgentSession[Any], Escalation] = {}
        self._awaits_call, self._has_failed = True, False
        self._status = Status(is_open=False)
        context.add_shutdown_callback(self._on_shutdown)
        self._report()

    def follow(
        self, handle: SessionHandle, escalation: Escalation, hooks: Hooks, tasks: Tasks
    ) -> None:
        session = handle.session
        self._calls[session], self._awaits_call = escalation, False
        # No event says that a caller has been linked, but one of these soon follows.
        session.on("agent_state_changed", self._report)
        session.on("user_state_changed", self._report)
        session.on("close", lambda _: self._on_close(session))
        hooks.observe(self._report, lambda record: isinstance(record, Incident | EscalationEnded))
        tasks.spawn(self._drain.escalate_in_time(handle, escalation))
        self._report()

    def fail(self) -> None:
        """LiveKit will end the job in good order, so the worker must not hear that it did."""
        if self._status.is_open:
            self._has_failed = True
            for session in self._open_calls:
                leave_for_others(session)
            if self._watchdog:
                self._watchdog.stop()

    @property
    def _open_calls(self) -> list[AgentSession[Any]]:
        """Not those in other rooms, as when a person is briefed before a warm transfer."""
        calls = (session for session, each in self._calls.items() if not each.is_handed_off)
        return [call for call in calls if not (io := _room_io(call)) or io.room.name == self._room]

    def _on_close(self, session: AgentSession[Any]) -> None:
        self._calls.pop(session, None)
        self._report()

    async def _on_shutdown(self) -> None:
        self._calls, self._awaits_call = {}, False
        self._report()

    def _report(self, _: object = None) -> None:
        with contained("job"):
            if self._has_failed or (status := self._look()) == self._status:
                return
            self._status = status
            in_worker(note, self._id, status)
            if self._watchdog:  # what blocks the loop once the call is over harms nobody
                (self._watchdog.start if status.is_open else self._watchdog.stop)()

    def _look(self) -> Status:
        calls = self._open_calls
        is_open = self._awaits_call or bool(calls)
        is_escalating = any(self._calls[call].is_under_way for call in calls)
        for room_io in filter(None, map(_room_io, calls)):
            if caller := room_io.linked_participant:
                kind = rtc.ParticipantKind.Name(caller.kind).removeprefix("PARTICIPANT_KIND_")
                return Status(is_open, is_escalating, caller.identity, kind)
        return Status(is_open, is_escalating)


def _room_io(session: AgentSession[Any]) -> RoomIO | None:
    with suppress(RuntimeError):
        return session.room_io
    return None
