"""What a live stream's finals have claimed, so that a copy or a restatement adds nothing.

A caller may well say the same thing twice, so words are dropped only when nothing suggests new
speech behind them.
"""

import math
from collections import Counter, deque
from dataclasses import dataclass

from .text import letters, past_punctuation, spell

LONGEST_LAG = 2.0  # of a final behind the end of its turn

_MEMORY = 32
_SLACK = 0.15
_AT_ONCE = 0.1  # nobody speaks a word in this time
_SURE_WORDS = 3
_IN_ONE_BREATH = 0.75  # the finals of a short phrase that is said twice without a pause
_FASTEST_SPEECH = 7.0  # words a second


@dataclass(frozen=True)
class Transcript:
    """Its times are positions in the audio, where the provider gives them."""

    text: str
    start: float | None = None
    end: float | None = None
    speaker: str | None = None
    gaps: tuple[tuple[float, float], ...] = ()
    """The long stretches between its words."""


@dataclass(frozen=True)
class _Claim:
    said: Transcript
    passed_on: str
    position: float
    may_have_a_twin: bool
    """It may have claimed speech whose own final is still to come, with nothing to show it."""


class Claims:
    def __init__(self) -> None:
        self.timed_to = self.untimed_to = 0.0
        self.count = 0
        self.sounded_to = 0.0
        """Where the line last rose above its background, whether or not the VAD noticed."""
        self._claims: deque[_Claim] = deque(maxlen=_MEMORY)
        self._announced: str | None = None  # what the stream has shown since its last final
        self._is_turn_closed = False
        self._unanswered_turns: deque[float] = deque(maxlen=_MEMORY)  # where each one ended

    @property
    def last(self) -> str:
        return self._claims[-1].passed_on if self._claims else ""

    def since(self, count: int) -> str:
        """The words passed on since `count` was read."""
        recent = list(self._claims)[max(0, len(self._claims) - (self.count - count)) :]
        return " ".join(claim.passed_on for claim in recent)

    def announce(self, interim: str) -> None:
        self._announced = interim or self._announced or ""

    def turn_opened(self) -> None:
        self.announce("")
        if math.inf not in self._unanswered_turns:
            self._unanswered_turns.append(math.inf)

    def turn_closed(self, position: float) -> None:
        self._is_turn_closed = True
        if math.inf in self._unanswered_turns:
            self._unanswered_turns[-1] = position

    def forget_stream(self) -> None:
        """A new stream's first words are no copy of the last one's."""
        self._announced = ""
        self._unanswered_turns.clear()

    def add(
        self, said: Transcript, passed_on: str, position: float, *, is_timed: bool, alike: int = 1
    ) -> None:
        """`alike` counts the stretches of speech that it claims and that are of a like length."""
        turns = self._unanswered_turns
        while turns and turns.popleft() < position - LONGEST_LAG:  # that one was wordless
            pass
        may_have_a_twin = (alike > 1 or bool(turns)) and not self._announced
        self._claims.append(_Claim(said, passed_on, position, may_have_a_twin))
        self.count += 1
        self._announced = None
        self._is_turn_closed = False
        if is_timed and said.end is not None:
            self.timed_to = max(self.timed_to, said.end)
        else:
            self.untimed_to = position

    def news(
        self, said: Transcript, position: float, *, is_speech_waiting: bool, reaches_it: bool
    ) -> str:
        """The part of a final that has not been claimed before.

        `reaches_it` says that its times point at the speech that is waiting.
        """
        is_new_speech = is_speech_waiting or self._announced is not None
        if said.start is None or said.end is None:
            return "" if not is_new_speech and self._is_echo(said, position) else said.text
        start = said.start
        end = said.end
        within = [
            (claim.said.start, claim.said.end, claim.passed_on)
            for claim in self._claims
            if claim.said.speaker == said.speaker
            and claim.said.start is not None
            and claim.said.end is not None
            and start < (claim.said.start + claim.said.end) / 2 < end
        ]
        if not within:
            return said.text
        before = " ".join(text for *_, text in within)
        if end > within[-1][1] + _SLACK:  # it says them again, and then goes on
            return (_after(before, said.text) if reaches_it else None) or said.text
        if holds(before, said.text):
            # Some clocks start again at each utterance, but then interims lead up to the final.
            is_led_up_to = bool(self._announced) and holds(said.text, self._announced or "")
            return said.text if is_led_up_to else ""
        is_reworded = abs(start - within[0][0]) < _SLACK and abs(end - within[-1][1]) < _SLACK
        return "" if is_reworded and not is_new_speech else said.text

    def _is_echo(self, said: Transcript, position: float) -> bool:
        """Whether a final without times merely says the last ones again."""
        if not self._claims:
            return False
        found = letters(said.text)
        last = self._claims[-1]
        is_long = sum(letter.starts_word for letter in found) >= _SURE_WORDS
        is_sure = is_long or self._is_turn_closed or self._is_out_of_silence(position)
        is_sure &= not last.may_have_a_twin
        if not (is_sure or position - last.position < _AT_ONCE):
            return False
        wanted = spell(found)
        tail = ""
        for claim in reversed(self._claims):
            tail = spell(letters(claim.said.text)) + tail
            if len(tail) >= len(wanted):
                break
        return tail == wanted

    def _is_out_of_silence(self, position: float) -> bool:
        """Whether nothing has sounded since the last final, and no other can still be due."""
        last = self._claims[-1].position
        before = self._claims[-2].position if len(self._claims) > 1 else -math.inf
        # In a run of finals, each may have claimed the speech of the next.
        is_in_a_run = last - before < 2 * LONGEST_LAG
        wait = LONGEST_LAG if is_in_a_run else _IN_ONE_BREATH
        return self.sounded_to <= last and position - last > wait


def count_words(text: str) -> int:
    return sum(letter.starts_word for letter in letters(text))


def is_swollen(said: Transcript, seconds: float) -> bool:
    """Whether it is mostly repeats, and has more words than anyone says in so many seconds.

    Many words alone prove nothing, since the VAD may have missed some quiet speech.
    """
    if said.start is not None and said.end is not None:
        seconds = max(seconds, said.end - said.start)
    if len(said.text.split()) <= _FASTEST_SPEECH * seconds + 2:
        return False
    words = _marked(said.text).split()
    return 2 * len(set(words)) <= len(words)


def bears_out(text: str, interim: str) -> bool:
    """Whether `text` has at least half of the words that a stream showed."""
    shown = set(_marked(interim).split())
    return 2 * len(shown.intersection(_marked(text).split())) >= len(shown)


def holds(text: str, part: str) -> bool:
    """Whether `part` stands in `text` as whole words, ignoring case and punctuation."""
    return _marked(part) in _marked(text)


def nearly_holds(text: str, part: str) -> bool:
    """One word in four may differ, as when one recogniser writes "10" for another's "ten"."""
    words = Counter(_marked(part).split())
    shared = words & Counter(_marked(text).split())
    return 4 * shared.total() >= 3 * words.total()


def _marked(text: str) -> str:
    return "".join(" " * letter.starts_word + letter.char for letter in letters(text)) + " "


def _after(start: str, text: str) -> str | None:
    """The rest of `text`, if it opens with `start`."""
    length = len(letters(start))
    if not length or not _marked(text).startswith(_marked(start)):
        return None
    return text[past_punctuation(text, letters(text)[length - 1].at + 1) :]
