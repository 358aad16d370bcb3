"""Words and where they lie, in scripts with and without spaces."""

import re
import unicodedata
from typing import NamedTuple

# Thai, Lao, Myanmar, Khmer, CJK punctuation, kana, Han and the full-width forms.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]"
)
_STOPS = ".!?\u2026\u3002\uff01\uff1f\u061f\u0964\u0965"
_CLOSERS = "\"'\u201d\u2019\u00bb\u300d)]"
_PAUSE = re.compile(f"[{_STOPS},;:\u2014]\\s+|[\u3001\u3002\uff01\uff0c\uff1b\uff1f]|\n")
_NUMBER = re.compile(
    r"(?:[\d\u3007零一二三四五六七八九十百千万两幺]|zero|oh|one|two|three|four|five|six|seven|eight"
    r"|nine|ten|eleven|twelve|(?:twen|thir|four|for|fif|six|seven|eigh|nine)(?:ty|teen)"
    r"|hundred|thousand|million|double|triple|point)+"
)
_TAG = re.compile(r"<[^<>]{1,200}>|\[[^][]{1,200}]")
_ALPHANUMERIC = re.compile(r"[^\W_]")
APOSTROPHES = "'\u2019"


class Letter(NamedTuple):
    char: str  # case-folded
    at: int
    starts_word: bool


def is_letter(char: str) -> bool:
    return unicodedata.category(char)[0] in "LNM" and char != "\ufe0f"  # that one styles emoji


def is_unspaced(text: str) -> bool:
    return _UNSPACED.search(text) is not None


def is_pronounceable(text: str) -> bool:
    return _ALPHANUMERIC.search(text) is not None


def without_tags(text: str) -> str:
    """A voice may act on `<break time="1s"/>` or `[laughs]`, and say none of it."""
    return _TAG.sub(" ", text)


def is_number(spelling: str) -> bool:
    """Nothing but digits, and English or Chinese number words."""
    return _NUMBER.fullmatch(spelling) is not None


def ends_sentence(text: str) -> bool:
    last = text.rstrip().rstrip(_CLOSERS)[-1:]
    return bool(last) and last in _STOPS


def letters(text: str) -> list[Letter]:
    """What is left without case, punctuation and spacing. An unspaced letter counts as a word."""
    found: list[Letter] = []
    for at, char in enumerate(text):
        if is_letter(char):
            pair = text[max(0, at - 1) : at + 1]
            starts = (
                not found or is_unspaced(pair) or not (is_letter(pair[0]) or pair[0] in APOSTROPHES)
            )
            found += (Letter(c, at, starts and not n) for n, c in enumerate(char.casefold()))
    return found


def spell(found: list[Letter]) -> str:
    return "".join(letter.char for letter in found)


def past_punctuation(text: str, index: int) -> int:
    """Where the next word begins, given the end of one."""
    while index < len(text) and not is_letter(text[index]) and not text[index].isspace():
        index += 1
    while index < len(text) and text[index].isspace():
        index += 1
    return index


def fit(text: str, limit: int) -> int:
    """How much of `text` to send to a voice that takes `limit` characters."""
    if len(text.rstrip()) <= limit:
        return len(text)
    pauses = [match.end() for match in _PAUSE.finditer(text, 0, limit)]
    if pauses and pauses[-1] > limit // 3:
        return pauses[-1]
    return text.rfind(" ", 1, limit + 1) + 1 or limit
