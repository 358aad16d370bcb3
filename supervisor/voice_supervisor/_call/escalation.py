"""What happens when a limit trips: a notice, then the hooks, and only then a close."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from livekit.agents import APIError, utils

from voice_supervisor._base.log import contained
from voice_supervisor._base.records import Decision, EscalationEnded, Incident, Modality
from voice_supervisor._base.tasks import Tasks
from voice_supervisor._livekit import session as lk
from voice_supervisor_policies.budget import Limit

if TYPE_CHECKING:
    from voice_supervisor._wiring import Call

    from .budget import Stage

_INTERRUPT_DEADLINE = 1.0
_GRACE_AT_CLOSE = 3.0  # a transfer that succeeds ends the session before its hook has returned


class Escalation:
    def __init__(self, call: Call) -> None:
        self.is_under_way = False
        """Stays true once the call has been handed off or given up."""
        self.is_handed_off = False
        self._call = call
        self._tasks = Tasks()
        self._in_hook = False
        self._tripped: set[Stage] = set()

    def begin(self, stage: Stage, limit: Limit) -> None:
        """Modalities that fail together share one escalation."""
        self._tripped.add(stage)
        if self.is_under_way or self._call.is_closed or lk.is_closing(self._call.session):
            return
        self.is_under_way = True
        self._call.line.silence_notices(True)
        self._tasks.spawn(self._run(stage, limit))

    async def aclose(self) -> None:
        await self._tasks.aclose(grace=_GRACE_AT_CLOSE if self._in_hook else 0)

    async def _run(self, stage: Stage, limit: Limit) -> None:
        """Whatever else fails, the hooks run, and the call is then closed or carries on."""
        call, session = self._call, self._call.session
        was_listening = session.input.audio_enabled
        with contained("escalation"):
            session.input.set_audio_enabled(False)  # or the agent would answer over the handoff
        with contained("escalation"):
            await self._interrupt()
        incident = self._incident(stage, limit)
        call.hooks.emit(incident)
        try:
            await call.line.play_through("stay")
            decision = await self._ask_hooks(incident)
        except asyncio.CancelledError:
            call.hooks.emit(EscalationEnded(incident=incident, outcome="hung_up"))
            raise

        if decision is Decision.HANDED_OFF:
            self.is_handed_off = True
            call.hooks.emit(EscalationEnded(incident=incident, outcome="handed_off"))
            with contained("escalation"):
                lk.keep_room(session)
                session.options.session_close_transcript_timeout = 0  # nothing is being transcribed
            session.shutdown(drain=True)  # whatever the hook said is heard to its end
        elif call.is_closed or lk.is_closing(session):
            call.hooks.emit(EscalationEnded(incident=incident, outcome="hung_up"))
        elif decision is Decision.RESUME:
            self._resume(listen=was_listening)
            call.hooks.emit(EscalationEnded(incident=incident, outcome="resume"))
        else:
            call.hooks.emit(EscalationEnded(incident=incident, outcome="unhandled"))
            await call.line.play_through("goodbye")
            with contained("escalation"):
                lk.close_with_error(session, stage.model_error(incident.error))
            if not lk.is_closing(session):
                session.shutdown(drain=False)

    def _incident(self, stage: Stage, limit: Limit) -> Incident:
        session, is_ours = self._call.session, limit == "internal_error"
        attempts = () if is_ours else stage.attempts_behind(limit)
        error = stage.own_error if is_ours else next((a.error for a in attempts if a.error), None)
        return Incident(
            id=utils.shortuuid("incident_"),
            call_id=self._call.id,
            modality=stage.modality,
            limit=limit,
            attempts=attempts,
            error=error or APIError("no provider could serve"),
            transcript=tuple(message.model_copy() for message in session.history.messages()),
            session=session,
        )

    async def _interrupt(self) -> None:
        # A tool that is still running holds its speech open, and must not hold up the handoff.
        with suppress(RuntimeError):  # no agent is running
            interrupted = self._call.session.interrupt(force=True)
            await asyncio.wait([interrupted], timeout=_INTERRUPT_DEADLINE)

    async def _ask_hooks(self, incident: Incident) -> Decision | None:
        self._in_hook = True
        try:
            for hook in (*self._call.hooks.handoffs, *self._call.hooks.last_handoffs):
                if self._call.is_closed or lk.is_closing(self._call.session):
                    break
                if decision := await self._call.hooks.ask(hook, incident):
                    return decision
            return None
        finally:
            self._in_hook = False

    def _resume(self, *, listen: bool) -> None:
        self.is_under_way = False
        self._call.line.silence_notices(False)
        if listen:
            with contained("escalation"):
                self._call.session.input.set_audio_enabled(True)
        tripped, self._tripped = self._tripped, set()
        for stage in tripped:
            stage.resume()
        with contained("escalation"):
            self._pick_up({stage.modality for stage in tripped})

    def _pick_up(self, modalities: set[Modality]) -> None:
        """The caller was told to stay on the line, and must not be left in silence."""
        session = self._call.session
        if "stt" in modalities:  # what they said is gone
            self._call.line.announce("repeat")
            return
        is_owed = [message.role for message in session.history.messages()[-1:]] == ["user"]
        if is_owed and session.current_speech is None:
            with suppress(RuntimeError):  # there is no LLM, or the hook is changing agents
                # It is still the turn that was lost, so it cannot cost another.
                self._call.turn(session.generate_reply()).lost.update(modalities)
