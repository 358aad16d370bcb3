"""Splits text into words, which are the units in which the fakes stream, speak and hear.

A word is a run of letters and digits, with any apostrophes and combining marks in it. In a script
that is written without spaces, each character counts as a word.
"""

import re
import unicodedata
from itertools import pairwise

# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]"
)
_APOSTROPHES = "'\u2019"


def pieces(text: str) -> list[str]:
    """Cut `text` into pieces of one word each, which join up to give `text` again.

    Spaces and punctuation stay with the word before them, so "Yes, sir." gives "Yes, " and "sir.".
    """
    if not text:
        return []

    # The first piece also takes whatever comes before the first word.
    cuts = [0, *_word_starts(text)[1:], len(text)]
    return [text[start:end] for start, end in pairwise(cuts)]


def words(text: str) -> list[str]:
    """Return the words of `text`, in lower case and without punctuation."""
    return [_normalise(piece) for piece in pieces(text) if any(map(str.isalnum, piece))]


def _word_starts(text: str) -> list[int]:
    """Return the index of each word's first character."""
    starts = []
    is_in_word = False
    for index, char in enumerate(text):
        if char.isalnum():
            is_whole_word = bool(_UNSPACED.match(char))
            if is_whole_word or not is_in_word:
                starts.append(index)
            is_in_word = not is_whole_word
        elif char not in _APOSTROPHES and not _is_combining_mark(char):
            is_in_word = False
    return starts


def _normalise(piece: str) -> str:
    return "".join(char for char in piece.lower() if char.isalnum() or _is_combining_mark(char))


def _is_combining_mark(char: str) -> bool:
    # Unicode counts variation selectors as marks, but they belong to an emoji and not to a word.
    is_variation_selector = "\ufe00" <= char <= "\ufe0f"
    return unicodedata.category(char) in ("Mn", "Mc") and not is_variation_selector
