"""What happens when a limit trips: a notice, then the hooks, and only then a close.

The microphone goes off and the agent is interrupted. The caller is asked to stay on the line, and
each handoff hook is awaited until one decides. The session is then closed, with its room kept if a
hook took the call, or carries on with a fresh budget. No failure of ours may skip the hooks.

A limit that would not end a bare session only *offers* the call. It goes on if no hook takes it,
and with no hook to ask, it is not disturbed at all.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from livekit.agents import utils

from voice_supervisor._base.log import log_and_suppress
from voice_supervisor._base.records import Attempt, Decision, EscalationEnded, Incident, Source
from voice_supervisor._base.tasks import Tasks
from voice_supervisor._events.hooks import HandoffHook, Hooks
from voice_supervisor._livekit.required import ModelError, SessionHandle, leave_for_others
from voice_supervisor._notices.scheduler import NoticeScheduler
from voice_supervisor_policies.budget import Limit

from .turns import AgentTurns

_INTERRUPT_DEADLINE = 1.0
_GRACE_AT_CLOSE = 3.0  # a transfer that succeeds ends the session before its hook has returned


class Tripped(Protocol):
    """The budget whose limit has tripped, or the worker's drain."""

    @property
    def modality(self) -> Source: ...

    def causes(self, limit: Limit) -> tuple[tuple[Attempt, ...], Exception]:
        """The failed attempts that led here, and the first error."""

    def model_error(self, cause: Exception) -> ModelError | None: ...

    def resume(self) -> None: ...


class Escalation:
    def __init__(
        self,
        call_id: str,
        handle: SessionHandle,
        hooks: Hooks,
        last_handoffs: Sequence[HandoffHook],
        notices: NoticeScheduler,
        turns: AgentTurns,
    ) -> None:
        self.is_under_way = False
        """Stays true once the call has been handed off or given up."""
        self.is_handed_off = False
        self._call_id = call_id
        self._handle = handle
        self._hooks = hooks
        self._last_handoffs = last_handoffs
        self._notices = notices
        self._turns = turns
        self._tasks = Tasks()
        self._in_hook = False
        self._tripped: set[Tripped] = set()
        self._must_end = False  # if no hook decides

    @property
    def has_hooks(self) -> bool:
        return bool(self._hooks.handoffs or self._last_handoffs)

    def begin(self, budget: Tripped, limit: Limit) -> None:
        """Ask the hooks, and end the call if none decides."""
        self._must_end = True
        self._start(budget, limit)

    def offer(self, budget: Tripped, limit: Limit) -> None:
        """Ask the hooks, and carry on if none decides."""
        if self.has_hooks:
            self._start(budget, limit)

    async def aclose(self) -> None:
        await self._tasks.aclose(grace=_GRACE_AT_CLOSE if self._in_hook else 0)

    def _start(self, budget: Tripped, limit: Limit) -> None:
        """Modalities that fail together share one escalation."""
        self._tripped.add(budget)
        if not (self.is_under_way or self._handle.is_closing):
            self.is_under_way = True
            self._notices.set_silenced(True)
            self._tasks.spawn(self._run(budget, limit))

    async def _run(self, budget: Tripped, limit: Limit) -> None:
        session = self._handle.session
        emit = self._hooks.emit
        was_listening = session.input.audio_enabled
        with log_and_suppress("escalation"):
            session.input.set_audio_enabled(False)  # or the agent would answer over the handoff
        # A tool that is still running holds its speech open, and must not hold up the handoff.
        with log_and_suppress("escalation"), suppress(RuntimeError):  # no agent is running
            await asyncio.wait([session.interrupt(force=True)], timeout=_INTERRUPT_DEADLINE)
        emit(incident := self._incident(budget, limit))
        try:
            if self.has_hooks:
                await self._notices.play_through("stay")
            decision = await self._ask_hooks(incident)
        except asyncio.CancelledError:
            emit(EscalationEnded(incident=incident, outcome="hung_up"))
            raise

        if decision is Decision.HANDED_OFF:
            self.is_handed_off = True
            emit(EscalationEnded(incident=incident, outcome="handed_off"))
            with log_and_suppress("escalation"):
                leave_for_others(session)
            session.shutdown(drain=True)  # whatever the hook said is heard to its end
        elif self._handle.is_closing:
            emit(EscalationEnded(incident=incident, outcome="hung_up"))
        elif decision is Decision.RESUME:
            for tripped in self._tripped:
                tripped.resume()
            self._resume(listen=was_listening)
            emit(EscalationEnded(incident=incident, outcome="resume"))
        elif not self._must_end:
            self._resume(listen=was_listening)
            emit(EscalationEnded(incident=incident, outcome="declined"))
        else:
            emit(EscalationEnded(incident=incident, outcome="unhandled"))
            await self._notices.play_through("goodbye")
            with log_and_suppress("escalation"):
                if error := budget.model_error(incident.error):
                    self._handle.close_with_error(error)
            if not self._handle.is_closing:
                session.shutdown(drain=False)

    def _incident(self, budget: Tripped, limit: Limit) -> Incident:
        session = self._handle.session
        (attempts, error) = budget.causes(limit)
        return Incident(
            id=utils.shortuuid("incident_"),
            call_id=self._call_id,
            modality=budget.modality,
            limit=limit,
            attempts=attempts,
            error=error,
            transcript=tuple(message.model_copy() for message in session.history.messages()),
            session=session,
        )

    async def _ask_hooks(self, incident: Incident) -> Decision | None:
        self._in_hook = True
        try:
            for hook in (*self._hooks.handoffs, *self._last_handoffs):
                if self._handle.is_closing:
                    break
                if decision := await self._hooks.ask(hook, incident):
                    return decision
            return None
        finally:
            self._in_hook = False

    def _resume(self, *, listen: bool) -> None:
        session = self._handle.session
        self.is_under_way = False
        self._notices.set_silenced(False)
        if listen:
            with log_and_suppress("escalation"):
                session.input.set_audio_enabled(True)
        tripped = self._tripped
        self._tripped = set()
        self._must_end = False
        with log_and_suppress("escalation"):
            self._pick_up({budget.modality for budget in tripped})

    def _pick_up(self, modalities: set[Source]) -> None:
        """The caller was told to stay on the line, and must not be left in silence."""
        session = self._handle.session
        if "stt" in modalities:  # what they said is gone
            self._notices.announce("repeat")
            return
        is_owed = [message.role for message in session.history.messages()[-1:]] == ["user"]
        if not is_owed or session.current_speech is not None:
            return
        if self._turns.may_have_acted:  # only the caller may ask for that again
            self._notices.announce("repeat")
            return
        with suppress(RuntimeError):  # there is no LLM, or the hook is changing agents
            # It is still the turn that was lost, so it cannot cost another.
            self._turns.of(session.generate_reply()).lost_in.update(modalities)
