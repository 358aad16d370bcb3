"""What is asked, unheard, while the serving model is silent or late. It goes on serving meanwhile.

Silence may be right, so the model is sent the same request again and a control question, each in a
session of its own. Only if it fails the control are the backups asked. Lateness lets the backups
be asked at once, and whoever gives output first has the turn.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from livekit import rtc

from voice_supervisor._base.tasks import Tasks, now
from voice_supervisor._livekit.required import outside_speech
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import Diagnosis, diagnose
from voice_supervisor_policies.failures import Kind

from .audition import Audition
from .briefing import Briefing
from .control import Controls, Outcome
from .hearing import Hearing
from .link import CONNECTING, Link, Links
from .request import CallFilter, ReplyRequest, other_tools_than
from .scribe import transcribe
from .succession import LONGEST_PIPELINE_WAIT, Succession

_TRANSCRIPT_LAG = 0.7  # a model may well answer a noise, and only its transcript shows that


class Finding(Enum):
    """What is known against the serving model."""

    NOTHING = auto()
    LATE = auto()
    """It may only be slow, so it is to be timed."""
    CONVICTED = auto()


@dataclass(frozen=True)
class Doubt:
    """A silence that may be right."""

    is_of_hearing: bool
    """The model has shown no words, or else the doubt is whether it answers."""
    may_be_working: bool
    """It has taken the turn, and has yet to finish a reply."""
    waited: float
    """How long it took to answer with nothing."""
    is_long: bool
    """It has been silent to so many spoken turns that the backups are asked anyway."""


_DEAFNESS = Doubt(is_of_hearing=True, may_be_working=False, waited=0.0, is_long=False)


@dataclass
class Result:
    """How an inquiry ended."""

    finding: Finding = Finding.NOTHING
    winner: Audition | None = None
    is_agreed: bool = False
    """A backup had nothing to say either."""
    is_cut_short: bool = False
    """The silent model's second try met an error, which is no answer."""


@dataclass(frozen=True)
class _Question:
    request: ReplyRequest
    may_call: CallFilter
    wants_words: bool = False
    """The serving session showed none, so one that finds some is better even with no reply."""


