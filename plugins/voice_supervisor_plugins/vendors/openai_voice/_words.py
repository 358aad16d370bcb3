"""Cuts text into words, and says what is known of how each may be spoken."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Literal, NamedTuple

from . import _vocabulary as known

# Thai, Lao, Tibetan, Burmese, Khmer, kana, Han and Hangul: spaces are absent, or vary.
UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3007\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LETTER = rf"[^\W\d_{UNSPACED}]"
_PIECE = re.compile(
    r"(?P<tag><[^<>]{1,200}>|\[[^][]{1,200}]|(?<!\*)\*[^*\n]{1,60}\*(?!\*))"
    r"|(?P<figure>\d+(?:[.,:/-]\d+)*)(?:(?:st|nd|rd|th|er|o|a|e)\b)?"
    r"|(?P<minus>(?<!\S)[-\u2212](?=[$€£]?\d))"
    r"|(?P<range>(?<=[a-z])[-\u2013](?=[A-Z]))"
    rf"|(?P<initials>\b(?:{_LETTER}\.){{2,8}})"
    rf"|(?P<word>[{UNSPACED}]|{_LETTER}+(?:'{_LETTER}+)*)"
    r"|(?P<sign>\S)"
)
_SPOKEN_PUNCTUATION = "%&#@/§_"
_NO_VOWELS = re.compile(r"[b-df-hj-np-tv-xz]{1,4}")
_ROMAN_NUMBER = re.compile(r"[IVX]{2,5}")
_LONGEST_ABBREVIATION = 6
_RESPELLINGS = [
    (re.compile(written), plain)
    for written, plain in [
        ("ph", "f"), ("ck|c(?![eiyh])", "k"), ("y", "i"), ("z", "s"), ("(?<=..)our", "or"),
        ("(?<=[tb])re$", "er"), ("(?<=[aeiou])h(?![aeiou])", ""), (r"([^aeiou])\1", r"\1"),
    ]
]  # fmt: skip


class Word(NamedTuple):
    text: str
    """In lower case and without accents. A figure keeps its separators."""
    accented: str = ""
    is_figure: bool = False
    is_sign: bool = False
    """Such as `%` or an emoji, which may be named in any language, or passed over."""
    is_optional: bool = False
    """A hesitation, or part of a tag such as `[laughs]`."""
    may_be_short: bool = False
    """It may be an abbreviation."""
    also: tuple[str, ...] = ()
    """What a contraction's ending may stand for."""

    @property
    def script(self) -> str:
        first = self.text[0]
        return unicodedata.name(first, "").partition(" ")[0] if first.isalpha() else ""


def words_of(text: str) -> list[Word]:
    return list(_cut(_without_marks(text.replace("\u2019", "'"), "NFKC").rstrip()))


def are_same(one: Word, other: Word) -> bool:
    return one.text == other.text or one.text in other.also or other.text in one.also


def are_spelt_alike(one: str, other: str) -> bool:
    """As "colour" and "color" are, or "Sarah" and "Sara". Not as "John" and "Joan" are."""
    return max(len(one), len(other)) > 3 and _plain(one) == _plain(other)


def abbreviates(short: Word, spoken: str) -> bool:
    if spoken in known.STANDS_FOR.get(short.text, ()):
        return True
    letters = iter(spoken)
    is_within = short.may_be_short and all(letter in letters for letter in short.text)
    return is_within and short.text[0] == spoken[0]


def _cut(text: str) -> Iterator[Word]:
    follows_figure = False
    for piece in _PIECE.finditer(text):
        written = piece[0]
        match piece.lastgroup:
            case "tag":
                for word in _cut(written[1:-1]):
                    matters = word.text in known.NEGATIONS or (word.is_figure and written[0] != "<")
                    yield word._replace(is_optional=not matters)
            case "figure":
                digits = "".join(str(unicodedata.digit(char, char)) for char in piece["figure"])
                yield Word(digits, is_figure=True)
            case "minus":
                yield Word("minus")
            case "range":  # "Mon-Fri"
                yield Word("to", is_optional=True, also=("through",))
            case "initials":
                yield from _in_full(written.replace(".", ""), may_be_short=True)
            case "word" if _ROMAN_NUMBER.fullmatch(written):
                yield Word(written.lower(), is_sign=True)
            case "word" if follows_figure and written == "s":  # "1990s", or seconds
                yield Word(written, is_optional=True, may_be_short=True)
            case "word":
                has_inner_stop = text.startswith(".", piece.end(), len(text) - 1)
                is_marked = written.isupper() or has_inner_stop
                is_short = is_marked and len(written) <= _LONGEST_ABBREVIATION
                is_unit = follows_figure and len(written) <= 3
                has_no_vowel = _NO_VOWELS.fullmatch(written.lower()) is not None
                yield from _in_full(written, may_be_short=is_short or is_unit or has_no_vowel)
            case "sign" if (
                written in _SPOKEN_PUNCTUATION or unicodedata.category(written)[0] == "S"
            ):
                yield Word(written, is_sign=True)
        follows_figure = piece.lastgroup == "figure"


def _in_full(written: str, *, may_be_short: bool) -> Iterator[Word]:
    for part in known.IN_FULL.get(written.lower(), written.lower()).split():
        endings = (*known.ENDINGS, *known.AMBIGUOUS_ENDINGS)
        ending = next((each for each in endings if part.endswith(each)), "")
        for stem in filter(None, part.removesuffix(ending).split("'")):
            if plain := _without_marks(stem.casefold(), "NFKD"):
                is_optional = plain in known.HESITATIONS
                yield Word(plain, stem, is_optional=is_optional, may_be_short=may_be_short)
        if ending in known.ENDINGS:
            yield Word(known.ENDINGS[ending])
        elif ending:
            yield Word(ending[1:], also=known.AMBIGUOUS_ENDINGS[ending])


def _plain(word: str) -> str:
    for pattern, plain in _RESPELLINGS:
        word = pattern.sub(plain, word)
    return word


def _without_marks(text: str, form: Literal["NFKC", "NFKD"]) -> str:
    """With NFKC, the accents that join a letter are kept."""
    parts = unicodedata.normalize(form, text)
    kept = (char for char in parts if unicodedata.category(char) not in ("Mn", "Mc", "Me", "Cf"))
    return unicodedata.normalize("NFC", "".join(kept))
