"""Keeps a link serving: it routes that link's events, and replaces it when it must.

    SERVING ── an error, a stall, or time to renew ──> VACANT ── a successor is briefed ──> SERVING
       └────── a silence or a late reply: an inquiry runs, and a session that answers takes over

While it is vacant, the caller's audio and the session's requests are kept for the successor. It
stays vacant while the handoff hooks are asked about its outage.
"""

import asyncio
import math
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from livekit.agents import llm

from voice_supervisor._base.log import log_and_suppress, log_own_failure
from voice_supervisor._base.tasks import Alarm, Pulse, Tasks, now
from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._livekit.optional import unwrap
from voice_supervisor._livekit.required import outside_speech
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import Diagnosis, diagnose
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.race.control import LONG_SILENCE
from voice_supervisor_policies.spans import Span

from .audition import SIGNS_OF_LIFE, Audition
from .briefing import Briefing
from .control import Controls
from .deafness import DeafnessCheck
from .hearing import Hearing
from .inquiry import Doubt, Finding, Inquiry, Result
from .link import Link, Links, Listener, is_speech
from .outage import Outage, OwedTurn
from .recording import Recording
from .replies import Replies
from .reply import Reply
from .request import allow_any
from .scribe import transcribe
from .succession import Succession
from .trial import run_trial
from .watch import StallStatus, Watch

_SHORTEST_LOOK = 0.02
_POLL = 0.1  # only during an outage
_TURN_GAP = 1.0  # a shorter pause does not end the caller's turn


