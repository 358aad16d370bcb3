"""Sees that an escalated call's close, or its change of agent, ends in bounded time.

A call may have been escalated just because a tool, a node, `on_exit` or the audio output has hung.
LiveKit would wait for that same work before it closed the session or started another agent. So the
work is given a grace period to finish, and is then cancelled. Nothing is cancelled in a call that
has not been escalated, or that simply goes on.
"""

import asyncio
from collections.abc import Callable

from voice_supervisor._base.log import log, log_and_suppress
from voice_supervisor._base.polling import poll_until
from voice_supervisor._base.tasks import now
from voice_supervisor._livekit import agent_work, stuck
from voice_supervisor._livekit.required import SessionHandle, is_playing
from voice_supervisor._notices.scheduler import NoticeScheduler

from .unknown_outcome import report_outcome_unknown

GRACE = 10.0
"""The seconds of silence for which the agent's unfinished work is waited for.

It is twice what LiveKit gives an interrupted speech, so that LiveKit's own remedy comes first.
"""

# Seconds after which the wait ends even though the agent is still speaking.
_LONGEST_WAIT = 120.0
# Seconds for an output to report that it has stopped. An avatar's report crosses the network.
_PLAYBACK_REPORT_WAIT = 2.0
# Seconds between looks at the session, made only while the hooks work.
_WATCH_INTERVAL = 0.1
# Work may hang again as it cleans up, or a second piece may lie behind the first.
_CANCELLATIONS = 3
_SECONDS_PER_CANCELLATION = 1.0
# Seconds for a cancellation to reach the closing, or the change, that awaits the work.
_SECONDS_TO_UNWIND = 0.2


class Unblocker:
    """Waits on the session of one call, and cancels the agent's work if that holds it up."""

    def __init__(self, call_id: str, handle: SessionHandle, notices: NoticeScheduler) -> None:
        self._handle = handle
        self._notices = notices
        self._log = log.bind(call_id=call_id)
        self._earlier_change: asyncio.Task[None] | None = None  # one that no hook began

    @property
    def has_hook_changed_agent(self) -> bool:
        """Whether a change of agent is under way that began after `watch_hooks` did."""
        return stuck.pending_change(self._handle.session) not in (None, self._earlier_change)

    async def finish_playback(self) -> None:
        """Wait until the audio output has stopped the speech that was just interrupted."""
        session = self._handle.session

        def has_stopped() -> bool:
            speech = session.current_speech
            is_in_use = self._notices.is_playing or (speech is not None and not speech.interrupted)
            output = session.output.audio
            return is_in_use or output is None or not is_playing(output)

        if not await poll_until(has_stopped, _PLAYBACK_REPORT_WAIT):
            self._log.warning("hung_work_cancelled", holding_up="audio_output")
            stuck.end_unreported_playback(session)

    async def watch_hooks(self) -> None:
        """Finish any change of agent that a hook begins, and return if the session is closing.

        The hook may be awaiting the new agent, so this cannot be left until it has decided.
        """
        self._earlier_change = stuck.pending_change(self._handle.session)
        while not self._handle.is_closing:
            if self.has_hook_changed_agent:
                await self.finish_change()
            await asyncio.sleep(_WATCH_INTERVAL)

    async def finish_change(self) -> None:
        """Wait until no change of agent is under way."""
        session = self._handle.session

        def is_over() -> bool:
            return self._handle.is_closing or stuck.pending_change(session) is None

        # Once the old agent has gone, what is slow is the new one's start, which is left alone.
        def has_left() -> bool:
            return self._handle.is_closing or not stuck.is_old_agent_leaving(session)

        if await self._wait(is_over) or has_left():
            return

        self._log.warning("hung_work_cancelled", holding_up="change_of_agent")
        with log_and_suppress("escalation"):
            await self._give_up_on_tools()
        for _ in range(_CANCELLATIONS):
            await self._cancel_work()
            stuck.restart_cancelled_change(session)
            if await poll_until(has_left, _SECONDS_PER_CANCELLATION):
                break
        await poll_until(is_over, GRACE)

    async def finish_user_turn(self) -> bool:
        """Wait until the agent has taken in the caller's last turn. Return False if it is lost."""
        session = self._handle.session
        if await self._wait(lambda: not stuck.is_completing_user_turn(session)):
            return True

        self._log.warning("hung_work_cancelled", holding_up="user_turn")
        stuck.cancel_user_turns(session)
        return False

    async def finish_close(self, close: Callable[[], None]) -> None:
        """Wait until a session that is closing has closed. `close` begins the closing afresh."""
        session = self._handle.session
        if await self._wait(lambda: stuck.has_closed(session)):
            return

        self._log.warning("hung_work_cancelled", holding_up="close")
        for _ in range(_CANCELLATIONS):
            await self._cancel_work()
            if stuck.was_close_cancelled(session):
                stuck.allow_another_close(session)
                close()
            if await poll_until(lambda: stuck.has_closed(session), _SECONDS_PER_CANCELLATION):
                return

        self._log.warning("agent_abandoned")
        stuck.abandon_agent(session)
        stuck.allow_another_close(session)
        close()

    async def _wait(self, is_done: Callable[[], bool]) -> bool:
        """Wait for as long as the agent speaks, and `GRACE` more. Return whether it got done."""
        began_at = now()

        def is_out_of_time() -> bool:
            return now() >= max(began_at, self._notices.reply_ends_at) + GRACE

        await poll_until(lambda: is_done() or is_out_of_time(), _LONGEST_WAIT)
        return is_done()

    async def _give_up_on_tools(self) -> None:
        """Put the running tools in the history, or the next agent would call them again."""
        session = self._handle.session
        tools = agent_work.blocking_tools(session)
        if not tools:
            return

        session.interrupt(force=True)  # the reply is the next agent's to give
        for tool in tools:
            await report_outcome_unknown(tool)
        await asyncio.sleep(_SECONDS_TO_UNWIND)

    async def _cancel_work(self) -> None:
        with log_and_suppress("escalation"):
            stuck.cancel_agents_work(self._handle.session)
        await asyncio.sleep(_SECONDS_TO_UNWIND)
