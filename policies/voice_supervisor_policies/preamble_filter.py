"""Drops what an LLM says before it goes on with a reply that was cut off.

When a reply breaks off, the next model is asked for the rest, and the request quotes the last words
that were said. The model may open with a preamble, such as "Sorry! Here is the rest:", which the
caller should not hear. But the reply itself may hold an apology, so the first words are dropped
only on one of these signs:

- They speak of the cut, as "Here is the rest:" does.
- They are a courtesy, such as "Sure" or "Sorry", and the quoted words or the start of the reply
  come next.
- They are a sentence of courtesy, and the cut sentence goes on after it, with no capital.
- They are a sentence in any language, and the quoted words come next, with no capital.

In doubt, words are kept.
"""

import re

from .cut_reply import quote_last_words
from .text import letters, spell

# No more characters than this are held back or examined.
_LONGEST_PREAMBLE = 200
# It takes this many characters to tell whether a courtesy has begun.
_LONGEST_COURTESY = 20
# A continuation that repeats this many of the reply's first letters has started the reply again.
_RESTART_LETTERS = 16

_COURTESY = re.compile(
    r"\W*(?:sure|certainly|of course|absolutely|ok|okay|alright|oops|sorry|(?:my )?apologies"
    r"|i apologi[sz]e|i(?:.m| am) (?:so )?sorry|here(?:.s| is)|let me|i(?:.ll| will) continue"
    r"|continuing|to continue|as i was saying|it seems)\b",
    re.IGNORECASE,
)
_REPLY = r"(?:(?:my|the|your) (?:last |previous )?(?:message|reply|response|answer|sentence))"
# The end of a clause that speaks of the cut itself.
_MENTION_OF_CUT = re.compile(
    rf"(?:(?:the|that) (?:interruption|cut.?off)|(?:i|{_REPLY}) (?:was|got) cut off"
    rf"|here(?:.s| is) the (?:rest|remainder|continuation)(?: of (?:it|{_REPLY}))?"
    rf"|(?:let me|i.ll|i will) continue(?: {_REPLY})?|where i left off|as i was saying"
    r"|^continuing|^to continue:)\W*$",
    re.IGNORECASE,
)
# The punctuation, spaces and opening quotes between two clauses.
_CLAUSE_BREAK = re.compile(r"[.!:,\n\u2026][\s\"\u201c.\u2026]*[\s\"\u201c]")
# The start of our own request for the rest, which a model may read back.
_ECHOED_REQUEST = re.compile(r"\W*your last message was cut off\. write", re.IGNORECASE)


class PreambleFilter:
    """Holds the start of a streamed continuation while it may be a preamble, and drops one."""

    def __init__(self, said: str) -> None:
        """`said` is the reply up to its cut. If it has no words, all text passes at once."""
        self._quote = quote_last_words(said)
        reply_start = _spell_start(said)[:_RESTART_LETTERS]
        self._repeat_spellings = tuple(filter(None, (spell(letters(self._quote)), reply_start)))
        """The letters with which a continuation begins if it repeats the quote or the reply."""
        self._held = ""
        self._is_decided = not reply_start
        self._is_echo_of_request = False
        """Whether the model is reading our request back, in which case none of its text passes."""

    def feed(self, text: str) -> str:
        """Take the next chunk, and return the text that may be passed on."""
        if self._is_decided:
            return "" if self._is_echo_of_request else text
        self._held += text
        return "" if self._needs_more_text() else self.finish()

    def finish(self) -> str:
        """Decide on the text so far, and return what is held, without its preamble."""
        if self._is_decided:
            return ""
        self._is_decided = True
        self._is_echo_of_request = _ECHOED_REQUEST.match(self._held) is not None
        if self._is_echo_of_request:
            return ""
        return self._held[self._preamble_length() :]

    def _needs_more_text(self) -> bool:
        """Whether the held text may yet turn out to be a preamble."""
        held = self._held.lstrip()
        if len(self._held) > _LONGEST_PREAMBLE or self._begins_with_repeat(held):
            return False
        if not held or held[0] == "(":  # our request is written in brackets
            return True
        if not held[0].isupper():
            return False
        if len(held) < _LONGEST_COURTESY or _COURTESY.match(held):
            return True

        # The text opens with no known courtesy. It can now be a preamble only if it is a whole
        # sentence that is followed by the quote in lower case.
        if not self._quote[:1].islower():
            return False
        for gap in _CLAUSE_BREAK.finditer(held):
            if _is_sentence_break(gap):
                return len(held) < gap.end() + len(self._quote)
        return True

    def _preamble_length(self) -> int:
        """Return how many of the held characters are preamble, judging one clause at a time."""
        held = self._held
        if self._begins_with_repeat(held) or not held.lstrip()[:1].isupper():
            return 0

        opens_with_courtesy = _COURTESY.match(held[:_LONGEST_PREAMBLE]) is not None
        length = 0
        clause_start = 0
        for gap in _CLAUSE_BREAK.finditer(held[:_LONGEST_PREAMBLE] + " "):
            clause = held[clause_start : gap.end()]
            rest = held[gap.end() :]
            is_sentence = _is_sentence_break(gap)
            if is_sentence and self._quote[:1].islower() and rest.startswith(self._quote):
                return gap.end()

            mentions_cut = _MENTION_OF_CUT.search(clause) is not None
            may_be_preamble = opens_with_courtesy and (mentions_cut or _COURTESY.match(clause))
            if not may_be_preamble:
                break
            if self._begins_with_repeat(rest):
                return gap.end()

            resumes_cut_sentence = self._quote and is_sentence and rest[:1].islower()
            if mentions_cut or resumes_cut_sentence:
                length = gap.end()
            clause_start = gap.end()
        return length

    def _begins_with_repeat(self, text: str) -> bool:
        return _spell_start(text).startswith(self._repeat_spellings)


def _spell_start(text: str) -> str:
    return spell(letters(text[:_LONGEST_PREAMBLE]))


def _is_sentence_break(gap: re.Match[str]) -> bool:
    return not gap[0].startswith(",")
