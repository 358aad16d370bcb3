"""Keeps a link serving: it routes that link's events, and replaces it when it must.

    SERVING ── an error, a stall, or time to renew ──> VACANT ── a successor is briefed ──> SERVING
       └────── a silence that may be right: others are asked, and one that answers takes over

While it is vacant, the caller's audio and the session's requests are kept for the successor.
"""

import asyncio
import math
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from livekit.agents import llm

from voice_supervisor._base.log import contained, log_own_failure
from voice_supervisor._base.tasks import Alarm, Pulse, Tasks, now
from voice_supervisor._livekit.optional import unwrap
from voice_supervisor._livekit.required import outside_speech
from voice_supervisor._modalities.descriptor import Parts
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import Diagnosis, diagnose
from voice_supervisor_policies.failures import Kind

from .audition import Audition
from .briefing import Briefing
from .hearing import Hearing
from .inquiry import Inquiry
from .link import Link, Links, Listener
from .outage import Outage, OwedTurn
from .recording import Recording
from .replies import Replies
from .scribe import transcribe
from .succession import Succession
from .watch import Verdict, Watch

_SHORTEST_LOOK = 0.02
_MOST_UNHEARD = 3
_SIGNS_OF_LIFE = (
    "input_speech_started",
    "input_speech_stopped",
    "input_audio_transcription_completed",
    "generation_created",
)


