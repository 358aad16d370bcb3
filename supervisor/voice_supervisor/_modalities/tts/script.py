"""The text of one reply as it arrives, and the places where it may be cut into requests."""

import re
from bisect import bisect_left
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


class Script:
    def __init__(self, *, has_markup: bool) -> None:
        self.text = ""
        self.has_markup = has_markup
        self.ended_at: float | None = None
        self.on_sentence: Callable[[], None] = lambda: None
        self._ends: list[int] = []
        self._times: list[float] = []
        self._grown, self._divided = Pulse(), Pulse()

    def add(self, text: str) -> None:
        self.text += text
        self._grown.send()

    def cut_at_sentences(self) -> None:
        """After every whole sentence, however short."""
        rest = self.text[self._cut :].rstrip()
        if not _MAY_END_A_SENTENCE.search(rest, 0, len(rest) - 1):
            return
        sentences = _TOKENIZERS[self.has_markup].tokenize(rest)
        for end in list(accumulate(map(len, sentences[:-1]), initial=self._cut))[1:]:
            self._cut_at(end)

    def cut_after(self, token: str) -> None:
        """After a tokenizer's next token, whose white space may not be the script's."""
        end, left = self._cut, len("".join(token.split()))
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
        text = self.text[start:end]
        return is_pronounceable(without_markup(text) if self.has_markup else text)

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
        indexes = range(bisect_left(self._ends, max(start + 1, at_least)), len(self._ends))
        return next((n for n in indexes if self.has_words(start, self._ends[n])), None)

    def _cut_at(self, end: int) -> None:
        end = len(self.text) - len(self.text[end:].lstrip())
        if end > self._cut:
            self._ends.append(end)
            self._times.append(now())
            self.on_sentence()
        self._grown.send()
        self._divided.send()