class Driver:
    def __init__(
        self,
        model: Any,
        context: ModalityContext,
        succession: Succession,
        emit: Listener,
        *,
        takes_turns: bool,
    ) -> None:
        self._model = model
        self._context = context
        self._succession = succession
        self._emit = emit
        self._tasks = Tasks()
        self._alarm = Alarm(self._review)
        self._links = Links(takes_turns=takes_turns, on_metrics=emit)
        self._stirred = Pulse()
        self._outage = Outage(context, model)
        recording = Recording(context, self._tasks, self._on_boundary)
        phrase = context.control_phrase
        self.hearing = hearing = Hearing(recording, phrase, emit, takes_turns=takes_turns)
        self.replies = Replies(
            context.handle, hearing, succession, phrase, self._tasks, emit, self.stir
        )
        hearing.is_replying = lambda: bool(self.replies.wanted)
        self.briefing = Briefing(context.handle, hearing, self.replies)
        self._watch = Watch(context, hearing, self.replies, succession)
        controls = Controls(self._links, phrase, self._tasks)
        self._inquiry = Inquiry(
            self._links, succession, self.briefing, hearing, controls, self._tasks
        )
        self._deafness = DeafnessCheck(
            context, hearing, succession, self._inquiry, self._tasks, self._on_deaf
        )
        self.latest: Link | None = None
        self.original: Link | None = None
        """The call's first model, with a history that is all its own."""
        self._relayed: set[str] = set()
        self._change: asyncio.Task[None] | None = None
        self._hedged: Reply | None = None  # the late reply that the inquiry is about
        self._looked_at: Span | None = None  # the last sound that seemed to go unheard
        self._is_recovering = False
        self._is_auditioning = False
        self._is_suspended = False
        self._is_closed = False

    @property
    def link(self) -> Link | None:
        """The one that is serving."""
        return self.latest if self.latest and self.latest.is_ready else None

    def start(self) -> None:
        """At once, as a bare session would. The session briefs this link itself."""
        succession = self._succession
        succession.takes_turns = self.hearing.exchange.takes_turns
        succession.on_answer = self._on_answer
        succession.on_change = self.stir
        succession.tools = lambda: self.briefing.tools
        succession.begin_round()
        candidate, _ = succession.next() or (succession.first, 0.0)
        if link := self._connect(candidate):
            link.is_ready = True
            self.original = None if succession.has_changed else link
            self.stir()

    def stir(self) -> None:
        """Something has changed, which may make a deadline due."""
        if not self._is_closed:
            self._alarm.ring_soon()

    def on_request(self) -> None:
        """The session has asked for something that ends a doubt, or a wait for the caller."""
        self._end_audition()
        self._stirred.send()
        self.stir()

    def on_interrupt(self) -> None:
        # An escalation interrupts the agent, and the question is still owed if the call goes on.
        if not (self._context.budget.is_escalating and self._is_recovering):
            self.hearing.on_interrupt()
        self.on_request()

    def relay(self, event: str) -> None:
        """Pass on an event of the plugins' own."""
        if event not in self._relayed and self.latest:
            self.latest.relay(event)
        self._relayed.add(event)

    async def aclose(self) -> None:
        self._is_closed = True
        self._alarm.set(math.inf)
        self._outage.close()
        if self.latest and not self.latest.is_cut:
            self._links.dismiss(self.latest)
        self.replies.abandon(llm.RealtimeError("realtime session closed"))
        await self._tasks.aclose()
        await self._links.aclose()

    # While a link serves

    def _on_event(self, link: Link, name: str, event: Any) -> None:
        hearing = self.hearing
        replies = self.replies
        if name in SIGNS_OF_LIFE:
            self._end_audition()
        match name:
            case "input_speech_started":
                hearing.on_started(event)
                self._inquiry.has_heard()
            case "input_speech_stopped":
                hearing.on_stopped(event, is_replying=bool(replies.wanted))
            case "input_audio_transcription_completed":
                hearing.on_transcript(event)
            case "generation_created":
                if not event.user_initiated:  # or else its request will bring it
                    replies.follow(link, event)
            case "remote_item_added":
                if event.item.id not in link.given:
                    self._on_item(link, event.item)
                    self._emit(name, event)
            case "error":
                diagnosis = diagnose(event.error, link.candidate.profile)
                if self._watch.is_fatal(event, diagnosis):
                    self._fail(link, diagnosis)
                else:
                    self._emit(name, event)
            case "session_reconnected" if self._is_owed or hearing.is_speaking:
                self._fail(link, Diagnosis.of_silence(Kind.CONNECTION, "reconnected in a turn"))
            case "renewal_due":
                pass
            case _:
                self._emit(name, event)
        self.stir()

    def _on_item(self, link: Link, item: llm.ChatItem) -> None:
        link.announced.add(item.id)
        if is_speech(item) and link.session.capabilities.user_transcription:
            self.hearing.exchange.filed()
        elif item.type == "function_call":
            self.replies.expect_call()

    def _on_boundary(self) -> None:
        if self.hearing.is_speaking:
            self._end_audition()
            self._inquiry.on_speech()
            self.replies.may_call = allow_any  # it is another turn
        self._stirred.send()
        self.stir()

    def _on_answer(self) -> None:
        self._end_audition()
        self._inquiry.drop_controls()
        self._is_recovering = False
        self._outage.answered()

    @property
    def _is_owed(self) -> bool:
        return bool(self.replies.wanted) or self.hearing.is_waiting

    @property
    def _turn(self) -> OwedTurn:
        asked = (reply.speech for reply in self.replies.wanted if reply.asked)
        latest = self.hearing.recording.spans.latest
        return OwedTurn(next(asked, None), latest.turn if latest else None)

    def _review(self) -> None:
        with log_and_suppress("realtime"):
            if self._context.budget.is_escalating:  # no model is to answer over the handoff
                self._stand_aside()
            link = self.link
            if link is None:
                self.hearing.stand_in()
            self.hearing.tidy()
            self.replies.prune()
            if self._hedged and not self._hedged.is_wanted:
                self._end_audition()

            verdict = None
            wait = math.inf
            if link and not self._is_auditioning:
                verdict, wait = self._watch.look(link)
                wait = min(wait, self._deafness.look(link), self._look_ahead(link))
            wait = min(wait, self._mind_the_caller(verdict))
            self._alarm.set(now() + max(wait, _SHORTEST_LOOK))
            if link and verdict is StallStatus.STALLED:
                self._time_out(link)
            elif link and verdict is StallStatus.OVERDUE:
                self._hedge(link)
            elif link and verdict is StallStatus.DOUBTFUL:
                self._doubt(link)
            elif link and verdict is StallStatus.WORN:
                self._renew(link)

    @property
    def _may_be_answering_a_noise(self) -> bool:
        """Whether a model that gives transcripts has opened a reply, and shown no words."""
        reply = self._watch.awaited
        if reply is None or reply.link is None or reply.request or reply.has_output:
            return False
        transcribes = reply.link.session.capabilities.user_transcription
        return transcribes and self.hearing.has_untold_turn and not self.hearing.has_shown_words

    def _mind_the_caller(self, verdict: StallStatus | None) -> float:
        """Notices and the cost of a long wait. Returns the seconds until it is next needed."""
        succession = self._succession
        is_late = verdict in (StallStatus.LATE, StallStatus.OVERDUE) or self._hedged is not None
        is_mute = self._inquiry.has_evidence and self.hearing.has_shown_words
        is_troubled = (self._is_recovering or is_late or is_mute) and self._is_owed
        is_slow = verdict is StallStatus.UNUSUAL and not self._may_be_answering_a_noise
        self._outage.set_troubled(is_troubled, is_slow=is_slow)
        if not self._is_recovering:
            return math.inf
        wait = self._outage.look(
            succession.lost, self._turn, since=succession.first_try_at, deadline=succession.deadline
        )
        if not (self._outage.has_lost_a_turn and self.replies.wanted):
            return wait
        for reply in self.replies.wanted:  # the application may be saying its own apology
            if reply.speech and self._context.turns.is_holding_up(reply.speech):
                self.replies.give_way(reply)
        return min(wait, _POLL)

    # A late reply, or a silence that may be right

    def _hedge(self, link: Link) -> None:
        late = self._watch.awaited
        assert late
        self._succession.is_overdue = True
        self._begin(self._race(link, late))
        self._is_auditioning = True
        self._hedged = late

    async def _race(self, link: Link, late: Reply) -> None:
        result = await self._inquiry.hedge(link, late.request)
        self._is_auditioning = False
        self._hedged = None
        late.was_hedged = True
        if result.winner:
            self._promote(link, result, late.started_at)
        self.stir()

    def _look_ahead(self, link: Link) -> float:
        """Begin the control question while the caller is still speaking to a model that seems deaf.

        Returns the seconds until that is due.
        """
        span = self.hearing.recording.spans.speaking or self.hearing.recording.spans.latest
        if self._inquiry.is_checking_hearing or span is self._looked_at:
            return math.inf
        if (due_in := self._watch.seems_deaf_in(link)) > 0:
            return due_in
        self._looked_at = span
        hedge_budget = self._context.chain.hedge_budget
        if self._succession.is_repeatable(link.candidate) and hedge_budget.take_opinion():
            self._inquiry.check_hearing(link)
        return math.inf

    def _doubt(self, link: Link) -> None:
        hearing = self.hearing
        chain = self._context.chain
        succession = self._succession
        candidate = link.candidate
        is_odd = link.turn_wait < math.inf and not link.is_pipeline
        if not (is_odd and hearing.exchange.is_worth_doubting(hearing.recording.position)):
            self._let_go()
            return
        doubt = self._describe_doubt(link)
        inquiry = self._inquiry
        is_paid = self._is_recovering or inquiry.has_evidence or inquiry.is_checking_hearing
        # A sound in which it shows no words may be a noise, whatever the application says of words.
        if candidate.limits(chain.limits).silence_is_failure and not doubt.is_of_hearing:
            hearing.presume_turn()
            self._fail(link, Diagnosis.of_silence(Kind.EMPTY, "no reply"))
        elif succession.is_repeatable(candidate) and (is_paid or chain.hedge_budget.take_opinion()):
            self._begin(self._settle(link, doubt))
            self._is_auditioning = True
        else:
            self._let_stand(link, now())

    def _describe_doubt(self, link: Link) -> Doubt:
        hearing = self.hearing
        exchange = hearing.exchange
        has_words = hearing.has_shown_words
        # Where there are no transcripts, a turn that it took is all the sign that it can give.
        transcribes = link.session.capabilities.user_transcription
        has_heard = has_words or (exchange.owed_since is not None and not transcribes)
        # Words that it showed for an earlier turn say nothing of speech that it has yet to end.
        has_later_speech = bool(exchange.sounds(exchange.ended_to, hearing.recording.position))
        if has_later_speech and not hearing.is_transcribing:
            has_heard = False
        is_pending = exchange.is_reply_pending
        return Doubt(
            is_of_hearing=hearing.has_untold_turn and not (has_heard or is_pending),
            may_be_working=is_pending or bool(self.replies.wanted),
            waited=self.replies.empty_after,
            is_long=has_words and self._succession.silent_turns + 1 >= LONG_SILENCE,
        )

    async def _settle(self, link: Link, doubt: Doubt) -> None:
        opened = [reply.started_at for reply in self.replies.wanted]
        started_at = min([*opened, self.hearing.exchange.owed_since or now()])
        if last_sound := self.hearing.recording.spans.latest:  # a reply may have stayed open
            started_at = max(started_at, last_sound.ended_at)
        result = await self._inquiry.settle(link, doubt, self.replies.unanswered)
        self._is_auditioning = False
        if result.winner:
            self._context.chain.hedge_budget.answered(after_doubt=True)
            self._promote(link, result, started_at)
        elif result.finding is Finding.NOTHING or result.is_agreed:
            self._let_stand(link, started_at)
        elif result.finding is Finding.LATE:
            await self._wait_out(link, started_at)
        else:
            self.hearing.presume_turn()
            self._fail(link, _conviction())

    async def _wait_out(self, link: Link, started_at: float) -> None:
        """It may only be slow, and nobody else has an answer. Any sign of life ends this wait."""
        self._is_auditioning = True
        deadline = started_at + self._succession.patience(link.candidate).longest
        self.stir()
        await asyncio.sleep(deadline - now())
        self.hearing.presume_turn()
        self._time_out(link)

    def _on_deaf(self, link: Link, is_convicted: bool) -> None:
        self.hearing.exchange.was_not_heard(now())
        if self.hearing.exchange.has_question:
            self.replies.abandon()  # whatever it is saying is no answer
        if is_convicted:
            self._fail(link, _conviction())
        else:
            self._succession.has_changed = True
            self._succession.begin_round()
            self._leave(link)
            self._is_recovering = True
            self._begin(self._recover())

    def _let_stand(self, link: Link, started_at: float) -> None:
        if self.hearing.has_shown_words:
            self._succession.silent_turns += 1
        self._deafness.pass_over()
        self._succession.was_rightly_silent(link.candidate, started_at)
        self._let_go()

    def _promote(self, old: Link, result: Result, started_at: float) -> None:
        """Give the call to a session that has done better."""
        winner = result.winner
        assert winner and winner.reply
        succession = self._succession
        succession.has_changed = True
        is_overtaken = result.finding is Finding.LATE and winner.link.candidate is not old.candidate
        if result.finding is Finding.CONVICTED:
            succession.failed(old.candidate, _conviction(), started_at)
        elif is_overtaken:
            succession.overtaken(old.candidate)

        unheard = Audition(old, self._tasks)
        unheard.started_at = started_at
        unheard.reply = next((r for r in self.replies.wanted if r.link is old), None)
        if unheard.reply:
            heir = winner.reply if winner.has_output else None
            self.replies.release(unheard.reply, unheard, heir)
        if is_overtaken:
            self._vacate(old)
            self._tasks.spawn(run_trial(unheard, succession, self._links), outside_speech())
        else:
            self._leave(old)
            if unheard.reply:
                unheard.reply.end()

        self._install(winner.link)
        self._make_ready(winner.link)
        for name, event in winner.events:
            self._on_event(winner.link, name, event)
        if winner.has_output:
            self.replies.adopt(winner.reply)
        else:  # it has only heard the caller, and its own silence is judged next
            self.hearing.exchange.reply_is_due(now(), after_an_empty_one=True, was_asked=True)

    def _end_audition(self) -> None:
        if self._is_auditioning and self._change:
            self._is_auditioning = False
            self._hedged = None
            self._change.cancel()

    def _let_go(self) -> None:
        self._is_recovering = False
        self._inquiry.drop_controls()
        self.hearing.let_go()
        self.replies.unanswered = None
        self.stir()

    # A change of link

    def _time_out(self, link: Link) -> None:
        succession = self._succession
        may_have_acted = not succession.is_repeatable(link.candidate)
        self._fail(link, Diagnosis.of_silence(Kind.TIMEOUT, "timed out"))
        if may_have_acted:  # so nobody else may answer this turn
            self._outage.lose(succession.lost, self._turn)
            self._give_up()

    def _fail(self, link: Link, diagnosis: Diagnosis) -> None:
        succession = self._succession
        exchange = self.hearing.exchange
        waits = [reply.started_at for reply in self.replies.wanted if reply.link is link]
        started_at = max(link.opened_at, min([*waits, exchange.owed_since or now()]))
        is_busy = self._is_owed or self.hearing.is_speaking
        self._leave(link)
        if is_busy or not succession.dropped_at_rest(link, diagnosis):
            succession.failed(link.candidate, diagnosis, started_at)
        self._is_recovering = True
        self._begin(self._recover())

    def _renew(self, link: Link) -> None:
        if self._succession.is_preferred(link) and link.resume():
            self.stir()
        else:
            self._succession.renewing(link)
            self._leave(link)
            self._begin(self._recover(replays=False))

    def _leave(self, link: Link) -> None:
        self._links.dismiss(link)
        self._vacate(link)

    def _vacate(self, link: Link) -> None:
        link.is_ready = False
        self.briefing.note_leaving(link)
        self._deafness.stop()
        if self.replies.is_busy or self._is_owed:
            self.replies.may_call = self.briefing.new_calls_only()
        self._inquiry.drop_controls()
        self._context.handle.drop_placeholders(link.announced)
        self.hearing.model_lost(had_begun_reply=self.replies.model_lost())
        self.stir()

    def _begin(self, change: Coroutine[Any, Any, None]) -> None:
        """One change at a time: a second failure starts afresh from what has been kept."""
        if self._change:
            self._change.cancel()
        self._is_auditioning = False
        self._is_suspended = False
        self._hedged = None
        self._change = self._tasks.spawn(change, outside_speech())
        self._change.add_done_callback(self._on_change_done)

    def _on_change_done(self, change: asyncio.Task[None]) -> None:
        if not change.cancelled() and isinstance(error := change.exception(), Exception):
            log_own_failure("realtime", error)
            self._is_auditioning = False
            if self._hedged:
                self._hedged.was_hedged = True
                self._hedged = None
            if self.link is None:
                self._context.budget.break_down(error, self._model)

    def _stand_aside(self) -> None:
        """The hooks are being asked. A question that no model could answer is kept meanwhile."""
        if not self._is_recovering:
            self._end_audition()
            self.hearing.let_go()
        elif not self._is_suspended:
            if self.latest and not self.latest.is_cut:
                self._leave(self.latest)
            self._begin(self._wait_for_hooks())
            self._is_suspended = True

    async def _wait_for_hooks(self) -> None:
        while self._context.budget.is_escalating:
            self.replies.abandon(llm.RealtimeError(self._succession.lost.message))
            await asyncio.sleep(_POLL)
        self._is_suspended = False
        self._outage.resume()
        self._succession.begin_round()
        await self._recover()

    async def _recover(self, *, replays: bool = True) -> None:
        candidate = await self._next_candidate()
        await self._write_down(candidate)
        if link := self._connect(candidate):
            deadline = min(self._succession.patience(candidate).failed, self._succession.timeout)
            try:
                async with asyncio.timeout(deadline):
                    await link.wait_for(self.briefing.give(link))
            except Exception as error:
                link.report(error)
            if self.hearing.has_lost_speech:
                await self._ask_to_repeat()
            if not link.is_cut:
                self._hand_over(link, replays=replays)

    async def _ask_to_repeat(self) -> None:
        """The start of the caller's turn is gone, and its end must not pass for the whole."""
        while self.hearing.quiet_for < _TURN_GAP:
            await asyncio.sleep(_POLL)
        self.replies.abandon()
        self.hearing.forget_speech()
        self._let_go()
        self._context.notices.announce("repeat")

    async def _next_candidate(self) -> Candidate:
        succession = self._succession
        while not (found := succession.next()):
            if await self._context.pool.rebuild_now() and succession.next():
                continue
            pause = self._lose() if self._is_owed else None
            with suppress(TimeoutError):  # with nothing owed, the next round waits for the caller
                async with asyncio.timeout(pause):
                    await self._stirred.wait()
            succession.begin_round()
        candidate, at = found
        if at > now():
            await asyncio.sleep(at - now() + 1e-3)  # past it, even on a coarse clock
        return candidate

    def _lose(self) -> float | None:
        pause = self._outage.lose(self._succession.lost, self._turn)
        if pause is None and not self._context.budget.is_escalating:
            self._give_up()
        self.stir()
        return pause

    def _give_up(self) -> None:
        self.replies.abandon(llm.RealtimeError(self._succession.lost.message))
        self._let_go()

    async def _write_down(self, successor: Candidate) -> None:
        if not self._succession.first.plugin.capabilities.user_transcription:
            return
        scribes = dict.fromkeys(filter(None, [self._succession.pipeline, successor]))
        for turn in self.hearing.exchange.unwritten:
            speech = self.hearing.speech_in(turn)
            for scribe in scribes if speech else ():
                words = await transcribe(speech, scribe, self._links)
                if words is not None:
                    self.hearing.write_down(turn, words)
                    break

    def _hand_over(self, link: Link, *, replays: bool) -> None:
        hearing = self.hearing
        replies = self.replies
        exchange = self.hearing.exchange
        hearing.stand_in()
        has_turn = hearing.has_turn
        has_question = exchange.has_question and not hearing.is_speaking
        must_ask = not has_turn and bool(replies.wanted or has_question)
        is_gone = not (has_turn or must_ask or hearing.is_speaking) and self._is_owed
        # A cough would interrupt the reply that is about to be asked for.
        if has_turn or not exchange.takes_turns or (replays and not must_ask):
            hearing.play_to(link)
        if link.is_cut:
            return
        self._make_ready(link)
        if has_turn:
            replies.abandon()  # the caller has spoken since
        elif must_ask:
            replies.ask_again(link)
        elif is_gone:  # the model heard what our VAD did not
            self._context.notices.announce("repeat")
            self._let_go()
        self._is_recovering &= self._is_owed or hearing.is_speaking

    def _make_ready(self, link: Link) -> None:
        link.is_ready = True
        self.hearing.hand_to(link)
        self._watch.restart()
        self.stir()

    def _connect(self, candidate: Candidate) -> Link | None:
        try:
            link = self._links.open(candidate)
        except Exception as error:
            self._succession.failed(candidate, diagnose(error, candidate.profile), now())
            self._is_recovering = True
            self._begin(self._recover())
            return None
        self._install(link)
        return link

    def _install(self, link: Link) -> None:
        self.latest, link.listener = link, partial(self._on_event, link)
        self._succession.opened(candidate := link.candidate)
        self.hearing.exchange.is_prompt = candidate.profile.reports_speech(unwrap(candidate.plugin))
        for event in self._relayed:
            link.relay(event)


def _conviction() -> Diagnosis:
    silence = Diagnosis.of_silence(Kind.EMPTY, "no reply, and failed a control question")
    return replace(silence, failure=replace(silence.failure, is_conviction=True))
