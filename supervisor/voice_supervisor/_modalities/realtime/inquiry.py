"""Finds out whether a model's silence was right, by asking the others one at a time."""

from livekit import rtc

from voice_supervisor._base.tasks import Tasks, now
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import diagnose

from .audition import Audition
from .briefing import Briefing
from .hearing import Hearing
from .link import Link, Links
from .replies import Replies
from .scribe import transcribe
from .succession import Succession

_MOST_TRIES = 3


class Inquiry:
    def __init__(
        self,
        links: Links,
        succession: Succession,
        briefing: Briefing,
        hearing: Hearing,
        replies: Replies,
        tasks: Tasks,
    ) -> None:
        self._links, self._succession, self._tasks = links, succession, tasks
        self._briefing, self._hearing, self._replies = briefing, hearing, replies

    async def ask_others(self, silent: Link) -> Audition | None:
        """The first that has something to say."""
        succession, is_explained = self._succession, False
        waiting, asked = succession.others(silent), list[Candidate]()
        while waiting:
            asked.append(candidate := waiting.pop(0))
            audition = await self._audition(candidate)
            if audition and audition.answer:
                return audition
            is_explained |= audition is not None and audition.agrees
            if audition is None or audition.has_broken_down:  # which is no opinion
                if silent.candidate not in (*asked, *waiting):
                    waiting.append(silent.candidate)
                if audition and audition.may_be_repeated and asked.count(candidate) < _MOST_TRIES:
                    waiting.append(candidate)
        if is_explained:
            succession.silences = 0
        elif speech := self._hearing.unanswered_speech:
            self._tasks.spawn(self._test_hearing(silent.candidate, speech))  # nobody waits for it
        return None

    async def _audition(self, candidate: Candidate) -> Audition | None:
        succession, started_at, audition = self._succession, now(), None
        wait = succession.patience(candidate).late
        try:
            audition = Audition(self._links.open(candidate), self._tasks, self._links.dismiss)
            await audition.run(
                self._briefing,
                self._hearing,
                self._replies.unanswered,
                succession.timeout if candidate is succession.pipeline else wait,
            )
            failure = audition.failure
        except Exception as error:
            failure = diagnose(error, candidate.profile)
        if failure:
            succession.blame(candidate, failure, started_at)
        return audition

    async def _test_hearing(self, candidate: Candidate, speech: list[rtc.AudioFrame]) -> None:
        """Its VAD may rightly ignore a sound, but a turn that it is handed gets a transcript."""
        can, succession = candidate.plugin.capabilities, self._succession
        if can.user_transcription and can.can_disable_turn_detection:
            is_deaf = await transcribe(speech, candidate, self._links) is None
            succession.silences = succession.silences + 1 if is_deaf else 0
