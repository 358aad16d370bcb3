"""Decides whether a TTS voice's own word timings show that it left words out.

There are three ways to leave words out:

- A word is *skipped* if it has no timing, and there is too little sound between its neighbours to
  hold it. So a voice that rewrites a number, or times only some words, has skipped nothing.
- A word is *muted* if it has a timing, and the audio is silent at that time.
- A request *stops short* if its audio ends well before its text does.

Healthy voices give imperfect timings, and the detector draws fewer conclusions once it has seen
one of these signs. Each holds for the rest of the request.

    Sign                                        Consequence
    Timings do not fit the audio (*loose*),     Silence is not evidence, so no word is muted.
      as when they leave out the pauses
    A word was said with no timing              Fewer than three untimed words are never skipped.
    Times go back, as when each sentence        Only the end of the request is checked.
      is timed from zero

The supervised TTS cuts the audio at an omission, and asks for the text again from there. All times
are seconds from the start of the request's audio.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from .alignment import TimedWord, end_of_letters
from .speech_rate import without_asides
from .text import APOSTROPHES, is_letter, is_unspaced, letters

# Untimed words need at least this much sound to have been said. The first constant is for the first
# word, and the second is for each further word.
_MIN_FIRST_WORD_SECONDS = 0.04
_MIN_NEXT_WORD_SECONDS = 0.08
# How long a word is taken to last until this request has shown its own average.
_USUAL_WORD_SECONDS = 0.25
_MIN_WORDS_FOR_AVERAGE = 3
# How long a word with no end time is taken to last.
_QUICK_WORD_SECONDS = 0.15
# A word's timing may also cover untimed words next to it. It is taken to do so if it is longer than
# a usual word by this share for each of them.
_STRETCH_PER_UNTIMED_WORD = 0.6
# A shorter word may be only a closing of the lips, so it is never taken to be muted.
_MIN_MUTED_WORD_SECONDS = 0.1
# This much at each end of a word is ignored, since its neighbours' sound may spill into it.
_WORD_EDGE_SECONDS = 0.02
_ROUNDING_SECONDS = 1e-3

# This many untimed words in a row may be a skip even from a voice that times only some words.
_SURELY_SKIPPED_WORDS = 3
# This many silent words in a row are muted, with no need to wait for the sound to return.
_SURELY_MUTED_WORDS = 8
_MAX_TAG_CHARS = 200

_LIST_MARKER = re.compile(r"^[ \t]*+\w{1,3}[.)](?=\s)", re.MULTILINE)  # such as "1." or "b)"
_PAUSE_MARK = re.compile(r"[^\w '\u2019-]")
_NEGATION_SUFFIX = re.compile(f"not\\b|[{APOSTROPHES}]t\\b")


class SoundActivity(Protocol):
    """Says which parts of a request's audio so far hold sound."""

    @property
    def seconds(self) -> float:
        """The length of the audio so far."""

    @property
    def is_loud_enough(self) -> bool:
        """Whether the voice has been so loud that its softest word could not pass for silence."""

    def sound_between(self, start: float, end: float) -> float:
        """Return how many of the seconds from `start` to `end` hold sound."""


class Omission(NamedTuple):
    """The point at which a voice began to leave words out."""

    seconds: float
    """The audio is good up to this time."""
    text_end: int
    """The good audio says the text up to this index."""
    is_muted: bool = False
    """Whether the missing words were timed and had no sound."""
    stops_short: bool = False
    """Whether the audio ends well before its text."""


