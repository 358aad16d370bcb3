"""Puts a control question to a silent model, in a session of its own.

Where the doubt is whether it answers, that is a one-line prompt with no tools, instructions or
history. Where the doubt is whether it hears, it is speech that is known to hold words.
"""

import asyncio
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto

from livekit import rtc
from livekit.agents import llm

from voice_supervisor._base.audio import duration_of
from voice_supervisor._base.tasks import Tasks, now
from voice_supervisor._failover.control_phrase import ControlPhrase
from voice_supervisor._livekit.required import configure
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import Diagnosis, diagnose
from voice_supervisor_policies.race.control import CONTROL_PROMPT, convicts

from .audition import Audition
from .link import Links
from .reply import Reply
from .request import ReplyRequest

_PHRASE = 1.0  # seconds
_POLL = 0.05
_CONNECTION_LIMIT = re.compile(
    r"concurren|simultaneous|too many|(session|connection)s?[ _]limit|maximum number of",
    re.IGNORECASE,
)


class Outcome(Enum):
    """How a control question went."""

    PASSED = auto()
    """It answered, or nothing could be proved."""
    FAILED = auto()
    LATE = auto()


class Controls:
    """Asks one session's control questions. `patience` is the seconds allowed with no sign."""

    def __init__(self, links: Links, phrase: ControlPhrase, tasks: Tasks) -> None:
        self._links = links
        self._phrase = phrase
        self._tasks = tasks

    async def answers(self, candidate: Candidate, patience: float) -> Outcome:
        outcome, _ = await self._prompt(candidate, patience, keeps_voice=False)
        return outcome

    async def hears(
        self, candidate: Candidate, patience: float, *, must_reply: bool = False
    ) -> Outcome:
        """`must_reply` is for a model that may hang on speech which it has heard."""
        # A cutting may hold only a noise beside the words, and a model takes audio in a burst.
        choices = (self._phrase.callers_own(), await self._phrase.get())
        phrase = max((each or [] for each in choices), key=duration_of)
        if not phrase:  # its own spoken answer will do
            outcome, phrase = await self._prompt(candidate, patience, keeps_voice=True)
            if outcome is not Outcome.PASSED or not phrase:
                return outcome
        try:
            with self._session(candidate) as audition:
                return await self._play(audition, phrase, patience, must_reply=must_reply)
        except Exception as error:
            return _outcome_of(diagnose(error, candidate.profile))

    async def _play(
        self,
        audition: Audition,
        phrase: Sequence[rtc.AudioFrame],
        patience: float,
        *,
        must_reply: bool,
    ) -> Outcome:
        link = audition.link
        if not await self._set_up(audition, llm.ChatContext(), patience):
            return Outcome.LATE
        link.play(phrase, math.inf)
        if not (link.takes_turns or link.session.capabilities.can_disable_turn_detection):
            audition.ask(ReplyRequest())  # such a model ends a turn only when it is asked to reply
        while not link.is_cut:
            has_replied = audition.has_output or (audition.has_ended and audition.has_words)
            if has_replied if must_reply else _has_heard(audition):
                return Outcome.PASSED
            if audition.has_ended and audition.has_words is False:
                return Outcome.FAILED
            if not await audition.wait(_late_at(audition, patience)):
                return Outcome.LATE
        return _outcome_of(audition.failure)

    async def _prompt(
        self, candidate: Candidate, patience: float, *, keeps_voice: bool
    ) -> tuple[Outcome, list[rtc.AudioFrame]]:
        """With the start of what it said, if `keeps_voice`."""
        chat = llm.ChatContext()
        chat.add_message(role="user", content=CONTROL_PROMPT)
        try:
            with self._session(candidate) as audition:
                if not await self._set_up(audition, chat, patience):
                    return Outcome.LATE, []
                audition.ask(ReplyRequest())
                while not audition.is_settled:
                    if not await audition.wait(_late_at(audition, patience)):
                        return Outcome.LATE, []
                if not (audition.reply and audition.has_output):
                    return _outcome_of(audition.failure or audition.refusal), []
                if keeps_voice:
                    await _until_spoken(audition, audition.reply, now() + patience)
                return Outcome.PASSED, audition.reply.opening
        except Exception as error:
            return _outcome_of(diagnose(error, candidate.profile)), []

    async def _set_up(self, audition: Audition, chat: llm.ChatContext, patience: float) -> bool:
        """False if that took too long."""
        link = audition.link
        try:
            async with asyncio.timeout(patience):
                told = configure(link.session, instructions="", chat_ctx=chat, tools=[])
                await link.wait_for(told)
        except TimeoutError:
            return False
        return True

    @contextmanager
    def _session(self, candidate: Candidate) -> Iterator[Audition]:
        link = self._links.open(candidate)
        link.start_afresh()
        audition = Audition(link, self._tasks)
        try:
            yield audition
        finally:
            self._links.dismiss(link)
            if audition.reply:
                audition.reply.end()


async def _until_spoken(audition: Audition, reply: Reply, deadline: float) -> None:
    """Until there is enough of its reply to make a phrase."""
    while not (audition.has_ended or audition.link.is_cut) and now() < deadline:
        if duration_of(reply.opening) >= _PHRASE:
            return
        await audition.wait(now() + _POLL)


def _has_heard(audition: Audition) -> bool:
    link = audition.link
    if audition.has_words:
        return True
    if not link.takes_turns:  # a reply that was asked for would have come without the speech too
        return audition.filed_a_turn
    transcribes = link.session.capabilities.user_transcription
    return audition.has_output or (audition.took_a_turn and not transcribes)


def _late_at(audition: Audition, patience: float) -> float:
    """Signs of life earn more time, but not without end."""
    since = max(audition.started_at, audition.active_at)
    return min(since + patience, audition.started_at + 3 * patience)


def _outcome_of(diagnosis: Diagnosis | None) -> Outcome:
    """For a question that got no answer, with or without an error."""
    if diagnosis is None:
        return Outcome.FAILED
    # The serving session may hold the last connection that the vendor allows.
    is_over_a_limit = _CONNECTION_LIMIT.search(str(diagnosis.error)) is not None
    is_evidence = convicts(diagnosis.failure.kind) and not is_over_a_limit
    return Outcome.FAILED if is_evidence else Outcome.PASSED
