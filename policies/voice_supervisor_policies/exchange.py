"""What a realtime model has made of the caller's speech, and when its silence is to be doubted.

Positions are seconds of the caller's audio. Our own VAD finds speech in it. The model cuts it into
turns, and later gives each a transcript and a reply, in either order. Speech after its last turn is
loose. A successor is given each turn in one way only:

    transcribed                  as text, in the history
    settled, with no transcript  as text too, once another model has written it down
    neither, or loose            as audio, which it takes as a turn of its own

A model shows where a turn ends in one of two ways. It may report that speech has started and
stopped, and then reply. Or it may begin a reply as speech starts, and report a stop only when that
reply is over: its turn then ended at the reply's first output. So the floor has three states:

    QUIET  The model reports no speech.
    OPEN   It has heard speech, and may rightly be waiting for more.
    TAKEN  It is replying, and has yet to report the stop.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from .spans import Span, Spans, SpanState

BARGE_IN = 0.48
"""The seconds of sound that interrupt a reply, as in LiveKit, where no model has heard them."""

_LAG = 0.3  # no model ends a turn on a shorter pause, so later sound is the next turn's
_LEAST_VOICE = 0.1
_NOTICED_WITHIN = 1.5  # after its end, by a model that reports speech as it starts
_TRANSCRIPT_SOON = 1.0
_TRANSCRIPT_WITHIN = 10.0


class Floor(Enum):
    QUIET = auto()
    OPEN = auto()
    TAKEN = auto()


@dataclass(eq=False)
class UserTurn:
    start: float
    end: float
    taken_at: float
    awaits_transcript: bool
    """The model has said that one will follow, and they come in order."""
    is_transcribed: bool = False
    is_wordless: bool = False
    is_settled: bool = False
    """It has been answered, or will not be answered for its own sake."""
    is_in_doubt: bool = False
    """The model is being asked whether it can hear, so this is not to be forgotten."""


class Exchange:
    def __init__(self, spans: Spans, is_muted: Callable[[], bool], *, takes_turns: bool) -> None:
        """`takes_turns` is false where the session commits each turn, and asks for each reply."""
        self.takes_turns = takes_turns
        self.floor = Floor.QUIET
        self.owed_since: float | None = None
        """When a reply became due that has not begun, and that no request stands for."""
        self._spans = spans
        self._is_muted = is_muted
        self._turns: list[UserTurn] = []
        self._taken_to = self._noticed_to = 0.0
        self._ended_to = 0.0  # as `_taken_to`, but by any model
        self._has_question = self._was_empty = False
        self.is_prompt = False
        """The model reports speech as it starts."""

    # What is outstanding

    @property
    def speaking(self) -> Span | None:
        return None if self.is_cut_off else self._open_span

    @property
    def is_cut_off(self) -> bool:
        """The line was muted in mid-speech. No model ends that turn until the audio is back."""
        return self._open_span is not None and self._is_muted()

    def sounds(self, start: float, end: float) -> list[Span]:
        """The spans that have a voice in this range."""
        spans = [*self._spans.owed, *filter(None, [self._open_span])]
        if self.takes_turns and self.is_cut_off:  # nothing is owed to that turn for now
            end = min(end, self._ended_to)
        return [span for span in spans if _voice(span, start, end) >= _LEAST_VOICE]

    def has_turn_to_replay(self, position: float, *, is_replying: bool = False) -> bool:
        """Whether there is speech that a successor is to hear, and to answer unasked."""
        if not (self.takes_turns and self.sounds(self.replay_from, position)):
            return False
        if not (is_replying or self._has_question):
            return True
        # Something else is owed, and only a barge-in takes its place.
        was_noticed = self.sounds(self.replay_from, max(self._noticed_to, self._ended_to))
        return bool(was_noticed) or self._voiced(self.replay_from, position) >= BARGE_IN

    @property
    def calls_for_reply(self) -> bool:
        """Whether the model has shown that the caller's turn is over."""
        return self._has_question or self.owed_since is not None

    def has_missed_speech(self, position: float) -> bool:
        return self._voiced(max(self._noticed_to, self._taken_to), position) >= BARGE_IN

    @property
    def has_unanswered_words(self) -> bool:
        return any(turn.is_transcribed and not turn.is_settled for turn in self._turns)

    @property
    def is_reply_pending(self) -> bool:
        """Whether a reply is due that has neither begun nor come empty."""
        return self.owed_since is not None and not self._was_empty

    @property
    def has_question(self) -> bool:
        """Whether the history ends with something to be answered."""
        return self._has_question

    @property
    def replay_from(self) -> float:
        return next((turn.start for turn in self._to_replay), self._taken_to)

    @property
    def ended_to(self) -> float:
        return self._ended_to

    @property
    def unwritten(self) -> list[UserTurn]:
        """The turns that the history lacks, and that must not be answered again."""
        replayed = self._to_replay
        turns = [t for t in self._turns if not (t.is_transcribed or t.is_wordless or t in replayed)]
        return [turn for turn in turns if self.sounds(turn.start, turn.end)]

    @property
    def unacknowledged(self) -> list[UserTurn]:
        """The last turns that the session committed, and that the model has shown no sign of."""
        turns: list[UserTurn] = []
        for turn in [] if self.takes_turns else self._turns:
            if turn.awaits_transcript or turn.is_transcribed or turn.is_wordless:
                turns.clear()
            else:
                turns.append(turn)
        return turns

    def is_at_rest(self, position: float) -> bool:
        """Whether the model could be replaced with nothing to hand over."""
        is_busy = self.speaking or self.floor is Floor.TAKEN or self._is_listening
        is_waiting = self.owed_since is not None or self.has_turn_to_replay(position)
        return not (is_busy or is_waiting or any(t.awaits_transcript for t in self._turns))

    def is_worth_doubting(self, position: float) -> bool:
        return self._has_question or bool(self.sounds(self.replay_from, position))

    def doubt_in(
        self,
        position: float,
        now: float,
        *,
        since: float,
        turn_wait: float,
        to_end_a_turn: float,
        to_reply: float,
    ) -> float:
        """Seconds until silence is odd. None counts before `since`.

        The model may rightly wait `turn_wait` for more speech. It then has `to_end_a_turn` for
        speech that it has noticed, and `to_reply` to begin a reply that is due.
        """
        if self.speaking:
            return math.inf
        if self._is_listening:
            wait = turn_wait + to_end_a_turn if self.sounds(self._taken_to, position) else math.inf
        elif self.owed_since is not None and not self.sounds(self._ended_to, position):
            is_unread = any(turn.awaits_transcript for turn in self._turns)
            wait = to_reply if not self._was_empty else _TRANSCRIPT_SOON * is_unread
            return max(self.owed_since, since) + wait - now
        elif self.owed_since is not None or self._has_loose_speech(position):
            wait = _NOTICED_WITHIN if self.is_prompt else turn_wait + _NOTICED_WITHIN
        else:
            return math.inf
        return wait - min(self.quiet_for(position), now - since)

    def ignored_for(self, position: float) -> float | None:
        """For how long a model that reports speech as it starts has let a sound go unreported."""
        if not (self.is_prompt and self.takes_turns and self.floor is Floor.QUIET):
            return None
        span = self._open_span or next(iter(self.sounds(self._taken_to, position)), None)
        return position - max(span.speech_start, self._taken_to) if span else None

    def quiet_for(self, position: float) -> float:
        """In audio, since no model ends a turn while the line is muted."""
        latest = self._spans.latest
        return 0.0 if self._open_span else position - (latest.speech_end if latest else 0.0)

    # From the model

    def speech_started(self, position: float) -> None:
        self._noticed_to = position
        if self.floor is Floor.QUIET and self.takes_turns:
            self.floor = Floor.OPEN

    def speech_stopped(
        self, position: float, now: float, *, will_transcribe: bool, is_replying: bool
    ) -> None:
        floor = self.floor
        self.floor = Floor.QUIET
        # A stop that comes with its start, and with no pause, only ends a reply that was cut off.
        has_paused = bool(self.sounds(self._taken_to, position)) and not self.speaking
        is_turn = will_transcribe or is_replying or has_paused or position - self._noticed_to > _LAG
        if floor is Floor.OPEN and is_turn:
            self.is_prompt |= not is_replying
            self._take(position - _LAG, now, awaits_transcript=will_transcribe)
            self.owed_since = now
            self._was_empty = False

    def filed(self) -> None:
        """The last turn has an item of its own. Other models give one transcript for several."""
        for turn in self._turns[-1:]:
            turn.awaits_transcript = not (turn.is_transcribed or turn.is_wordless)

    def transcribed(self, position: float, now: float, *, has_words: bool) -> list[UserTurn]:
        """Returns the turns that the transcript is of."""
        turns = [turn for turn in self._turns if turn.awaits_transcript][:1]
        turns = turns or [t for t in self._turns if not (t.is_transcribed or t.is_wordless)]
        if self.takes_turns and not turns:
            turns = [self._take(position - _LAG, now, awaits_transcript=False)]
        for turn in turns:
            turn.awaits_transcript = False
            turn.is_transcribed = has_words
            turn.is_wordless = not has_words
            self._has_question |= has_words and self.takes_turns and not turn.is_settled
        return turns

    def replied(self, position: float, now: float, *, began_in_speech: bool) -> None:
        """A reply has given its first output."""
        if began_in_speech and self.floor is Floor.OPEN:
            self._take(position - _LAG, now, awaits_transcript=False)
            self.floor = Floor.TAKEN
        self.settle()

    def reply_is_due(self, now: float, *, after_an_empty_one: bool, was_asked: bool) -> None:
        self.owed_since = now
        self._was_empty = after_an_empty_one
        self._has_question |= was_asked

    # From the session

    def committed(self, position: float, now: float) -> None:
        if self.sounds(self._taken_to, position):
            self._take(position, now, awaits_transcript=False)

    def cleared(self, position: float) -> None:
        self._taken_to = max(self._taken_to, position)

    def settle(self) -> None:
        """No turn so far is owed a reply of its own."""
        self.owed_since = None
        self._has_question = False
        for turn in self._turns:
            turn.is_settled = True

    # From the supervisor

    def let_go(self, position: float) -> None:
        """Silence was right, or nobody can do better. A turn that is under way is kept."""
        self.settle()
        if self.takes_turns:
            span = self._spans.speaking
            self.cleared(span.start if span else position)

    def model_lost(self) -> None:
        self.floor = Floor.QUIET
        for turn in self._turns:
            turn.awaits_transcript = False

    def was_not_heard(self, now: float) -> None:
        """The model is deaf, so what it replied to the turns that it was handed was no answer."""
        for turn in self.unacknowledged:
            if turn.is_settled:
                self.reply_is_due(now, after_an_empty_one=False, was_asked=True)
            turn.is_settled = False

    def noticed(self, position: float) -> None:
        """The session has been told of speech while no model was listening."""
        self._noticed_to = position

    def presume_turn(self, position: float, now: float) -> None:
        """A reply is due, though the model has not said that the turn is over."""
        if self.takes_turns and self.sounds(self._taken_to, position):
            self._take(position, now, awaits_transcript=False)
        self.owed_since = self.owed_since or now
        self._was_empty = False

    def replayed(self) -> None:
        """A successor has been played the speech, and is to find its own turns in it."""
        self._was_empty, turns = False, self._to_replay
        if self.takes_turns:
            self._taken_to = self.replay_from
        elif turns:  # they were committed as one
            turns.pop(0).end = self._turns[-1].end
        del self._turns[len(self._turns) - len(turns) :]

    def forget(self, position: float, now: float) -> None:
        """Release the audio that no successor would be given."""
        if self.floor is Floor.QUIET:
            self._turns = [turn for turn in self._turns if not _is_over(turn, now)]
        first = min([self._taken_to, *(t.start for t in self._turns if not t.is_transcribed)])
        kept = (span.start for span in self._spans.owed if span.speech_end > first)
        self._spans.settle(next(kept, math.inf), SpanState.TRANSCRIBED)

    @property
    def _open_span(self) -> Span | None:
        """A commit ends speech, though the line may be muted before our VAD hears a pause."""
        span = self._spans.speaking
        return None if span is None or span.is_idle else span

    @property
    def _is_listening(self) -> bool:
        return self.floor is Floor.OPEN and not self.is_cut_off

    @property
    def _to_replay(self) -> list[UserTurn]:
        """Only the last ones, or the history would be out of order."""
        closed = [n for n, turn in enumerate(self._turns) if turn.is_transcribed or turn.is_settled]
        return self._turns[closed[-1] + 1 :] if closed else list(self._turns)

    def _has_loose_speech(self, position: float) -> bool:
        return self.takes_turns and bool(self.sounds(self._taken_to, position))

    def _voiced(self, start: float, end: float) -> float:
        return sum(_voice(span, start, end) for span in self.sounds(start, end))

    def _take(self, until: float, now: float, *, awaits_transcript: bool) -> UserTurn:
        turn = UserTurn(self._taken_to, max(self._taken_to, until), now, awaits_transcript)
        self._turns.append(turn)
        self._taken_to, self._ended_to = turn.end, max(self._ended_to, turn.end)
        return turn


def _voice(span: Span, start: float, end: float) -> float:
    return max(0.0, span.unanswered(end)) - max(0.0, span.unanswered(start))


def _is_over(turn: UserTurn, now: float) -> bool:
    is_read = turn.is_transcribed or turn.is_wordless or now > turn.taken_at + _TRANSCRIPT_WITHIN
    return turn.is_settled and is_read and not turn.is_in_doubt
