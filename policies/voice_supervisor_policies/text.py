"""Finds the letters, words and sentences of a text, in scripts with and without spaces.

Two providers seldom write the same speech with the same case, punctuation and spacing. So the
policies compare texts by their *spelling*, which is their case-folded letters and digits alone.
`letters` also keeps where each came from, so that a match can be mapped back to the original text.
"""

import re
import unicodedata
from typing import NamedTuple

# Thai, Lao, Myanmar, Khmer, CJK punctuation, kana, Han and the full-width forms.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]"
)
_SENTENCE_ENDS = ".!?\u2026\u3002\uff01\uff1f\u061f\u0964\u0965"
# Quotes and brackets that may follow the end of a sentence.
_CLOSERS = "\"'\u201d\u2019\u00bb\u300d)]"
_SENTENCE_BREAK = re.compile(f"[{_SENTENCE_ENDS}][^\\w{_SENTENCE_ENDS}]*+\\w")
# A place where a voice would pause anyway.
_PAUSE = re.compile(f"[{_SENTENCE_ENDS},;:\u2014]\\s+|[\u3001\u3002\uff01\uff0c\uff1b\uff1f]|\n")
_NUMBER = re.compile(
    r"(?:[\d\u3007零一二三四五六七八九十百千万两幺]|zero|oh|one|two|three|four|five|six|seven|eight"
    r"|nine|ten|eleven|twelve|(?:twen|thir|four|for|fif|six|seven|eigh|nine)(?:ty|teen)"
    r"|hundred|thousand|million|double|triple|point)+"
)
_TAG = re.compile(r"<[^<>]{1,200}>|\[[^][]{1,200}]")
_ALPHANUMERIC = re.compile(r"[^\W_]")
# Unicode counts this as a mark, but it only selects how an emoji is drawn.
_EMOJI_STYLE = "\ufe0f"
APOSTROPHES = "'\u2019"


class Letter(NamedTuple):
    """One letter, digit or combining mark of a text."""

    char: str
    """The character, case-folded."""
    at: int
    """Its index in the text. Letters share an index where folding expands one, as "ß" to "ss"."""
    starts_word: bool


def is_letter(char: str) -> bool:
    """Whether the character is part of a word: a letter, a digit or a combining mark."""
    return unicodedata.category(char)[0] in "LNM" and char != _EMOJI_STYLE


def is_unspaced(text: str) -> bool:
    """Whether any of the text is in a script that puts no spaces between words."""
    return _UNSPACED.search(text) is not None


def is_pronounceable(text: str) -> bool:
    """Whether the text has a letter or digit, and so something for a voice to say."""
    return _ALPHANUMERIC.search(text) is not None


def without_tags(text: str) -> str:
    """Put a space in place of each tag that a voice may not say, as `<break/>` or `[laughs]`."""
    return _TAG.sub(" ", text)


def is_number(spelling: str) -> bool:
    """Whether a spelling has nothing but digits, and English or Chinese number words."""
    return _NUMBER.fullmatch(spelling) is not None


def ends_sentence(text: str) -> bool:
    """Whether the text ends in a full stop or the like, before any closing quotes or brackets."""
    last = text.rstrip().rstrip(_CLOSERS)[-1:]
    return bool(last) and last in _SENTENCE_ENDS


def count_sentence_breaks(text: str) -> int:
    """Count the places where a sentence ends, and more words follow."""
    return len(_SENTENCE_BREAK.findall(text))


def letters(text: str) -> list[Letter]:
    """Return the text's letters. In a script without spaces, each letter counts as a word."""
    found: list[Letter] = []
    for at, char in enumerate(text):
        if not is_letter(char):
            continue

        pair = text[max(0, at - 1) : at + 1]
        if not found or is_unspaced(pair):
            starts_word = True
        else:
            starts_word = not (is_letter(pair[0]) or pair[0] in APOSTROPHES)

        for folded in char.casefold():
            found.append(Letter(folded, at, starts_word))
            starts_word = False
    return found


def spell(found: list[Letter]) -> str:
    """Join letters into a spelling."""
    return "".join(letter.char for letter in found)


def past_punctuation(text: str, index: int) -> int:
    """Given the index at which a word ends, return the index past its punctuation and spaces."""
    while index < len(text) and not is_letter(text[index]) and not text[index].isspace():
        index += 1
    while index < len(text) and text[index].isspace():
        index += 1
    return index


def length_that_fits(text: str, limit: int) -> int:
    """Return how many characters of `text` to send to a voice that takes at most `limit`.

    A text that is too long is cut at its last pause, or else between words, or else at the limit.
    """
    if len(text.rstrip()) <= limit:
        return len(text)

    pauses = [match.end() for match in _PAUSE.finditer(text, 0, limit)]
    if pauses and pauses[-1] > limit // 3:  # an earlier pause would waste most of the request
        return pauses[-1]

    last_space = text.rfind(" ", 1, limit + 1)
    return last_space + 1 if last_space >= 0 else limit