class Inquiry:
    """Runs one session's inquiries. Cancelling one closes the sessions that it opened."""

    def __init__(
        self,
        links: Links,
        succession: Succession,
        briefing: Briefing,
        hearing: Hearing,
        controls: Controls,
        tasks: Tasks,
    ) -> None:
        self._links = links
        self._succession = succession
        self._briefing = briefing
        self._hearing = hearing
        self._controls = controls
        self._tasks = tasks
        self._asked: dict[bool, asyncio.Task[Outcome]] = {}  # by whether it is of hearing
        self._has_spoken_since = False  # the question of hearing was asked

    @property
    def has_evidence(self) -> bool:
        """Whether the serving model has failed a control question, and not answered since."""
        return any(_has_failed(control) for control in self._asked.values())

    def drop_controls(self) -> None:
        """The model has answered or left, or its silence stands."""
        for control in self._asked.values():
            control.cancel()
        self._asked.clear()

    @property
    def is_checking_hearing(self) -> bool:
        return True in self._asked

    def check_hearing(self, link: Link) -> None:
        """Ahead of a doubt, so that it is settled soon after the caller is done."""
        self._control(link, _DEAFNESS)

    def on_speech(self) -> None:
        """A pass from before this sound does not show that the model could hear it."""
        self._has_spoken_since = True

    def has_heard(self) -> None:
        """The serving model has reported speech, so its hearing is no longer in question."""
        if control := self._asked.pop(True, None):
            control.cancel()

    async def hears_afresh(self, link: Link, speech: Sequence[rtc.AudioFrame]) -> bool:
        """Whether a new session of its model finds words in this."""
        return bool(speech and await transcribe(speech, link.candidate, self._links))

    async def is_deaf(self, link: Link) -> bool:
        """The control question alone, for a model that replies and shows no sign of hearing."""
        return await self._ask_control(link, _DEAFNESS) is not Outcome.PASSED

    async def hedge(self, late: Link, request: ReplyRequest | None) -> Result:
        """The late model is asked again last, in case only its session has hung."""
        question = _Question(request or ReplyRequest(), self._briefing.new_calls_only())
        candidates = [*self._succession.spares(late.candidate), late.candidate]
        return await self._ask_in_turn(candidates, question, Finding.LATE)

    async def settle(self, silent: Link, doubt: Doubt, request: ReplyRequest | None) -> Result:
        # Whoever answers a tool's result has no cause to run that tool.
        run = {call.name for call in self._briefing.calls_this_turn()}
        request = (request or ReplyRequest()).without(run, self._briefing.tools)
        question = _Question(request, other_tools_than(run), wants_words=doubt.is_of_hearing)

        result = await self._ask_itself(silent, doubt, question)
        if result.winner or (result.finding is Finding.NOTHING and not doubt.is_long):
            return result
        backups = self._succession.spares(silent.candidate)
        return await self._ask_in_turn(backups, question, result.finding)

    async def _ask_itself(self, silent: Link, doubt: Doubt, question: _Question) -> Result:
        result = Result()
        again = self._start(silent.candidate, question, result, is_extra=True)
        control = self._control(silent, doubt)
        try:
            await asyncio.wait([again, control], return_when=asyncio.FIRST_COMPLETED)
            if result.winner is None:
                await asyncio.wait([control])
            if result.winner is None and not _has_failed(control):
                await again
                if result.is_cut_short:  # the control may have held the vendor's last connection
                    again = self._start(silent.candidate, question, result, is_extra=True)
                    await again
        except asyncio.CancelledError:
            self._discard(result)
            raise
        finally:
            again.cancel()
        if result.winner is None and _has_failed(control):
            is_only_late = control.result() is Outcome.LATE and doubt.may_be_working
            result.finding = Finding.LATE if is_only_late else Finding.CONVICTED
        return result

    def _control(self, silent: Link, doubt: Doubt) -> asyncio.Task[Outcome]:
        """It outlasts the inquiry, or a caller who keeps saying "hello?" would keep ending it."""
        control = self._asked.get(doubt.is_of_hearing)
        has_passed = control is not None and control.done() and not _has_failed(control)
        if control is None or (has_passed and (self._has_spoken_since or not doubt.is_of_hearing)):
            if doubt.is_of_hearing:
                self._has_spoken_since = False
            control = self._tasks.spawn(self._ask_control(silent, doubt), outside_speech())
            self._asked[doubt.is_of_hearing] = control
        return control

    async def _ask_control(self, silent: Link, doubt: Doubt) -> Outcome:
        candidate = silent.candidate
        usual = self._succession.patience(candidate)
        quick = CONNECTING + usual.unusual
        if doubt.is_of_hearing:
            # One that reports speech as it starts need not think before it shows that it hears.
            patience = quick if self._hearing.exchange.is_prompt else CONNECTING + usual.late
            return await self._controls.hears(candidate, patience)
        if doubt.may_be_working and self._hearing.has_turn:
            return await self._controls.hears(candidate, quick, must_reply=True)
        # One that has just answered, if only with nothing, is not hanging. So it has longer.
        patience = quick if doubt.may_be_working else max(usual.late, CONNECTING + 2 * doubt.waited)
        return await self._controls.answers(candidate, patience)

    async def _ask_in_turn(
        self, candidates: Sequence[Candidate], question: _Question, finding: Finding
    ) -> Result:
        """The next is asked when one is done or late. The first with output wins."""
        result = Result(finding)
        waiting = list(candidates)
        running: set[asyncio.Task[None]] = set()
        try:
            while result.winner is None and (waiting or running):
                timeout = None
                if waiting:
                    candidate = waiting.pop(0)
                    running.add(self._start(candidate, question, result, is_extra=False))
                    timeout = min(self._succession.patience(candidate).late, LONGEST_PIPELINE_WAIT)
                done, running = await asyncio.wait(
                    running, timeout=timeout, return_when=asyncio.FIRST_COMPLETED
                )
                for task in done:
                    task.result()  # a failure of our own is not to pass for a model's silence
        except BaseException:
            self._discard(result)
            raise
        finally:
            for task in running:
                task.cancel()
        return result

    def _start(
        self, candidate: Candidate, question: _Question, result: Result, *, is_extra: bool
    ) -> asyncio.Task[None]:
        audition = self._audition(candidate, question, result, is_extra=is_extra)
        return self._tasks.spawn(audition, outside_speech())

    async def _audition(
        self, candidate: Candidate, question: _Question, result: Result, *, is_extra: bool
    ) -> None:
        """Notes in `result` how it went. An extra request of ours is blamed for nothing."""
        if self._hearing.has_lost_speech:  # nobody may answer a part as if it were the whole
            return
        started_at = now()
        try:
            audition = Audition(self._links.open(candidate), self._tasks, question.may_call)
        except Exception as error:
            if not is_extra:
                self._succession.failed(candidate, diagnose(error, candidate.profile), started_at)
            return
        try:
            has_answer = await self._put(question, audition)
            if has_answer and result.winner is None:
                result.winner = audition
            elif is_extra:
                result.is_cut_short = audition.link.is_cut
            elif audition.failure:
                self._succession.failed(candidate, audition.failure, started_at)
            else:
                result.is_agreed |= audition.has_ended or audition.has_words is False
        finally:
            if result.winner is not audition:
                self._close(audition)

    async def _put(self, question: _Question, audition: Audition) -> bool:
        """Until its first output. True if it has done better than the serving session."""
        link = audition.link
        hearing = self._hearing
        patience = self._succession.patience(link.candidate)
        deadline = now() + min(patience.longest, LONGEST_PIPELINE_WAIT)
        try:
            async with asyncio.timeout_at(deadline):
                await link.wait_for(self._briefing.give(link))
        except Exception as error:
            link.report(error)
            return False
        is_spoken = hearing.has_turn
        if is_spoken or not hearing.exchange.takes_turns:
            hearing.play_to(link, as_a_turn=True)
        if not is_spoken:
            audition.ask(question.request)

        # With no reply begun, it may have rightly ignored a sound.
        ignored_at = now() + min(patience.late, self._succession.timeout)
        while not audition.is_settled:
            if not await audition.wait(deadline if audition.reply else ignored_at):
                if audition.reply:
                    audition.failure = Diagnosis.of_silence(Kind.TIMEOUT, "timed out")
                return False
        needs_words = question.wants_words or (is_spoken and audition.has_output)
        if needs_words and link.session.capabilities.user_transcription:
            until = now() + _TRANSCRIPT_LAG
            while audition.has_words is None and await audition.wait(until):
                pass
        if link.is_cut or (is_spoken and audition.has_words is False):  # it answered a noise
            return False
        return audition.has_output or (question.wants_words and bool(audition.has_words))

    def _discard(self, result: Result) -> None:
        if result.winner:
            self._close(result.winner)

    def _close(self, audition: Audition) -> None:
        self._links.dismiss(audition.link)
        if audition.reply:
            audition.reply.end()


def _has_failed(control: asyncio.Task[Outcome]) -> bool:
    return control.done() and not control.cancelled() and control.result() is not Outcome.PASSED
