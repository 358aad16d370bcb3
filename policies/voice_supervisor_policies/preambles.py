"""Dropping what a model says before it goes on with a cut reply, such as an apology.

The reply itself may hold an apology, so the first words are dropped only on one of these signs:

- They speak of the cut, as "Here is the rest:" does.
- They are a courtesy, and the words that the request quoted come next.
- They are a sentence in any language, and those words come next with no capital.

In doubt, words are kept.
"""

import re

from .repeats import quote
from .text import letters, spell

_LONGEST = 200
_LONGEST_COURTESY = 20  # characters that it takes to tell whether one has begun
_ENOUGH_OF_A_RESTART = 16  # letters
_COURTESY = re.compile(
    r"\W*(?:sure|certainly|of course|absolutely|ok|okay|alright|oops|sorry|(?:my )?apologies"
    r"|i apologi[sz]e|i(?:.m| am) (?:so )?sorry|here(?:.s| is)|let me|i(?:.ll| will) continue"
    r"|continuing|to continue|as i was saying|it seems)\b",
    re.IGNORECASE,
)
_REPLY = r"(?:(?:my|the|your) (?:last |previous )?(?:message|reply|response|answer|sentence))"
_OF_THE_CUT = re.compile(
    rf"(?:(?:the|that) (?:interruption|cut.?off)|(?:i|{_REPLY}) (?:was|got) cut off"
    rf"|here(?:.s| is) the (?:rest|remainder|continuation)(?: of (?:it|{_REPLY}))?"
    rf"|(?:let me|i.ll|i will) continue(?: {_REPLY})?|where i left off|as i was saying"
    r"|^continuing|^to continue:)\W*$",
    re.IGNORECASE,
)
_BREAK = re.compile(r"[.!:,\n\u2026][\s\"\u201c.\u2026]*[\s\"\u201c]")
_THE_REQUEST = re.compile(r"\W*your last message was cut off\. write", re.IGNORECASE)


class Preamble:
    """Holds the start of a continuation while it may be one."""

    def __init__(self, said: str) -> None:
        self._quote = quote(said)
        start = spell(letters(said[:_LONGEST]))[:_ENOUGH_OF_A_RESTART]
        self._repeats = tuple(filter(None, (spell(letters(self._quote)), start)))
        self._held = ""
        self._is_over = not start
        self._is_the_request = False

    def feed(self, text: str) -> str:
        if self._is_over:
            return "" if self._is_the_request else text
        self._held += text
        return "" if self._may_be_one() else self.finish()

    def finish(self) -> str:
        if self._is_over:
            return ""
        self._is_over = True
        self._is_the_request = _THE_REQUEST.match(self._held) is not None
        return "" if self._is_the_request else self._held[self._length() :]

    def _may_be_one(self) -> bool:
        held = self._held.lstrip()
        if len(self._held) > _LONGEST or self._is_repeat(held):
            return False
        if not held or held[0] == "(":
            return True
        if not held[0].isupper():
            return False
        if len(held) < _LONGEST_COURTESY or _COURTESY.match(held):
            return True
        if not self._quote[:1].islower():
            return False
        first = next((gap for gap in _BREAK.finditer(held) if gap[0][0] != ","), None)
        return first is None or len(held) < first.end() + len(self._quote)

    def _length(self) -> int:
        held = self._held
        if self._is_repeat(held) or not held.lstrip()[:1].isupper():
            return 0
        length = start = 0
        is_courtesy = _COURTESY.match(held[:_LONGEST]) is not None
        for gap in _BREAK.finditer(held[:_LONGEST] + " "):
            clause = held[start : gap.end()]
            rest = held[gap.end() :]
            is_sentence = gap[0][0] != ","
            if self._quote[:1].islower() and is_sentence and rest.startswith(self._quote):
                return gap.end()
            is_of_the_cut = _OF_THE_CUT.search(clause) is not None
            if not (is_courtesy and (is_of_the_cut or _COURTESY.match(clause))):
                break
            if self._is_repeat(rest):
                return gap.end()
            # In mid-sentence, the rest has no capital.
            if is_of_the_cut or (self._quote and is_sentence and rest[:1].islower()):
                length = gap.end()
            start = gap.end()
        return length

    def _is_repeat(self, text: str) -> bool:
        return spell(letters(text[:_LONGEST])).startswith(self._repeats)
