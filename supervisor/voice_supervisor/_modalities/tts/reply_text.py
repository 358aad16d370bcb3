"""Holds the text of one reply as it arrives, and the places where it may be split into requests.

The supervised TTS keeps the whole text, because a voice that takes over must be sent whatever the
last one did not say. A *position* is an index into that text. A *boundary* is a position at which a
request may end: the end of a sentence, a flush, or the end of the reply.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable

from livekit.agents.tokenize import blingfire

from voice_supervisor._base.tasks import Pulse, now
from voice_supervisor._livekit.optional import without_markup
from voice_supervisor_policies.text import is_pronounceable

_PLAIN_TOKENIZER = blingfire.SentenceTokenizer(
    min_sentence_len=1, retain_format=True, xml_aware=False
)
_MARKUP_TOKENIZER = blingfire.SentenceTokenizer(
    min_sentence_len=1, retain_format=True, xml_aware=True
)
_MAY_END_SENTENCE = re.compile(r"[^\w ,']")
_WORD = re.compile(r"[^\W_]+")
_SPACE = re.compile(r"\s*")
_TAG_START = re.compile(r"[<\[]")
# Tokenizing an endless sentence again for each token would take quadratic time. So a sentence that
# is longer than this is looked at again only when a tenth of it is new.
_LONG_SENTENCE_CHARS = 500


class ReplyText:
    """The growing text of one reply. One task adds to it, and the reply's requests read from it.

    Args:
        has_markup: Whether the text may hold LiveKit's expressive tags, which are not spoken.
    """

    def __init__(self, *, has_markup: bool) -> None:
        self.text = ""
        self.has_markup = has_markup
        self.ended_at: float | None = None
        """The loop time at which the text became complete, or None while more may come."""
        self.on_sentence: Callable[[], None] = lambda: None
        """Called at each new boundary, and when the text ends."""

        self._tokenizer = _MARKUP_TOKENIZER if has_markup else _PLAIN_TOKENIZER
        self._boundaries: list[int] = []
        self._boundary_times: list[float] = []  # the loop time at which each was found
        self._word_starts: list[int] = []
        self._word_ends: list[int] = []
        self._scanned_length = 0  # the length of the text at the last search for sentences
        self._text_added = Pulse()
        self._boundary_added = Pulse()

    def add(self, text: str) -> None:
        """Append text. This marks no boundaries."""
        for word in _WORD.finditer(text):
            self._word_starts.append(len(self.text) + word.start())
            self._word_ends.append(len(self.text) + word.end())
        self.text += text
        self._text_added.send()

    def mark_sentences(self) -> None:
        """Mark a boundary after every complete sentence, however short."""
        position = self._last_boundary
        pending_length = len(self.text) - position
        new_length = len(self.text) - self._scanned_length
        if pending_length > _LONG_SENTENCE_CHARS and new_length < pending_length // 10:
            return
        self._scanned_length = len(self.text)

        # A sentence is known to be complete only when some text follows it.
        pending = self.text[position:].rstrip()
        if not _MAY_END_SENTENCE.search(pending, 0, len(pending) - 1):
            return
        for sentence in self._tokenizer.tokenize(pending)[:-1]:
            position += len(sentence)
            self._mark_boundary(position)

    def mark_after(self, sentence: str) -> None:
        """Mark a boundary after the next sentence, as some other tokenizer has cut it.

        That tokenizer may have changed the white space, so only other characters are counted.
        """
        position = self._last_boundary
        chars_left = len("".join(sentence.split()))
        while chars_left and position < len(self.text):
            if not self.text[position].isspace():
                chars_left -= 1
            position += 1
        self._mark_boundary(position)

    def flush(self) -> None:
        """Mark a boundary after all the text so far."""
        self._mark_boundary(len(self.text))

    def end(self) -> None:
        """Record that no more text will come."""
        self.ended_at = now()
        self.flush()
        self.on_sentence()

    async def wait_for_text(self) -> None:
        """Wait until there is more text or a new boundary, or the text ends."""
        await self._text_added.wait()

    async def wait_for_boundary(self) -> None:
        """Wait until there may be a new boundary, or the text ends."""
        await self._boundary_added.wait()

    def has_words(self, start: int, end: int | None = None) -> bool:
        """Whether there is anything to pronounce from `start` to `end`, or to the text's end."""
        if end is None:
            end = len(self.text)
        first_letter = self._first_letter(start)
        if first_letter >= end:
            return False

        if self.has_markup and _TAG_START.search(self.text, start, first_letter):
            # That letter may be part of a tag.
            return is_pronounceable(without_markup(self.text[start:end]))
        return True

    def is_spoken(self, cursor: int) -> bool:
        """Whether the text is complete, and has nothing left to pronounce from `cursor` on."""
        return self.ended_at is not None and not self.has_words(cursor)

    def sentence_end(self, start: int, *, at_least: int = 0) -> int | None:
        """Return the first boundary that has words between `start` and itself, if there is one.

        Boundaries before the position `at_least` are passed over.
        """
        index = self._find_boundary(start, at_least)
        return None if index is None else self._boundaries[index]

    def sentence_ready_at(self, start: int) -> float | None:
        """Return the loop time at which the sentence from `start` was complete, if it is."""
        index = self._find_boundary(start, 0)
        return None if index is None else self._boundary_times[index]

    def first_boundary_since(self, moment: float) -> float | None:
        """Return the first loop time, from `moment` on, at which a boundary was marked."""
        index = bisect_left(self._boundary_times, moment)
        return self._boundary_times[index] if index < len(self._boundary_times) else None

    @property
    def _last_boundary(self) -> int:
        return self._boundaries[-1] if self._boundaries else 0

    def _find_boundary(self, start: int, at_least: int) -> int | None:
        """Return the index, in the list of boundaries, of the one that `sentence_end` describes."""
        earliest = max(self._first_letter(start) + 1, at_least)
        for index in range(bisect_left(self._boundaries, earliest), len(self._boundaries)):
            if self.has_words(start, self._boundaries[index]):
                return index
        return None

    def _first_letter(self, start: int) -> int:
        """Return the position of the first letter or digit from `start`, or else the text's end."""
        index = bisect_right(self._word_ends, start)
        if index == len(self._word_ends):
            return len(self.text)
        return max(start, self._word_starts[index])

    def _mark_boundary(self, position: int) -> None:
        # White space belongs to the sentence before it.
        if space := _SPACE.match(self.text, position):
            position = space.end()

        if position > self._last_boundary:
            self._boundaries.append(position)
            self._boundary_times.append(now())
            self.on_sentence()
        self._text_added.send()
        self._boundary_added.send()
