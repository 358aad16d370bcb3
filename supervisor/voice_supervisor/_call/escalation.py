"""Runs an escalation: when a limit trips, the handoff hooks are awaited before anything closes.

1. The caller's audio is turned off, and the agent is interrupted.
2. If there is a hook to ask, the caller hears "Please stay on the line."
3. Each hook is awaited in turn, until one decides.
4. The session closes and leaves its room to whoever took the call, or it says goodbye and closes
   with an error, or it carries on.

A limit that would not end a bare session only *offers* the call to the hooks. The call goes on if
none takes it, and with no hook to ask it is not disturbed at all.

No failure of our own may skip the hooks, so each step that could raise is logged and passed over.
`EscalationPolicy` holds the states, and decides the outcome.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from livekit.agents import utils

from voice_supervisor._base.log import log_and_suppress
from voice_supervisor._base.records import Attempt, Decision, EscalationEnded, Incident, Source
from voice_supervisor._base.tasks import Tasks
from voice_supervisor._events.hooks import HandoffHook, Hooks
from voice_supervisor._livekit.required import ModelError, SessionHandle, prepare_for_takeover
from voice_supervisor._notices.scheduler import NoticeScheduler
from voice_supervisor_policies.budget import Limit
from voice_supervisor_policies.escalation import EscalationPolicy, EscalationState

from .turns import AgentTurns

# Seconds to wait for the agent to stop. A tool that is still running holds its speech open, and
# must not hold up the handoff.
_INTERRUPT_TIMEOUT = 1.0

# Seconds that a running hook is given when the call closes. A transfer that succeeds ends the
# session before its hook has returned.
_HOOK_GRACE_AT_CLOSE = 3.0


class EscalationSource(Protocol):
    """Whatever has tripped a limit: a modality's budget, or a worker's drain that has timed out."""

    @property
    def modality(self) -> Source:
        """The value of `Incident.modality`."""

    def causes(self, limit: Limit) -> tuple[tuple[Attempt, ...], Exception]:
        """Return the failed attempts that led here, and the first error."""

    def model_error(self, cause: Exception) -> ModelError | None:
        """Return the error to close the session with, or None to close it without one."""

    def resume(self) -> None:
        """Start afresh, because a hook has resumed the call."""


@dataclass(frozen=True)
class _Trigger:
    """What began an escalation. Its `Incident` is made from this, once the agent has stopped."""

    source: EscalationSource
    limit: Limit
    waiting_on: str | None = None
    reason: str | None = None


class Escalation:
    """Escalates one call. Every modality's budget shares it, and so does the worker's drain."""

    def __init__(
        self,
        call_id: str,
        handle: SessionHandle,
        hooks: Hooks,
        last_handoffs: Sequence[HandoffHook],
        notices: NoticeScheduler,
        turns: AgentTurns,
    ) -> None:
        """`last_handoffs` are those that the settings name. They follow the application's hooks."""
        self._call_id = call_id
        self._handle = handle
        self._hooks = hooks
        self._last_handoffs = last_handoffs
        self._notices = notices
        self._turns = turns

        self._policy = EscalationPolicy()
        self._sources: set[EscalationSource] = set()  # all that share the present escalation
        self._waiters: list[asyncio.Future[Decision | None]] = []  # one for each `offer`
        self._tasks = Tasks()

    @property
    def is_under_way(self) -> bool:
        """Whether the call has been taken from the agent. It stays so after a handoff or an end."""
        return self._policy.state is not EscalationState.IDLE

    @property
    def is_handed_off(self) -> bool:
        return self._policy.state is EscalationState.HANDED_OFF

    @property
    def has_hooks(self) -> bool:
        return bool(self._hooks.handoffs or self._last_handoffs)

    def begin(self, source: EscalationSource, limit: Limit) -> None:
        """Ask the hooks in the background, and end the call if none decides."""
        self._start(_Trigger(source, limit), ends_the_call=True)

    def offer(
        self,
        source: EscalationSource,
        limit: Limit,
        *,
        waiting_on: str | None = None,
        reason: str | None = None,
    ) -> asyncio.Future[Decision | None]:
        """Ask the hooks in the background, if there are any, and carry on if none decides.

        Args:
            source: Whatever has tripped the limit.
            limit: The limit that has tripped.
            waiting_on: The value of `Incident.waiting_on`.
            reason: The value of `Incident.reason`.

        Returns:
            A future for the hooks' decision, which is that of the present escalation if one is
            under way. It gives None if no hook decides. Cancelling it does not stop the hooks.
        """
        if self.has_hooks:
            self._start(_Trigger(source, limit, waiting_on, reason), ends_the_call=False)

        waiter: asyncio.Future[Decision | None] = asyncio.get_running_loop().create_future()
        if self._policy.is_deciding:
            self._waiters.append(waiter)
        else:
            waiter.set_result(Decision.HANDED_OFF if self.is_handed_off else None)
        return waiter

    async def aclose(self) -> None:
        """Cancel any escalation, after a short wait if a hook is running."""
        is_in_hook = self._policy.state is EscalationState.IN_HOOK
        await self._tasks.aclose(grace=_HOOK_GRACE_AT_CLOSE if is_in_hook else 0)
        self._tell_waiters(None)

    def _start(self, trigger: _Trigger, *, ends_the_call: bool) -> None:
        self._sources.add(trigger.source)
        is_new = self._policy.on_limit_tripped(
            ends_the_call=ends_the_call, is_closing=self._handle.is_closing
        )
        if is_new:
            # No other notice may play over the handoff.
            self._notices.set_silenced(True)
            self._tasks.spawn(self._run(trigger))

    async def _run(self, trigger: _Trigger) -> None:
        was_listening = self._handle.session.input.audio_enabled
        await self._stop_agent()

        incident = self._new_incident(trigger)
        self._hooks.emit(incident)
        try:
            if self.has_hooks:
                await self._notices.play_to_end("stay")
            self._policy.on_announced()
            decision = await self._ask_hooks(incident)
        except asyncio.CancelledError:
            outcome = self._policy.on_cancelled()
            self._hooks.emit(EscalationEnded(incident=incident, outcome=outcome))
            raise

        outcome = self._policy.on_hooks_done(
            is_handed_off=decision is Decision.HANDED_OFF,
            is_resumed=decision is Decision.RESUME,
            is_closing=self._handle.is_closing,
        )
        if outcome == "resume":
            for each in self._sources:
                each.resume()
        if outcome in ("resume", "declined"):
            self._return_to_agent(listen=was_listening)

        self._hooks.emit(EscalationEnded(incident=incident, outcome=outcome))
        self._tell_waiters(decision)

        if outcome == "handed_off":
            self._leave_call()
        elif outcome == "unhandled":
            await self._end_call(trigger.source, incident)

    async def _stop_agent(self) -> None:
        session = self._handle.session
        with log_and_suppress("escalation"):
            session.input.set_audio_enabled(False)  # or the agent would answer over the handoff
        # `interrupt` raises RuntimeError if no agent is running.
        with log_and_suppress("escalation"), suppress(RuntimeError):
            await asyncio.wait([session.interrupt(force=True)], timeout=_INTERRUPT_TIMEOUT)

    def _new_incident(self, trigger: _Trigger) -> Incident:
        session = self._handle.session
        attempts, error = trigger.source.causes(trigger.limit)
        return Incident(
            id=utils.shortuuid("incident_"),
            call_id=self._call_id,
            modality=trigger.source.modality,
            limit=trigger.limit,
            waiting_on=trigger.waiting_on,
            reason=trigger.reason,
            attempts=attempts,
            error=error,
            transcript=tuple(message.model_copy() for message in session.history.messages()),
            session=session,
        )

    async def _ask_hooks(self, incident: Incident) -> Decision | None:
        """Await each hook in turn, until one decides or the session closes."""
        for hook in (*self._hooks.handoffs, *self._last_handoffs):
            if self._handle.is_closing:
                break
            if decision := await self._hooks.ask(hook, incident):
                return decision
        return None

    def _tell_waiters(self, decision: Decision | None) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(decision)
        self._waiters.clear()

    def _leave_call(self) -> None:
        """Close the session, and keep the room for whoever has the caller."""
        session = self._handle.session
        with log_and_suppress("escalation"):
            prepare_for_takeover(session)
        session.shutdown(drain=True)  # whatever the hook said is heard to its end

    async def _end_call(self, source: EscalationSource, incident: Incident) -> None:
        """Say goodbye, and close the session as LiveKit does after an unrecoverable error."""
        await self._notices.play_to_end("goodbye")
        with log_and_suppress("escalation"):
            if error := source.model_error(incident.error):
                self._handle.close_with_error(error)
        if not self._handle.is_closing:
            self._handle.session.shutdown(drain=False)

    def _return_to_agent(self, *, listen: bool) -> None:
        """Undo what the escalation changed. `listen` is false if input was muted before it."""
        self._notices.set_silenced(False)
        if listen:
            with log_and_suppress("escalation"):
                self._handle.session.input.set_audio_enabled(True)

        sources = self._sources
        self._sources = set()
        with log_and_suppress("escalation"):
            self._continue_conversation({source.modality for source in sources})

    def _continue_conversation(self, failed_modalities: set[Source]) -> None:
        """Answer the caller or ask them to repeat, so that they are not left in silence."""
        session = self._handle.session
        if "stt" in failed_modalities:
            self._notices.announce("repeat")  # what they said is gone
            return

        messages = session.history.messages()
        is_reply_owed = bool(messages) and messages[-1].role == "user"
        if not is_reply_owed or session.current_speech is not None:
            return

        if self._turns.may_have_acted:
            # The lost reply may have had side effects, so only the caller may ask for it again.
            self._notices.announce("repeat")
            return

        # `generate_reply` raises RuntimeError if there is no LLM, or a hook is changing agents.
        with suppress(RuntimeError):
            speech = session.generate_reply()
            # This is still the turn that was lost, so it must not cost another.
            self._turns.of(speech).lost_in.update(failed_modalities)
