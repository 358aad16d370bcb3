"""Joins a second model's continuation to a reply that was cut off, so that no word is said twice.

A model that is asked for the rest of a reply may go straight on, *step back* to repeat the last few
words, or start again. Its repeats are dropped. But text has repeats of its own: after "4 0 0", a
model that writes "0 0 7" may have stepped back or gone on. So an overlap is dropped only if it is
the *quote*, the last words that the request told the model to begin with (see `cut_reply`), or if
the reply is unlikely to go on that way. In doubt, words are kept.

Texts are compared by their spelling, so case, punctuation and spacing do not matter.
"""

import re
from bisect import bisect_left
from io import StringIO

from .cut_reply import DISTINCTIVE_WORDS, MAX_STEPS_BACK, CutReply
from .text import APOSTROPHES, is_letter, is_number, is_unspaced, letters, spell

# It takes this many characters to see whether digits are separated, as in "0, 0", or form a number.
_DIGIT_LOOK_AHEAD = len("0, 0")

# A continuation that starts like this is going on from the cut, and not stepping back.
_GOING_ON = re.compile(r"[\s,;:!?]|\.\s")
# No space follows a currency sign, a bracket, a slash, a hyphen, an opening quote or an apostrophe.
_JOINING_END = re.compile(r"[$\u00a3\u20ac(/-]$|\s[\"\u201c]$|[^\Ws]['\u2019]$")
_UP_TO_FIRST_SPACE = re.compile(r"^\S*\s")
_LEADING_PUNCTUATION = re.compile(r"^[.,;:!?\u2026]+")
_LEADING_SPACE_OR_ELLIPSIS = re.compile(r"^\s*(\.{3}|\u2026)?\s*")


class ContinuationJoiner:
    """Filters a streamed continuation so that it reads on from what was said.

    Text is held back only while it could still be a repeat. The join is then made once, and all
    later text passes unchanged.
    """

    def __init__(self, said: str) -> None:
        """`said` is the reply up to its cut. If it has no words, all text passes at once."""
        cut = CutReply(said)
        self._cut = cut
        self._is_joined = not cut.letters

        # A short overlap that comes twice in a row is part of the reply, and no repeat. Text is
        # therefore also held while it may be such a doubled overlap.
        doubled = [cut.spelling[n:] * 2 for n in cut.word_starts if n > cut.quote_start]
        self._possible_repeats = " ".join([cut.spelling, *doubled])
        self._found_at = 0
        """Where the held spelling occurs in `_possible_repeats`, or -1 once it does not."""

        self._held_text = StringIO()
        self._held_spelling = StringIO()
        self._begins_with_digit = False

    def feed(self, text: str) -> str:
        """Take the next chunk, and return the text that may be passed on."""
        if self._is_joined:
            return text

        spelling = spell(letters(text))
        match_end = self._found_at + self._held_spelling.tell()
        extends_match = self._possible_repeats.startswith(spelling, match_end)
        if not self._held_text.tell():
            self._begins_with_digit = text[:1].isdigit()
        self._held_text.write(text)
        self._held_spelling.write(spelling)
        if not extends_match:
            held = self._held_spelling.getvalue()
            self._found_at = self._possible_repeats.find(held, self._found_at)

        may_be_repeat = self._found_at >= 0
        may_be_digits_apart = self._begins_with_digit and self._held_text.tell() < _DIGIT_LOOK_AHEAD
        if may_be_repeat or may_be_digits_apart:
            return ""
        return self.finish()

    def finish(self) -> str:
        """Make the join on the text so far, and return what is new in it."""
        if self._is_joined:
            return ""
        self._is_joined = True
        return _Continuation(self._cut, self._held_text.getvalue()).new_text()


