"""Cuts text into words, and says how differently each may be spoken from how it is written."""

import re
import unicodedata
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

# Thai, Lao, Tibetan, Burmese, Khmer, kana, Han and Hangul: spaces are absent, or vary.
UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LETTER = rf"[^\W\d_{UNSPACED}]"
_PIECE = re.compile(
    r"(?P<tag><[^<>]{1,200}>|\[[^][]{1,200}]|\*[^*\n]{1,60}\*)"
    rf"|(?P<spelling>\b(?:{_LETTER}-){{2,}}{_LETTER}\b)"
    r"|(?P<address>(?a:[\w:/+-]+(?:[.@][\w-]+)*[.@][A-Za-z]{2,}(?:[/?][!-~]*)?))"
    r"|(?P<number>\d+(?:[ .,:/()-]{1,2}\d+)*(?:(?:st|nd|rd|th)\b)?)"
    rf"|(?P<unspaced>[{UNSPACED}])"
    rf"|(?P<word>{_LETTER}+(?:'{_LETTER}+)*)"
    r"|(?P<sign>\S)"
)
_SPOKEN_PUNCTUATION = "%&#@/§_"
_IN_FULL = {
    "can't": "can not", "cannot": "can not", "won't": "will not", "let's": "let us",
    "gonna": "going to", "wanna": "want to", "yeah": "yes", "yep": "yes", "nope": "no",
}  # fmt: skip
_ENDINGS = {
    "n't": "not", "'m": "am", "'re": "are", "'ll": "will", "'ve": "have", "'d": "would", "'s": "is",
}  # fmt: skip


class Word(NamedTuple):
    text: str
    weight: float = 1.0
    """What its absence counts for, in words."""
    span: int = 0
    """Up to this many unknown words may be said for it, as for a number. 0 if it is read as is."""
    is_figure: bool = False
    """A number or an address, which a transcript may write for words that were spelt out."""


def words_of(text: str) -> list[Word]:
    text = _without_marks(text)
    is_shouted = text.isupper() and " " in text
    has_other_script = any(char.isalpha() and char > "\u036f" for char in text)
    words: list[Word] = []
    for piece in _PIECE.finditer(text):
        written = piece[0]
        bare = "".join(filter(str.isalnum, written.casefold()))
        match piece.lastgroup:
            case "tag":
                words.append(Word(bare, 0, len(written.split()) + 2))
            case "address" | "spelling":
                words.append(Word(bare, 2, len(written), is_figure=True))
            case "number":
                words.append(Word(bare, 2, 2 * len(bare) + 3, is_figure=True))
            case "unspaced" if bare:
                words.append(Word(bare, 0.4))
            case "word":
                is_foreign = has_other_script and bare.isascii()  # it may be transliterated
                is_initial = len(bare) == 1 and text.startswith(".", piece.end())
                is_acronym = written.isupper() and 1 < len(bare) <= 6 and not is_shouted
                is_unit = re.fullmatch(r"[b-df-hj-np-tv-xz]{2,4}", bare) is not None
                if is_foreign or is_initial or is_acronym or is_unit:
                    words.append(Word(bare, 0.5, len(bare) + 2))
                else:
                    words += map(Word, _in_full(written.casefold()))
            case "sign" if _is_spoken(written):
                words.append(Word(written, 0, 3))
    return words


def are_alike(one: str, other: str) -> bool:
    """The same word, but for its spelling, its ending or an abbreviation."""
    if one == other:
        return True
    short, long = sorted((one, other), key=len)
    if len(short) < 2 or short[0] != long[0]:
        return False
    letters = iter(long)
    return all(letter in letters for letter in short) or is_respelling(short, long)


def is_respelling(one: str, other: str) -> bool:
    is_close = one[:1] == other[:1] and abs(len(one) - len(other)) <= 2
    return is_close and SequenceMatcher(None, one, other).ratio() >= 0.8


def _is_spoken(sign: str) -> bool:
    return sign in _SPOKEN_PUNCTUATION or unicodedata.category(sign)[0] in "SN"


def _without_marks(text: str) -> str:
    parts = unicodedata.normalize("NFKD", text.replace("\u2019", "'"))
    kept = (char for char in parts if unicodedata.category(char) not in ("Mn", "Mc", "Me", "Cf"))
    return unicodedata.normalize("NFC", "".join(kept))


def _in_full(word: str) -> Iterator[str]:
    for part in _IN_FULL.get(word, word).split():
        ending = next((ending for ending in _ENDINGS if part.endswith(ending)), "")
        yield from filter(None, part.removesuffix(ending).split("'"))
        if ending:
            yield _ENDINGS[ending]
