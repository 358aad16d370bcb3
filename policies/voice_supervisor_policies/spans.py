"""Which of the caller's speech has been transcribed, by position in the audio.

Positions are seconds of audio since the stream began. The VAD cuts the audio into spans, and each
is OPEN until it is TRANSCRIBED, found WORDLESS, or GIVEN_UP with a request to repeat it.

An open span awaits one of three things:

    STREAM          The live stream has been given it, and may still answer.
    SECOND_OPINION  The live stream has gone on to later speech without answering it.
    REQUEST         No live stream has it, so it must be sent to a provider.

Every final transcript from the live stream claims a range. With times, the range is its own: speech
before it, or in a gap between its words, gets a second opinion, and speech after it stays open.
Without, it claims all that the stream had been given. Such a final lags, and may lack the last
words, so while the stream's turn is open the span stays open too, and remembers the words so that
they are not passed on again.

A sound of any length is owed an answer. Only a scrap of voice at the edge of a final's range is
let go, since a VAD and a recogniser never agree on just where speech begins and ends.
"""

import math
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import pairwise

from .claims import LONGEST_LAG, Claims, Transcript, holds, is_swollen, nearly_holds
from .race.attempts import Stance
from .repeats import drop_heard

SHORTEST_PHRASE = 0.48  # seconds of voice. A VAD and a transcript's times may differ by less
SHORTEST_GAP = 0.7  # of voice between two words, before it is worth asking whether any are missing
REPLAY_PACE = 0.8  # vendors take streamed audio at about 1.25 times real time
TURN_HOLD = 3.0  # how long an STT that takes the turns may keep one open without a sign of life
LONGEST_HOLD = 10.0  # and with signs

_SHORTEST_WORD = 0.15
_SHORTEST_ENDING = 0.25  # no stream ends a turn on a shorter pause
_IDLE_AUDIO = 1.0  # kept while nobody speaks, as the VAD's verdict comes late
_TURN_GAP = 1.0  # a shorter pause does not end the caller's turn
_SCRAP_LIFE = 3.0
_FIRST_HOLD = 0.35  # for a stream that is showing words, until its pace is known
_PROMPT = 1.0
_SLOWEST_START = 1.5


class SpanState(Enum):
    OPEN = auto()
    TRANSCRIBED = auto()
    WORDLESS = auto()
    GIVEN_UP = auto()


class Awaits(Enum):
    STREAM = auto()
    SECOND_OPINION = auto()
    REQUEST = auto()


@dataclass(eq=False)
class Span:
    start: float  # with the VAD's padding, as is `end`
    speech_start: float
    turn: int
    awaits: Awaits
    speech_end: float = math.inf
    end: float = math.inf
    ended_at: float = math.inf  # on the clock
    state: SpanState = SpanState.OPEN
    pauses: dict[float, float] = field(default_factory=dict)
    answered_to: float = -math.inf
    heard: str = ""
    """Words that were passed on for it without times."""
    first_claim: int | None = None
    """How many finals came before the first that covered it, or passed over it."""
    went_blank: bool = False
    """The stream gave a part of it, and then an empty final in the same turn."""
    was_silent_again: bool = False
    """The stream's provider was sent it a second time, and found no words."""
    is_gap: bool = False
    """It lies inside another span, between two of a transcript's words."""
    is_idle: bool = False
    """It follows a flush, and no voice has been heard in it yet."""

    @property
    def is_partly_heard(self) -> bool:
        return self.answered_to > -math.inf

    def unanswered(self, until: float = math.inf) -> float:
        """Seconds of voice before `until` that no final has claimed."""
        start = max(self.speech_start, self.answered_to)
        end = min(self.speech_end, until)
        quiet = sum(max(0.0, min(end, to) - max(start, at)) for at, to in self.pauses.items())
        return end - start - quiet

    def stretches(self, until: float) -> list[float]:
        """That voice, cut at the pauses which a stream might take for an ending."""
        cuts = [at for at, to in self.pauses.items() if to - at >= _SHORTEST_ENDING and at < until]
        totals = [0.0, *(max(0.0, self.unanswered(cut)) for cut in (*cuts, until))]
        return [later - earlier for earlier, later in pairwise(totals)]


