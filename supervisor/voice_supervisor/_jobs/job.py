"""In a job's process: keeps the worker told of whether a caller depends on it."""

from __future__ import annotations

from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace

from livekit import rtc
from livekit.agents import JobContext, JobExecutorType
from livekit.agents.voice.room_io import RoomIO

from voice_supervisor._base.log import log_and_suppress
from voice_supervisor._base.records import EscalationEnded, Incident
from voice_supervisor._base.tasks import Tasks
from voice_supervisor._call.escalation import Escalation
from voice_supervisor._events.hooks import Hooks
from voice_supervisor._livekit.required import SessionHandle, leave_for_others
from voice_supervisor._livekit.server import Entrypoint, on_shutdown

from .drain import Drain
from .status import JobStatus, StatusChannel
from .watchdog import Watchdog

current_job: ContextVar[Job | None] = ContextVar("voice_supervisor_job", default=None)
"""None unless the worker is a `SupervisedServer`."""


async def run_job(
    channel: StatusChannel,
    drain: Drain,
    hung_after: float | None,
    entrypoint: Entrypoint,
    context: JobContext,
) -> None:
    """LiveKit runs this in place of the application's entrypoint."""
    job = Job(context, channel, drain, hung_after)
    current_job.set(job)
    try:
        await entrypoint(context)
    except (Exception, SystemExit):
        job.fail()
        raise


class Job:
    """Its call is open until it is shut down, or its sessions have closed or been handed off."""

    def __init__(
        self, context: JobContext, channel: StatusChannel, drain: Drain, hung_after: float | None
    ) -> None:
        self._id = context.job.id
        self._room = context.job.room.name
        self._channel = channel
        self._drain = drain
        is_alone = context.proc.executor_type is JobExecutorType.PROCESS
        self._watchdog = Watchdog(hung_after) if hung_after and is_alone else None
        self._sessions: dict[SessionHandle, Escalation] = {}
        self._awaits_session = True
        self._has_joined = False
        self._is_over = False
        self._status = JobStatus(is_open=False)
        on_shutdown(context, self._end)
        self._report()

    def follow(
        self, handle: SessionHandle, escalation: Escalation, hooks: Hooks, tasks: Tasks
    ) -> None:
        session = handle.session
        self._sessions[handle] = escalation
        self._awaits_session = False
        # No event says that a caller has been linked, but one of these soon follows.
        session.on("agent_state_changed", self._report)
        session.on("user_state_changed", self._report)
        session.on("close", lambda _: self._on_close(handle))
        hooks.observe(self._report, lambda record: isinstance(record, Incident | EscalationEnded))

        def is_call() -> bool:
            has_started = session.agent_state != "initializing"
            return has_started and not self._is_over and handle in self._calls

        tasks.spawn(self._drain.escalate_in_time(escalation, is_call))
        self._report()

    def fail(self) -> None:
        """LiveKit will end the job in good order, and the caller is not to wait for that."""
        with log_and_suppress("job"):
            # To speak on a closing session raises, and that call is ending as it was meant to.
            calls = [call for call in self._calls if not call.is_closing]
            if not self._is_over and (calls or self._awaits_session):
                for call in calls:
                    leave_for_others(call.session)
                self._channel.send(self._id, replace(self._look(), has_raised=True))
                self._end()

    @property
    def _calls(self) -> list[SessionHandle]:
        """Not a session in another room, as when a person is briefed before a warm transfer.

        One with no room stands for the call only until another has joined the job's.
        """
        rooms = {handle: io.room.name for handle in self._sessions if (io := _room_io(handle))}
        self._has_joined |= self._room in rooms.values()
        return [
            handle
            for handle, escalation in self._sessions.items()
            if not escalation.is_handed_off
            and (rooms[handle] == self._room if handle in rooms else not self._has_joined)
        ]

    def _on_close(self, handle: SessionHandle) -> None:
        self._sessions.pop(handle, None)
        self._report()

    def _end(self) -> None:
        self._is_over = True
        self._report()

    def _report(self, _: object = None) -> None:
        with log_and_suppress("job"):
            status = self._look()
            if self._watchdog:  # what blocks the loop once the call is over harms nobody
                (self._watchdog.start if status.is_open else self._watchdog.stop)()
            if status != self._status:
                self._channel.send(self._id, status)
                self._status = status

    def _look(self) -> JobStatus:
        calls = self._calls
        # A caller who has left is remembered, or whoever remains would be taken for them.
        status = replace(
            self._status,
            is_open=not self._is_over and (self._awaits_session or bool(calls)),
            is_escalating=any(self._sessions[call].is_under_way for call in calls),
        )
        for room_io in filter(None, map(_room_io, calls)):
            if caller := room_io.linked_participant:
                kind = rtc.ParticipantKind.Name(caller.kind).removeprefix("PARTICIPANT_KIND_")
                return replace(status, caller=caller.identity, caller_kind=kind)
        return status


def _room_io(handle: SessionHandle) -> RoomIO | None:
    with suppress(RuntimeError):
        return handle.session.room_io
    return None
