"""The text of one reply as it arrives, and the places where it may be cut into requests."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from itertools import accumulate

from livekit.agents.tokenize import blingfire

from voice_supervisor._base.tasks import Pulse, now
from voice_supervisor._livekit.optional import without_markup
from voice_supervisor_policies.text import is_pronounceable

_TOKENIZERS = {
    markup: blingfire.SentenceTokenizer(min_sentence_len=1, retain_format=True, xml_aware=markup)
    for markup in (False, True)
}
_MAY_END_A_SENTENCE = re.compile(r"[^\w ,']")
_WORD = re.compile(r"[^\W_]+")
_SPACE = re.compile(r"\s*")
_TAG_START = re.compile(r"[<\[]")
_LONG_SENTENCE = 500  # characters


class Script:
    def __init__(self, *, has_markup: bool) -> None:
        self.text = ""
        self.has_markup = has_markup
        self.ended_at: float | None = None
        self.on_sentence: Callable[[], None] = lambda: None
        self._ends: list[int] = []
        self._times: list[float] = []
        self._word_starts: list[int] = []
        self._word_ends: list[int] = []
        self._looked_at = 0
        self._grown = Pulse()
        self._divided = Pulse()

    def add(self, text: str) -> None:
        for word in _WORD.finditer(text):
            self._word_starts.append(len(self.text) + word.start())
            self._word_ends.append(len(self.text) + word.end())
        self.text += text
        self._grown.send()

    def cut_at_sentences(self) -> None:
        """After every whole sentence, however short."""
        pending = len(self.text) - self._cut
        if pending > _LONG_SENTENCE and len(self.text) - self._looked_at < pending // 10:
            return  # reading all of an endless sentence for each token would take quadratic time
        self._looked_at = len(self.text)
        rest = self.text[self._cut :].rstrip()
        if not _MAY_END_A_SENTENCE.search(rest, 0, len(rest) - 1):
            return
        sentences = _TOKENIZERS[self.has_markup].tokenize(rest)
        for end in list(accumulate(map(len, sentences[:-1]), initial=self._cut))[1:]:
            self._cut_at(end)

    def cut_after(self, token: str) -> None:
        """After a tokenizer's next token, whose white space may not be the script's."""
        end = self._cut
        left = len("".join(token.split()))
        while left and end < len(self.text):
            left -= not self.text[end].isspace()
            end += 1
        self._cut_at(end)

    def flush(self) -> None:
        self._cut_at(len(self.text))

    def end(self) -> None:
        self.ended_at = now()
        self.flush()
        self.on_sentence()

    async def growth(self) -> None:
        await self._grown.wait()

    async def next_cut(self) -> None:
        await self._divided.wait()

    def has_words(self, start: int, end: int | None = None) -> bool:
        end = len(self.text) if end is None else end
        if (first := self._first_letter(start)) >= end:
            return False
        if self.has_markup and _TAG_START.search(self.text, start, first):
            return is_pronounceable(without_markup(self.text[start:end]))
        return True

    def is_spoken(self, cursor: int) -> bool:
        return self.ended_at is not None and not self.has_words(cursor)

    def sentence_end(self, start: int, *, at_least: int = 0) -> int | None:
        """The end of the first whole sentence from `start` that has something to pronounce."""
        index = self._sentence(start, at_least)
        return None if index is None else self._ends[index]

    def sentence_ready_at(self, start: int) -> float | None:
        index = self._sentence(start, 0)
        return None if index is None else self._times[index]

    def next_sentence_after(self, moment: float) -> float | None:
        index = bisect_left(self._times, moment)
        return self._times[index] if index < len(self._times) else None

    @property
    def _cut(self) -> int:
        return self._ends[-1] if self._ends else 0

    def _sentence(self, start: int, at_least: int) -> int | None:
        least = max(self._first_letter(start) + 1, at_least)
        indexes = range(bisect_left(self._ends, least), len(self._ends))
        return next((n for n in indexes if self.has_words(start, self._ends[n])), None)

    def _first_letter(self, start: int) -> int:
        """The first letter or digit from `start`, or else the end of the text."""
        index = bisect_right(self._word_ends, start)
        if index == len(self._word_ends):
            return len(self.text)
        return max(start, self._word_starts[index])

    def _cut_at(self, end: int) -> None:
        if space := _SPACE.match(self.text, end):
            end = space.end()
        if end > self._cut:
            self._ends.append(end)
            self._times.append(now())
            self.on_sentence()
        self._grown.send()
        self._divided.send()
