"""Splits text into the words that a fake voice says."""

import re
import unicodedata

# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]"
)
_APOSTROPHES = "'\u2019"


def pieces(text: str) -> list[str]:
    """Cut `text` before each word but the first. The pieces add up to `text`."""
    starts: list[int] = []
    in_word = False
    for index, char in enumerate(text):
        if char.isalnum():
            alone = bool(_UNSPACED.match(char))
            if alone or not in_word:
                starts.append(index)
            in_word = not alone
        elif char not in _APOSTROPHES and not _is_mark(char):
            in_word = False
    cuts = [0, *starts[1:]]
    return [text[a:b] for a, b in zip(cuts, [*cuts[1:], len(text)], strict=True) if a < b]


def words(text: str) -> list[str]:
    """The words of `text`, in lower case and without punctuation."""
    return [
        "".join(char for char in piece.lower() if char.isalnum() or _is_mark(char))
        for piece in pieces(text)
        if any(char.isalnum() for char in piece)
    ]


def _is_mark(char: str) -> bool:
    # Variation selectors count as marks, but they belong to an emoji and not to a word.
    return unicodedata.category(char) in ("Mn", "Mc") and not "\ufe00" <= char <= "\ufe0f"