class OmissionDetector:
    """Checks each timed word of one request, as soon as all of that word's audio has arrived.

    The `text` that each method takes is the whole reply so far.

    Args:
        start: The index in the text at which the request begins.
        words: The request's timed words. The caller appends to this list as they arrive.
        sound: The request's audio, which also grows.
        is_retry: Whether an earlier request left out the words at `start`.
        is_excused: Whether the words at `start` may be left out, because no other request has
            managed to say them. Omissions further on still count.
        detects_muted: Whether to look for muted words.
    """

    def __init__(
        self,
        start: int,
        words: Sequence[TimedWord],
        sound: SoundActivity,
        *,
        is_retry: bool = False,
        is_excused: bool = False,
        detects_muted: bool = True,
    ) -> None:
        self._start = start
        self._words = words
        self._sound = sound
        self._is_retry = is_retry
        self._is_excused = is_excused

        self._checked_count = 0  # also the index of the next word to check
        self._checked_seconds = 0.0  # the total sound of those words
        self._first_silent: int | None = None  # the index that began the current silent run

        # The three signs of imperfect timings.
        self._is_loose = not detects_muted
        self._times_only_some = False
        self._times_go_back = False

    @property
    def confirmed_until(self) -> float:
        """The time from which words may have to be said again, or infinity if none may."""
        if self._first_silent is None:
            return math.inf
        return self._words[self._first_silent].start

    @property
    def has_begun_well(self) -> bool:
        """Whether the first word has passed its checks, or cannot be checked."""
        return self._times_go_back or (self._checked_count > 0 and self._first_silent != 0)

    def doubted_since(self, text: str) -> float | None:
        """Return the next unchecked word's start time, if that word seems to follow a skip.

        It seems to if untimed text lies before it, and the timings leave no gap for that text. The
        skip can be confirmed only once the word's audio is complete. Otherwise the result is None.
        """
        if self._times_go_back or self._checked_count == len(self._words):
            return None
        word = self._words[self._checked_count]
        previous = self._words[self._checked_count - 1] if self._checked_count else None
        if word.text_start <= (previous.text_end if previous else self._start):
            return None

        previous_end = (previous.end or previous.start) if previous else 0.0
        has_no_time = word.start - previous_end < _MIN_FIRST_WORD_SECONDS
        if has_no_time and self._count_required_words(text, previous, word.text_start):
            return word.start
        return None

    def check(self, text: str) -> Omission | None:
        """Check the words whose audio has arrived since the last call. Return any omission."""
        while self._checked_count < len(self._words) and not self._times_go_back:
            word = self._words[self._checked_count]
            previous = self._words[self._checked_count - 1] if self._checked_count else None
            if previous and word.start < previous.start:
                self._times_go_back = True
                self._first_silent = None
                break
            if (word.end or word.start) > self._sound.seconds + _ROUNDING_SECONDS:
                break

            omission = self._check_skipped(text, previous, word) or self._check_muted(text, word)
            if omission:
                return omission
            self._checked_count += 1
        return None

    def check_end(
        self, text: str, end: int, *, is_in_step: bool, is_short: bool
    ) -> Omission | None:
        """Look for words that are missing from the end, once no more audio is coming.

        Args:
            text: The whole reply so far.
            end: The index at which the request's text ends.
            is_in_step: Whether the last reported word was found in the text. If it was not, the
                text after the last found word may have been said in other words.
            is_short: Whether the audio seems too short for the text.
        """
        if not self._words:
            return None
        last = self._words[-1]
        untimed_count = self._count_required_words(text, last, end) if is_in_step else 0
        seconds = self._sound.seconds

        if self._times_go_back:
            if untimed_count > 1:
                return Omission(seconds, last.text_end, stops_short=True)
            return None

        if self._checked_count < len(self._words):
            # Some timed words never got their audio. That alone is not enough, because a healthy
            # voice's timings may run a little past its audio.
            if self._is_excused and not self._checked_count:
                return None
            last_midpoint = (last.start + (last.end or last.start)) / 2
            if untimed_count or (is_short and seconds < last_midpoint):
                return self._omission_at(self._checked_count)._replace(stops_short=True)
            return None

        # A request that is silent from its first word (index 0) is left to the check for silence.
        if self._first_silent and self._sound.is_loud_enough:
            return self._omission_at(self._first_silent)._replace(is_muted=True)

        end_of_audio = TimedWord(end, end, seconds, None)
        if untimed_count and self._has_no_room(last, end_of_audio, untimed_count):
            return Omission(seconds, last.text_end, stops_short=untimed_count > 1)
        return None

    def _check_skipped(
        self, text: str, previous: TimedWord | None, word: TimedWord
    ) -> Omission | None:
        """Return an omission if there is text just before `word` that cannot have been said."""
        if word.text_start <= (previous.text_end if previous else self._start):
            return None
        if self._is_excused and not previous:
            return None

        untimed_count = self._count_required_words(
            text, previous, word.text_start, is_rewritten=word.follows_strays
        )
        if not untimed_count:
            return None

        if self._has_no_room(previous, word, untimed_count):
            if self._first_silent is not None:
                return self._omission_at(self._first_silent)
            return self._omission_at(self._checked_count)

        if not word.follows_strays:
            self._times_only_some = True
        return None

    def _has_no_room(self, previous: TimedWord | None, word: TimedWord, count: int) -> bool:
        """Whether `count` words cannot have been said between `previous` and `word`."""
        if self._times_only_some and count < _SURELY_SKIPPED_WORDS:
            return False

        # The words may be in the gap between the two.
        gap_start = (previous.end or previous.start + _QUICK_WORD_SECONDS) if previous else 0.0
        needed = _MIN_FIRST_WORD_SECONDS + _MIN_NEXT_WORD_SECONDS * (count - 1)
        if word.start - gap_start >= needed:
            gap_sound = self._sound.sound_between(gap_start + _WORD_EDGE_SECONDS, word.start)
            is_silence_evidence = self._sound.is_loud_enough and not self._is_loose
            if gap_sound >= needed or not is_silence_evidence:
                return False

        # Or the timing of one of the two may have been stretched to cover them.
        usual_word = _USUAL_WORD_SECONDS
        if self._checked_count >= _MIN_WORDS_FOR_AVERAGE:
            usual_word = self._checked_seconds / self._checked_count
        spans = [(each.start, each.end) for each in (previous, word) if each and each.end]
        longer_neighbour = max((self._sound.sound_between(*span) for span in spans), default=0.0)
        return longer_neighbour < usual_word * (1 + _STRETCH_PER_UNTIMED_WORD * count)

    def _check_muted(self, text: str, word: TimedWord) -> Omission | None:
        """Follow runs of silent words, and return an omission if `word` shows that one is muted."""
        sound = self._sound
        sounded = sound.sound_between(
            word.start + _WORD_EDGE_SECONDS, (word.end or word.start) - _WORD_EDGE_SECONDS
        )
        if sounded:
            self._checked_seconds += sounded + 2 * _WORD_EDGE_SECONDS
        else:
            self._checked_seconds += _USUAL_WORD_SECONDS

        is_first = not self._checked_count
        if is_first and sound.sound_between(0.0, word.start) > _MIN_MUTED_WORD_SECONDS:
            self._is_loose = True  # the sound began well before the first word was due
        if self._is_loose or word.end is None or word.end - word.start < _MIN_MUTED_WORD_SECONDS:
            return None

        if not sounded:
            return self._extend_silent_run(text, word)
        if self._first_silent is not None:
            return self._end_silent_run(text, self._first_silent)
        return None

    def _extend_silent_run(self, text: str, word: TimedWord) -> Omission | None:
        """Count a silent word, and return an omission if the run is too long to be a pause."""
        if self._is_excused and not self._sound.sound_between(0.0, word.start):
            return None

        if self._first_silent is None:
            if not _is_in_brackets(text, word.text_start):
                self._first_silent = self._checked_count
            return None

        run_length = self._checked_count - self._first_silent + 1
        if run_length >= _SURELY_MUTED_WORDS and self._sound.is_loud_enough:
            return self._omission_at(self._first_silent)._replace(is_muted=True)
        return None

    def _end_silent_run(self, text: str, first: int) -> Omission | None:
        """Judge the silent words from index `first`, now that a word with sound has followed."""
        self._first_silent = None
        if self._may_be_pause(text, first) or not self._sound.is_loud_enough:
            self._is_loose = True
            return None
        return self._omission_at(first)._replace(is_muted=True)

    def _may_be_pause(self, text: str, first: int) -> bool:
        """Whether the silent words from index `first` may be a pause that the timings leave out."""
        if first and not _ends_phrase(text, self._words[first - 1]):
            # No pause is due in mid-phrase, unless one had already begun in the word before.
            since = self._words[first - 1].start
            seconds = self._words[first].start - since
            return self._sound.sound_between(since, since + seconds) < seconds / 2
        if self._is_retry and not first:
            return False

        # The run opens a phrase, where a pause is usual. Only a whole silent phrase is evidence.
        is_one_word = self._checked_count - first < 2
        return is_one_word or not _ends_phrase(text, self._words[self._checked_count - 1])

    def _omission_at(self, index: int) -> Omission:
        """Return an omission that begins just after the word before `index`."""
        if not index:
            return Omission(0.0, self._start)
        previous = self._words[index - 1]
        return Omission(previous.end or self._words[index].start, previous.text_end)

    def _count_required_words(
        self, text: str, previous: TimedWord | None, end: int, *, is_rewritten: bool = False
    ) -> int:
        """Count the words that a voice must say after `previous` and before the index `end`.

        List markers, tags and asides do not count, since a healthy voice may leave them out.
        `is_rewritten` means that the voice reported other words in place of this text.
        """
        start = _end_of_written_word(text, previous, end) if previous else self._start
        between = text[start:end]
        starts_line = not start or text[start - 1] == "\n"
        if not starts_line:
            between = f"- {between}"  # so that its first word cannot pass for a list marker
        between = without_asides(_LIST_MARKER.sub("", between))

        has_part_of_tag = any(mark in between for mark in "<>[]")
        if has_part_of_tag or (between.strip("- ") and _is_in_brackets(text, end)):
            return 0

        initials = [letter.char for letter in letters(between) if letter.starts_word]
        if is_rewritten and initials:
            # Groups of digits, as in "1 000 000", may be said as one word.
            return max(1, len([char for char in initials if char.isalpha()]))
        return len(initials)


def _end_of_written_word(text: str, word: TimedWord, limit: int) -> int:
    """Return where the written word ends, since a voice may time only the first part of one."""
    index = end_of_letters(text, word.text_start, word.text_end)
    if _NEGATION_SUFFIX.match(text, index):
        return index  # the rest of "cannot" or "can't" counts as a word of its own

    while index < limit and _continues_word(text[index]):
        index += 1
    return index


def _continues_word(char: str) -> bool:
    return char in APOSTROPHES or (is_letter(char) and not is_unspaced(char))


def _ends_phrase(text: str, word: TimedWord) -> bool:
    """Whether the word is followed by punctuation at which a voice may pause."""
    start = end_of_letters(text, word.text_start, word.text_end)
    return _PAUSE_MARK.search(text, start, word.text_end) is not None


def _is_in_brackets(text: str, index: int) -> bool:
    """Whether `index` is inside a tag or an aside, which a voice may time and yet not say."""
    before = text[max(0, index - _MAX_TAG_CHARS) : index + 1]
    return any(before.rfind(left) > before.rfind(right) for left, right in ("<>", "[]", "()"))