class _Continuation:
    """The start of a continuation, set beside the cut reply to find how much of it is a repeat."""

    def __init__(self, cut: CutReply, text: str) -> None:
        self._cut = cut
        self._text = text
        self._letters = letters(text)
        self._spelling = spell(self._letters)

    def new_text(self) -> str:
        """Return the text without its repeat, and with the right spacing at the join."""
        overlap = self._overlap_length()
        repeated = overlap or self._abandoned_restart_length()
        rest = self._text[self._letters[repeated - 1].at + 1 :] if repeated else self._text

        # Each side has its own punctuation and spaces at the join.
        old_gap = self._cut.text[self._cut.letters[-1].at + 1 :]
        new_gap, words = _split_at_first_letter(rest)
        if overlap and new_gap.startswith(old_gap):
            return new_gap[len(old_gap) :] + words

        is_abandoned_restart = repeated and not overlap
        if old_gap.strip() or is_abandoned_restart:
            new_gap = _drop_closing_punctuation(new_gap, words, follows_repeat=repeated > 0)
        rest = _LEADING_SPACE_OR_ELLIPSIS.sub("", new_gap) + words

        is_new_word = repeated > 0 or self._text[:1].isspace()
        if _needs_space(self._cut.text, rest, is_new_word=is_new_word):
            return " " + rest
        return rest

    def _overlap_length(self) -> int:
        """Return how many of the first letters repeat the end of the cut reply."""
        cut = self._cut
        may_be_cut_mid_word = is_letter(cut.text[-1]) or cut.text[-1] in APOSTROPHES
        starts = {*cut.restarts, *cut.word_starts[-MAX_STEPS_BACK:], cut.quote_start}
        for start in sorted(starts):
            length = cut.end - start
            if length > len(self._letters) or not self._spelling.startswith(cut.spelling[start:]):
                continue
            splits_word = length < len(self._letters) and not self._letters[length].starts_word
            if splits_word and not may_be_cut_mid_word:
                continue
            if self._is_step_back(start, cut.end):
                return length
        return 0

    def _abandoned_restart_length(self) -> int:
        """Return how many letters are repeated by a restart that never reaches the cut."""
        longest = 0
        for start in self._cut.restarts:
            end = self._end_of_restart(start)
            if end - start > longest and self._is_step_back(start, end):
                longest = end - start
        return longest

    def _end_of_restart(self, start: int) -> int:
        """Return the position in the cut reply up to which the text repeats it from `start`.

        If the text goes on in other words, only the whole sentences that it repeated count.
        """
        old = self._cut.spelling
        if old.startswith(self._spelling, start):
            return start + len(self._spelling)

        def differs_before(position: int) -> bool:
            return not self._spelling.startswith(old[start:position])

        boundaries = self._cut.sentence_starts
        return boundaries[bisect_left(boundaries, True, key=differs_before) - 1]

    def _is_step_back(self, start: int, end: int) -> bool:
        """Given that the text begins with this range of the cut reply, whether that is a repeat."""
        if self._cut.may_recur(start, end):
            return self._is_step_back_to_common_words(start, end)
        return self._is_step_back_to_distinctive_words(start, end)

    def _is_step_back_to_distinctive_words(self, start: int, end: int) -> bool:
        """Whether a range that is unlikely to recur is a repeat, and not the reply going on."""
        cut = self._cut
        covers_quote = start <= cut.quote_start and end == cut.end
        if covers_quote:
            return True

        # In a cycle such as "on and on and on", the words before the range end as the range does.
        last_word = cut.spelling[cut.word_starts[-1] :]
        is_cycle = start not in cut.sentence_starts and cut.spelling.endswith(last_word, 0, start)
        comes_twice = self._spelling.startswith(cut.spelling[start:end] * 2)
        return not (self._reads_as_going_on(start) or is_cycle or comes_twice)

    def _is_step_back_to_common_words(self, start: int, end: int) -> bool:
        """Whether a range that may well recur is a repeat. Only the quote or a restart can be."""
        cut = self._cut
        if self._reads_as_going_on(start):
            return False
        if cut.has_quote and (start, end) == (cut.quote_start, cut.end):
            return True

        part = cut.spelling[start:end]
        is_doubled_character = len(part) == 1 and is_unspaced(part)  # a word, as in "谢谢"
        if start not in cut.sentence_starts or is_doubled_character:
            return False

        is_capitalised = self._text[0].isupper() and self._text[1:2].islower()
        if cut.is_mid_sentence and is_capitalised:
            return True  # a sentence that was going on would have no capital here
        if cut.is_repetitive(start, end):
            return False
        is_long = end == cut.end and cut.count_words(start, end) >= DISTINCTIVE_WORDS
        return is_long or not is_number(part)

    def _reads_as_going_on(self, start: int) -> bool:
        """Whether the text opens with a space or punctuation, or lacks the capital at `start`."""
        if _GOING_ON.match(self._text):
            return True
        was_capital = self._cut.text[self._cut.letters[start].at].isupper()
        return was_capital and self._text[0].islower()


def _split_at_first_letter(text: str) -> tuple[str, str]:
    at = next((n for n, char in enumerate(text) if is_letter(char)), len(text))
    return text[:at], text[at:]


def _drop_closing_punctuation(gap: str, words: str, *, follows_repeat: bool) -> str:
    """Drop the punctuation in `gap` that closes earlier text, and keep what opens `words`."""
    if not words or (follows_repeat and is_unspaced(words[0])):
        return ""
    closing = _UP_TO_FIRST_SPACE if follows_repeat else _LEADING_PUNCTUATION
    return closing.sub("", gap, count=1)


def _needs_space(said: str, rest: str, *, is_new_word: bool) -> bool:
    """Whether to put a space between `said` and `rest`.

    `is_new_word` is true if `rest` is known to begin a word. Most models leave out the space
    before their first word, so the lack of one says little.
    """
    if said[-1].isspace() or rest[:1] in ".,;:!?" or is_unspaced(said[-1] + rest[0]):
        return False
    if is_new_word:
        return True

    # Digits on both sides are one number, unless they are being read out singly.
    if rest[0].isdigit() and re.search(r"\d[.,:]?$", said):
        is_rest_spaced = re.match(r"\d\W? \d", rest)
        single_digits = r"\b\d\W?$" if is_rest_spaced else r"\b\d\W? \d\W?$"
        return re.search(single_digits, said) is not None

    return not _JOINING_END.search(said) and rest[0] not in "%)/-" + APOSTROPHES