@dataclass
class _Stream:
    """What the live stream has shown."""

    updated_at: float
    replayed: str
    """Words that it is about to hear again."""
    interim: str = ""
    has_grown: bool = False
    """Its interim words have changed since they first showed. A noise may draw a single one."""
    words_to: float = -math.inf
    """The position at which it last showed new words."""
    is_turn_open: bool = False
    noticed_to: float = -math.inf
    declined_to: float = -math.inf
    ends_turns: bool = True
    """False once a turn that it left open has proved to hold nothing more."""

    @property
    def has_ended_turn(self) -> bool:
        return not self.is_turn_open and self.declined_to >= self.words_to

    @property
    def is_unfinished(self) -> bool:
        return bool(self.interim) or (self.is_turn_open and self.ends_turns)


class Spans:
    def __init__(self, capacity: float) -> None:
        """`capacity` is the seconds of audio that are kept."""
        self.speaking: Span | None = None
        self.latest: Span | None = None
        """The last that ended, whatever has become of it."""
        self.claims = Claims()
        self._capacity = capacity
        self._ended: list[Span] = []  # the open ones
        self._stream: _Stream | None = None
        self._position = 0.0
        self._fed_at: float | None = None

    # What is owed

    @property
    def cursor(self) -> float:
        """Audio before this will not be needed again."""
        first = self._ended[0] if self._ended else self.speaking
        return first.start if first else self._idle_start

    @property
    def owed(self) -> list[Span]:
        """The ended spans up to the last that must be answered. Lesser ones ride along."""
        needed = [n for n, span in enumerate(self._ended) if self._must_be_answered(span)]
        return self._ended[: needed[-1] + 1] if needed else []

    @property
    def may_hold_words(self) -> bool:
        """Whether dropping the ended spans would lose more than a noise that a stream declined."""
        return any(
            span.unanswered() >= SHORTEST_PHRASE
            and (span.awaits is Awaits.REQUEST or self.stance(span) is not Stance.DECLINING)
            for span in self._ended
        )

    @property
    def is_blocked(self) -> bool:
        """Whether a final from the stream would overtake earlier speech.

        It does not wait for a moment's sound that the stream passed over, as most turns have one,
        nor for the control question alone, since a stream that gives later words can hear.
        """
        return any(
            span.awaits is Awaits.REQUEST
            or (span.awaits is Awaits.SECOND_OPINION and span.unanswered() >= SHORTEST_PHRASE)
            for span in self._ended
            if span.awaits is Awaits.REQUEST or not span.was_silent_again
        )

    @property
    def is_at_rest(self) -> bool:
        """Whether the stream could be replaced without cutting into a turn."""
        return not (self.owed or (self._stream and self._stream.interim))

    @property
    def updated_at(self) -> float:
        return self._stream.updated_at if self._stream else -math.inf

    @property
    def interim_text(self) -> str:
        return self._stream.interim if self._stream else ""

    @property
    def unclaimed(self) -> list[Span]:
        """The speech that the live stream's next final may be about."""
        return [span for span in self._claimable if not span.is_idle]

    def is_sound_wordless(self, seconds: float) -> bool:
        """Whether the stream has shown nothing of the last sound, or of this much of its voice."""
        if self._stream is None or not (spans := self.unclaimed):
            return False
        span = spans[-1]
        words_to = self._stream.words_to
        if words_to < span.speech_start and not span.is_partly_heard:
            return True
        return replace(span, answered_to=words_to).unanswered(self._position) >= seconds

    def is_off_tape(self, span: Span, tape_end: float) -> bool:
        """Whether some of its speech that has no words yet is too old to be replayed."""
        needed_from = max(span.start, span.speech_start)
        if span.heard:
            needed_from = max(needed_from, self.claims.untimed_to - LONGEST_LAG)
        return tape_end - needed_from > self._capacity

    def owed_since(self, span: Span, *, has_standby: bool = False) -> float | None:
        """When the wait for its words began. None while the stream may rightly be silent."""
        stream = self._stream
        last = self.latest
        if span.awaits is not Awaits.STREAM or stream is None or last is None:
            return span.ended_at
        # A stream may wait out a pause that the VAD took for an ending.
        if self.speaking and not self.speaking.is_idle:
            is_mute = stream.noticed_to < span.speech_start
            is_fading = self._position - span.start > 0.8 * self._capacity
            has_moved_on = self.speaking.turn > span.turn
            return span.ended_at if is_mute and (is_fading or has_moved_on) else None
        updated_at = min(stream.updated_at, last.ended_at + LONGEST_HOLD)
        if has_standby:  # its answer is paid for, so the stream is held to its own usual wait
            return max(last.ended_at, updated_at)
        if self._fed_at is None:  # the line was muted before the stream could hear the pause
            return None
        return max(last.ended_at, self._fed_at - _TURN_GAP / 2, updated_at)

    def hold(self, span: Span, *, takes_turns: bool, is_pace_known: bool) -> float:
        """For how long a stream that has begun on the span may be taken to be holding the turn."""
        stream = self._stream
        if stream is None or not stream.is_unfinished:
            return 0.0
        if takes_turns and not stream.has_ended_turn:
            return TURN_HOLD
        has_shown_words = bool(stream.interim) or span.is_partly_heard
        return _FIRST_HOLD if has_shown_words and not is_pace_known else 0.0

    def stance(self, span: Span) -> Stance:
        stream = self._stream
        if stream and stream.interim:
            return Stance.HEARING if stream.has_grown else Stance.LISTENING
        if stream and not stream.is_turn_open and stream.declined_to > span.speech_start:
            return Stance.DECLINING
        return Stance.LISTENING

    def is_accounted_for(self, span: Span, text: str, waiting: str) -> bool:
        """Whether the live stream gave these words after all, under times that misled.

        `waiting` is the text of its finals that are being held back.
        """
        stream = self._stream
        if stream is None or span.awaits is Awaits.REQUEST:
            return False
        given = (
            self.claims.last if span.first_claim is None else self.claims.since(span.first_claim)
        )
        if span.awaits is Awaits.SECOND_OPINION:
            since = "" if span.first_claim is None else given
            if holds(f"{since} {waiting or stream.interim}", text):
                return True
        return span.is_partly_heard and not stream.is_unfinished and nearly_holds(given, text)

    # From the VAD

    def speech_started(self, start: float, speech_start: float) -> None:
        last = self.latest
        awaits = Awaits.STREAM if self._stream else Awaits.REQUEST
        turn = last.turn + (speech_start - last.speech_end >= _TURN_GAP) if last else 0
        start = max(start, last.end if last else 0.0)
        self.speaking = span = Span(start, max(start, speech_start), turn, awaits)
        # Given audio faster than real time, a stream may be ahead of the VAD.
        if span.speech_start < self.claims.timed_to:
            self._cover(span, self.claims.timed_to)
        elif span.speech_start < self.claims.untimed_to - SHORTEST_PHRASE:
            span.answered_to, span.heard = self.claims.untimed_to, self.claims.last

    def paused(self, start: float, end: float) -> None:
        """A quiet stretch within speech, so far."""
        if (span := self.speaking) is None:
            return
        span.is_idle &= start < span.speech_start + _SHORTEST_WORD
        if end - start >= _SHORTEST_WORD:
            span.pauses[round(start, 2)] = end

    def split(self, position: float, now: float, *, is_final: bool) -> None:
        """End the span here, although the caller may be speaking on."""
        self.speech_ended(position, position, now, is_final=is_final)
        self.speech_started(position, position)
        assert self.speaking is not None
        self.speaking.is_idle = is_final

    def flushed(self, now: float) -> None:
        """The stream has been told that the speech is over."""
        self._fed_at = self._fed_at or now

    def speech_ended(self, speech_end: float, end: float, now: float, *, is_final: bool) -> None:
        """`is_final` says that the stream has been told so, and needs no more silence to know."""
        span = self.speaking
        self.speaking = None
        if span is None or (speech_end <= span.speech_start and not span.is_partly_heard):
            return
        span.speech_end = speech_end
        span.end = end
        span.ended_at = now
        self.latest = span
        self._fed_at = now if is_final else None
        self._ended.append(span)
        self._close_answered()

    def advance(self, position: float, now: float) -> bool:
        """More audio has been heard. True if that changes what is owed."""
        self._position = position
        if self.speaking or not self._ended or self.latest is None:
            return False
        quiet = position - self.latest.speech_end
        if self._fed_at is None and quiet >= _TURN_GAP:
            self._fed_at = now
            return True
        if quiet > _SCRAP_LIFE and not self.owed:
            self._settle(self._ended, SpanState.WORDLESS)
        return False

    # From the live stream

    def stream_opened(self, position: float, now: float) -> float:
        """Returns where its audio is to start. Speech that has ended goes by request instead."""
        span = self.speaking
        start = span.start if span else self._idle_start
        busy_until = now + REPLAY_PACE * max(0.0, position - start - _IDLE_AUDIO)
        self._stream = _Stream(busy_until, span.heard if span else "")
        self.claims.forget_stream()
        if span:
            span.awaits = Awaits.STREAM
        return start

    def stream_closed(self) -> None:
        self._stream = None
        # The span around a gap is to be transcribed whole.
        self._settle([span for span in self._ended if span.is_gap], SpanState.WORDLESS)
        for span in self._open:
            span.awaits = Awaits.REQUEST
            if span.heard:  # it is unknown how far those words reach
                span.answered_to = -math.inf

    def turn_opened(self, position: float, now: float) -> None:
        stream = self._live(now)
        speaking = self.speaking
        if speaking and position - speaking.speech_start < _PROMPT:
            # So soon after new speech began, it is about that, and not about what it ignored.
            for span in self._claimable[:-1]:
                is_ignored = stream.noticed_to < span.speech_start < position - _SLOWEST_START
                if is_ignored and not span.is_partly_heard:
                    self._pass_over(span)
        if stream.has_ended_turn:
            stream.interim = ""  # it was about a turn that has ended
        stream.is_turn_open = True
        stream.noticed_to = position
        self.claims.turn_opened()

    def turn_closed(self, position: float, now: float) -> None:
        stream = self._live(now)
        # Its interim words stay, since their final is still owed.
        stream.is_turn_open = False
        stream.ends_turns = True
        stream.noticed_to = stream.declined_to = position
        self.claims.turn_closed(position)
        self._close_answered()

    def interim(self, said: Transcript, position: float, now: float) -> str:
        """Returns the text to show."""
        stream = self._live(now)
        if not stream.interim:  # later ones may be a sliding window
            self.look_before(said, position)
        self.look_between(said, position)
        if said.text != stream.interim:
            stream.has_grown = bool(stream.interim)
            stream.words_to = position
        stream.interim = said.text
        stream.noticed_to = position
        self.claims.announce(said.text)
        return drop_heard(stream.replayed, said.text)[1] if stream.replayed else said.text

    def empty_final(self, position: float) -> None:
        """Some streams send these all through a silence, so one is no sign of life."""
        if self._stream:
            self._stream.interim = ""
            self._stream.declined_to = position
            for span in self._claimable:  # it may have gone blank just before the last word
                span.went_blank |= span.is_partly_heard and self._stream.is_turn_open

    def look_before(self, said: Transcript, position: float) -> None:
        """Pass over whatever speech lies before a transcript's own start."""
        if said.start is None or not self._is_on_our_clock(said, position):
            return
        for span in self._claimable:
            if span.speech_end <= said.start + _SHORTEST_WORD / 2:
                self._pass_over(span)
            elif span.unanswered(said.start) >= SHORTEST_PHRASE and not span.heard:
                head = replace(span, speech_end=said.start, end=said.start)
                head.ended_at = self.updated_at
                head.awaits = Awaits.SECOND_OPINION
                at = self._ended.index(span) if span in self._ended else len(self._ended)
                self._ended.insert(at, head)
                span.start = span.speech_start = said.start

    def look_between(self, said: Transcript, position: float) -> None:
        """Pass over any long stretch of voice between a transcript's words."""
        if not said.gaps or not self._is_on_our_clock(said, position):
            return
        for start, end in said.gaps:
            for span in self._claimable:
                is_inside = max(span.speech_start, span.answered_to) < start < span.speech_end
                if is_inside and end < span.speech_end and end <= self._position:
                    self._pass_over_gap(span, start, end)

    def final(self, said: Transcript, position: float, now: float) -> str:
        """Claim its range. Returns the text that has not been passed on before."""
        stream = self._live(now)
        spans = self._claimable
        lengths = [n for span in spans if not span.is_idle for n in span.stretches(position)]
        is_timed = self._is_on_our_clock(said, position)
        text = self.claims.news(
            said, position, is_speech_waiting=sum(lengths) > _SHORTEST_WORD, reaches_it=is_timed
        )
        if not text:
            return ""
        if stream.replayed:
            stream.replayed, text = drop_heard(stream.replayed, text)
        stream.interim = ""
        stream.noticed_to = stream.words_to = position
        if said.end is not None and is_timed:
            for span in spans:
                if said.end > span.speech_start:
                    self._cover(span, said.end)
                    span.heard = stream.replayed
                    if span.first_claim is None:
                        span.first_claim = self.claims.count
            self.claims.add(said, text, position, is_timed=True)
        else:
            self._claim_all(spans, text, position)
            alike = sum(length > max(lengths) / 2 for length in lengths)
            self.claims.add(said, text, position, is_timed=False, alike=alike)
        self._close_answered()
        return text

    def is_swollen(self, said: Transcript, position: float) -> bool:
        """Whether a final repeats itself, into more words than the waiting speech could hold."""
        spans = self.unclaimed
        if not spans or any(span.heard for span in spans):
            return False
        return is_swollen(said, min(spans[-1].speech_end, position) - spans[0].speech_start)

    def dispute(self, position: float, now: float) -> Span:
        """The stream's final is not believed. Returns the first span that it was about."""
        stream = self._live(now)
        spans = self.unclaimed
        if self.speaking in spans:
            self.split(position, now, is_final=True)
        for span in spans:
            span.awaits = Awaits.SECOND_OPINION
        stream.interim = ""
        return spans[0]

    # From a request

    def settle(self, until: float, state: SpanState) -> None:
        """The ended spans that start before `until` have been answered, or never will be."""
        spans = [span for span in self._ended if span.start < until]
        if any(span.is_gap and span.end == until for span in spans):
            spans = [span for span in spans if span.end <= until]  # and not the one around it
        self._settle(spans, state)
        was_waited_for = any(span.awaits is Awaits.STREAM for span in spans)
        if self._stream and was_waited_for and not (self.speaking or self._ended):
            self._stream.interim = ""
            self._stream.ends_turns &= not self._stream.is_turn_open

    @property
    def _idle_start(self) -> float:
        ended = self.latest.end if self.latest else 0.0
        return max(self._position - _IDLE_AUDIO, ended, min(self.claims.timed_to, self._position))

    @property
    def _open(self) -> list[Span]:
        return [*self._ended, self.speaking] if self.speaking else list(self._ended)

    @property
    def _claimable(self) -> list[Span]:
        return [span for span in self._open if span.awaits is Awaits.STREAM]

    def _live(self, now: float) -> _Stream:
        assert self._stream is not None
        self._stream.updated_at = max(self._stream.updated_at, now)
        return self._stream

    def _must_be_answered(self, span: Span) -> bool:
        stream = self._stream
        if span.awaits is not Awaits.STREAM or stream is None:
            return True
        # Sound after a final without times came after that final was sent, so it was not in it.
        is_begun = stream.is_unfinished or bool(span.heard)
        return is_begun or span.went_blank or not self._is_scrap(span)

    def _is_scrap(self, span: Span) -> bool:
        """Whether all that is left of it is the edge of a final's range, or of a flush."""
        return (span.is_partly_heard or span.is_idle) and span.unanswered() < SHORTEST_PHRASE

    def _is_on_our_clock(self, said: Transcript, position: float) -> bool:
        """Times that point at no waiting speech are no use, whatever they count from."""
        first = min((span.speech_start for span in self._claimable), default=self.claims.timed_to)
        has_begun = (said.start or 0.0) <= position
        return has_begun and said.end is not None and first < said.end < position + _IDLE_AUDIO

    def _pass_over(self, span: Span) -> None:
        if self._is_scrap(span):
            self._settle([span], SpanState.WORDLESS)
            return
        span.awaits = Awaits.SECOND_OPINION
        if span.first_claim is None:
            span.first_claim = self.claims.count

    def _pass_over_gap(self, span: Span, start: float, end: float) -> None:
        inner = {at: to for at, to in span.pauses.items() if at < end and to > start}
        gap = Span(start, start, span.turn, Awaits.SECOND_OPINION, end, end, pauses=inner)
        if gap.unanswered() < SHORTEST_GAP:
            return
        gap.is_gap = True
        gap.ended_at = self.updated_at
        # From now on it counts as a pause of the span's, so that it is asked about once.
        span.pauses = {at: to for at, to in span.pauses.items() if at not in inner} | {start: end}
        at = self._ended.index(span) if span in self._ended else len(self._ended)
        self._ended.insert(at, gap)

    def _cover(self, span: Span, until: float) -> None:
        span.answered_to = max(span.answered_to, until)
        span.start = max(span.start, min(until, span.end))

    def _claim_all(self, spans: list[Span], text: str, position: float) -> None:
        """Nothing says which of them the words belong to, so they become one."""
        if not spans:
            return
        *earlier, last = spans
        last.heard = " ".join(filter(None, [*(span.heard for span in spans), text]))
        last.start = spans[0].start
        last.answered_to = position
        self._settle(earlier, SpanState.TRANSCRIBED)

    def _close_answered(self) -> None:
        may_lag = self._stream is not None and self._stream.is_unfinished
        for span in list(self._ended):
            is_covered = span.is_partly_heard and span.unanswered() <= _SHORTEST_WORD
            if is_covered and not (span.heard and may_lag):
                self._settle([span], SpanState.TRANSCRIBED)

    def _settle(self, spans: list[Span], state: SpanState) -> None:
        for span in list(spans):
            is_heard = state is SpanState.WORDLESS and span.is_partly_heard
            span.state = SpanState.TRANSCRIBED if is_heard else state
            self._ended.remove(span)