class Driver:
    def __init__(
        self, model: Any, parts: Parts, succession: Succession, emit: Listener, *, takes_turns: bool
    ) -> None:
        self._model, self._parts, self._succession, self._emit = model, parts, succession, emit
        self._tasks, self._alarm = Tasks(), Alarm(self._review)
        self._links = Links(takes_turns=takes_turns, on_metrics=emit)
        self._stirred, self._outage = Pulse(), Outage(parts, model)
        recording = Recording(parts, self._tasks, self._on_boundary)
        self.hearing = hearing = Hearing(recording, emit, takes_turns=takes_turns)
        self.replies = Replies(parts.handle, hearing, succession, self._tasks, emit, self.stir)
        self.briefing = Briefing(parts.handle, self.replies)
        self._watch = Watch(hearing, self.replies, succession)
        self._inquiry = Inquiry(
            self._links, succession, self.briefing, hearing, self.replies, self._tasks
        )
        self.latest: Link | None = None
        self.original: Link | None = None
        """The call's first model, with a history that is all its own."""
        self._relayed: set[str] = set()
        self._change: asyncio.Task[None] | None = None
        self._is_recovering = self._is_auditioning = self._is_closed = False

    @property
    def link(self) -> Link | None:
        """The one that is serving."""
        return self.latest if self.latest and self.latest.is_ready else None

    def start(self) -> None:
        """At once, as a bare session would. The session briefs this link itself."""
        succession = self._succession
        succession.takes_turns = self.hearing.exchange.takes_turns
        succession.on_answer = self._on_answer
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
        hearing, replies = self.hearing, self.replies
        if name in _SIGNS_OF_LIFE:
            self._end_audition()
        match name:
            case "input_speech_started":
                hearing.on_started(event)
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
        is_speech = item.type == "message" and item.role == "user" and not item.content
        if is_speech and link.session.capabilities.user_transcription:
            self.hearing.exchange.filed()
        elif item.type == "function_call":
            self.replies.expect_call()

    def _on_boundary(self) -> None:
        if self.hearing.is_speaking:
            self._end_audition()
        self._stirred.send()
        self.stir()

    def _on_answer(self) -> None:
        self._end_audition()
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
        with contained("realtime"):
            link, verdict, wait = self.link, None, math.inf
            if link is None:
                self.hearing.stand_in()
            if self._parts.budget.is_escalating:  # no model is to answer over the handoff
                self.hearing.let_go()
            self.hearing.tidy()
            self.replies.prune()
            if link and not self._is_auditioning:
                verdict, wait = self._watch.look(link)
            is_troubled = self._is_recovering or verdict is Verdict.LATE
            is_troubled &= self._is_owed
            self._outage.set_troubled(is_troubled, is_slow=verdict is Verdict.UNUSUAL)
            if self._is_recovering:
                wait = min(wait, self._outage.look(self._succession.lost, self._turn))
            self._alarm.set(now() + max(wait, _SHORTEST_LOOK))
            if link and verdict is Verdict.STALLED:
                self._fail(link, Diagnosis.of_silence(Kind.TIMEOUT, "timed out"))
            elif link and verdict is Verdict.DOUBTFUL:
                self._doubt(link)
            elif link and verdict is Verdict.WORN:
                self._renew(link)

    # A silence that may be right

    def _doubt(self, link: Link) -> None:
        hearing, chain = self.hearing, self._parts.chain
        is_strict = link.candidate.limits(chain.limits).silence_is_failure
        is_odd = link.turn_wait < math.inf and not link.is_pipeline
        if not (is_odd and hearing.exchange.is_worth_doubting(hearing.recording.position)):
            self._let_go()
        elif is_strict or self._succession.silences >= _MOST_UNHEARD:
            hearing.presume_turn()
            self._fail(link, Diagnosis.of_silence(Kind.EMPTY, "no reply"))
        elif chain.allowance.take_opinion():
            self._begin(self._ask_others(link))
            self._is_auditioning = True
        else:
            self._let_go()

    async def _ask_others(self, link: Link) -> None:
        started_at = now()
        if audition := await self._inquiry.ask_others(link):
            self._promote(link, audition, started_at)
        else:
            self._is_auditioning = False
            self._succession.was_rightly_silent(link.candidate, started_at)
            self._let_go()

    def _promote(self, old: Link, audition: Audition, started_at: float) -> None:
        assert audition.answer
        self._is_auditioning = False
        silence = Diagnosis.of_silence(Kind.EMPTY, "no reply")
        self._succession.failed(old.candidate, silence, started_at)
        self._leave(old)
        self._install(link := audition.link)
        self._make_ready(link)
        for name, event in audition.events:
            self._on_event(link, name, event)
        self.replies.adopt(audition.answer)

    def _end_audition(self) -> None:
        if self._is_auditioning and self._change:
            self._is_auditioning = False
            self._change.cancel()

    def _let_go(self) -> None:
        self._is_recovering = False
        self.hearing.let_go()
        self.replies.unanswered = None
        self.stir()

    # A change of link

    def _fail(self, link: Link, diagnosis: Diagnosis) -> None:
        succession, exchange = self._succession, self.hearing.exchange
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
        self._parts.handle.drop_placeholders(link.announced)
        self.hearing.model_lost(had_begun_reply=self.replies.model_lost())
        self.stir()

    def _begin(self, change: Coroutine[Any, Any, None]) -> None:
        """One change at a time: a second failure starts afresh from what has been kept."""
        if self._change:
            self._change.cancel()
        self._is_auditioning = False
        self._change = self._tasks.spawn(change, outside_speech())
        self._change.add_done_callback(self._on_change_done)

    def _on_change_done(self, change: asyncio.Task[None]) -> None:
        if not change.cancelled() and isinstance(error := change.exception(), Exception):
            log_own_failure("realtime", error)
            self._is_auditioning = False
            if self.link is None:
                self._parts.budget.break_down(error, self._model)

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
            if not link.is_cut:
                self._hand_over(link, replays=replays)

    async def _next_candidate(self) -> Candidate:
        succession = self._succession
        while not (found := succession.next()):
            if await self._parts.roster.rebuild_now() and succession.next():
                continue
            pause = self._lose() if self._is_owed else None
            with suppress(TimeoutError):  # with nothing owed, the next round waits for the caller
                async with asyncio.timeout(pause):
                    await self._stirred.wait()
            succession.begin_round()
        candidate, at = found
        if at > now():
            await asyncio.sleep(at - now())
        return candidate

    def _lose(self) -> float | None:
        lost = self._succession.lost
        if (pause := self._outage.lose(lost, self._turn)) is None:
            self.replies.abandon(llm.RealtimeError(lost.message))
            self._let_go()
        return pause

    async def _write_down(self, successor: Candidate) -> None:
        if not self._succession.first.plugin.capabilities.user_transcription:
            return
        scribes = dict.fromkeys(filter(None, [self._succession.pipeline, successor]))
        for turn in self.hearing.exchange.unwritten:
            speech = self.hearing.speech_in(turn)
            for scribe in scribes:
                words = await transcribe(speech, scribe, self._links)
                if words is not None:
                    self.hearing.write_down(turn, words)
                    break

    def _hand_over(self, link: Link, *, replays: bool) -> None:
        hearing, replies, exchange = self.hearing, self.replies, self.hearing.exchange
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
            self._parts.notices.announce("repeat")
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
