"""Whether a few spoken words are a faithful reading of a few written ones that they differ from."""

import functools
from collections.abc import Sequence

from . import _vocabulary as known
from ._numbers import LANGUAGES, Numbers, agree, numbers_in
from ._words import Word, abbreviates, are_same, are_spelt_alike

_MOST_IN_ONE = 4  # words that an abbreviation or a sign may stand for
_UNKNOWN_NUMBER = Word("#", is_figure=True)


def is_reading(written: Sequence[Word], spoken: Sequence[Word]) -> bool:
    """True also where the two cannot be compared."""
    both = (*written, *spoken)
    figures = " ".join(word.text for word in both if word.is_figure)
    if not figures:
        return _is_transliterated(written, spoken) or _words_agree(written, spoken)

    written, spoken = _without_shared_scale(written, spoken)
    spoken = _without_implied_half_of_day(written, spoken)
    said = {word.text for word in both}
    has_evidence = False
    for language in LANGUAGES:
        for ours in numbers_in(written, language, figures):
            for theirs in numbers_in(spoken, language, figures):
                if agree(ours.figures, theirs.figures, said):
                    if _surroundings_agree(ours.rest, theirs.rest, language):
                        return True
                    has_evidence |= language == "en"
                else:
                    has_evidence |= _is_evidence(written, ours, spoken, theirs, language)
    if has_evidence:
        return False
    # The number is in words that we do not know, which may be right.
    masked_written = [_UNKNOWN_NUMBER if word.is_figure else word for word in written]
    masked_spoken = [_UNKNOWN_NUMBER if word.is_figure else word for word in spoken]
    return _words_agree(masked_written, masked_spoken) or _words_agree(
        masked_spoken, masked_written
    )


def _is_evidence(
    written: Sequence[Word], ours: Numbers, spoken: Sequence[Word], theirs: Numbers, language: str
) -> bool:
    """Whether both sides' numbers were understood, and not just a word that languages share."""
    if not (ours.figures and theirs.figures):
        return False
    if all(any(word.is_figure for word in side) for side in (written, spoken)):
        return True
    is_spoken_in_words = any(word.is_figure for word in written)
    words, found, other = (spoken, theirs, ours) if is_spoken_in_words else (written, ours, theirs)
    shared = {word.text for word in other.rest}
    unknown = [word for word in _telling(found.rest) if word.text not in shared]
    is_time_or_date = any(mark in figure for figure in other.figures for mark in ":/-")
    if is_time_or_date and language != "en":  # its months and its half hours are unknown to us
        return False
    return len(words) - len(found.rest) > len(unknown)


def _surroundings_agree(written: list[Word], spoken: list[Word], language: str) -> bool:
    """Units and months move about a number, as in "$5" and "five dollars"."""
    ours = _units(written)
    theirs = _units(spoken)
    if ours - theirs and theirs - ours:
        return False
    shared = ours & theirs
    written, spoken = (
        [word for word in side if _unit(word) not in shared] for side in (written, spoken)
    )
    has_currency = not set(known.CURRENCIES.values()).isdisjoint(ours | theirs)
    if has_currency:
        written, spoken = (
            [word for word in side if word.text not in known.SMALL_CHANGE]
            for side in (written, spoken)
        )
    written, spoken = (
        [
            word._replace(is_optional=word.is_optional or word.text in known.CONNECTIVES)
            for word in side
        ]
        for side in (written, spoken)
    )
    if language != "en":  # it may add words of its own, such as "Uhr"
        written = [*written, Word("?", is_sign=True)]
    return _is_transliterated(written, spoken) or _words_agree(written, spoken)


def _words_agree(written: Sequence[Word], spoken: Sequence[Word]) -> bool:
    if _letters(written) == _letters(spoken):  # as when a word is spelt out
        return True

    @functools.cache
    def agree_from(ours: int, theirs: int) -> bool:
        if theirs < len(spoken) and _may_be_added(spoken[theirs]) and agree_from(ours, theirs + 1):
            return True
        if ours == len(written):
            return theirs == len(spoken)
        word = written[ours]
        if (_may_be_added(word) or word.is_sign) and agree_from(ours + 1, theirs):
            return True
        if _is_inverted(written[ours : ours + 2], spoken[theirs : theirs + 2]):
            return agree_from(ours + 2, theirs + 2)
        most = len(spoken) if word.is_figure else max(_MOST_IN_ONE, len(word.text))
        for end in range(theirs + 1, min(theirs + most, len(spoken)) + 1):
            if _stands_for(word, spoken[theirs:end]) and agree_from(ours + 1, end):
                return True
        if theirs == len(spoken):
            return False
        ends = range(ours + 1, min(ours + len(spoken[theirs].text), len(written)) + 1)
        return any(
            _is_shortened(written[ours:end], spoken[theirs]) and agree_from(end, theirs + 1)
            for end in ends
        )

    return agree_from(0, 0)


def _stands_for(word: Word, spoken: Sequence[Word]) -> bool:
    letters = _letters(spoken)
    if word.text == letters or (len(spoken) == 1 and are_same(word, spoken[0])):
        return True
    if any(each.text in known.NEGATIONS or each.is_figure for each in spoken):
        return False
    if _unit(word) and (units := _units(spoken)):
        return _unit(word) in units and len(spoken) <= 2
    if word.is_sign or word.is_figure:
        return not any(each.text in known.NO_NUMBERS for each in spoken)
    return bool(letters) and (are_spelt_alike(word.text, letters) or abbreviates(word, letters))


def _is_shortened(written: Sequence[Word], spoken: Word) -> bool:
    """A transcript may join letters, or write "Dr." or "&" for a word that was said in full."""
    letters = _letters(written)
    if spoken.is_sign:
        return (
            letters in ("and", "at", "plus", "number")
            or _units(written) == _units([spoken]) != set()
        )
    is_plainly_short = len(spoken.text) <= 2 and spoken.text not in known.NEGATIONS
    is_short = is_plainly_short and bool(letters) and abbreviates(spoken, letters)
    return spoken.text == letters or is_short


def _is_inverted(written: Sequence[Word], spoken: Sequence[Word]) -> bool:
    """As "isn't it" and "is it not" are."""
    pair = [word.text for word in written]
    is_question = "not" in pair and not known.PRONOUNS.isdisjoint(pair)
    return is_question and pair[::-1] == [word.text for word in spoken]


def _without_implied_half_of_day(written: Sequence[Word], spoken: Sequence[Word]) -> list[Word]:
    """So that 14:30 may be read as "two thirty p.m."."""
    hours = [word.text.partition(":")[0] for word in written if word.text[1:3].count(":")]
    if not hours or any(word.text in ("am", "pm") for word in written):
        return list(spoken)
    implied = "pm" if hours[-1].zfill(2) >= "12" else "am"
    return [word for word in spoken if word.text != implied]


def _may_be_added(word: Word) -> bool:
    return word.is_optional or word.text in ("dot", "colon", "dash", "hyphen")


def _is_transliterated(written: Sequence[Word], spoken: Sequence[Word]) -> bool:
    ours, theirs = ({word.script for word in side} - {""} for side in (written, spoken))
    return bool(ours and theirs) and ours != theirs


def _without_shared_scale(
    written: Sequence[Word], spoken: Sequence[Word]
) -> tuple[list[Word], list[Word]]:
    """So that "1.5 million" and "5k" are compared as 1.5 and 5."""
    written = list(written)
    spoken = list(spoken)
    for scale in [word for word in spoken if word.text in known.SCALES]:
        twin = next((word for word in written if _stands_for_scale(word, scale)), None)
        if twin:
            written.remove(twin)
            spoken.remove(scale)
    return written, spoken


def _stands_for_scale(word: Word, scale: Word) -> bool:
    return word.text == scale.text or (len(word.text) <= 2 and abbreviates(word, scale.text))


def _telling(words: Sequence[Word]) -> list[Word]:
    """Those that are not expected beside a number."""
    usual = (known.CONNECTIVES, known.SMALL_CHANGE, known.UNITS, known.MONTHS)
    return [
        word for word in words if not (word.is_sign or any(word.text in each for each in usual))
    ]


def _unit(word: Word) -> str | None:
    return known.UNITS.get(word.text) or known.MONTHS.get(word.text)


def _units(words: Sequence[Word]) -> set[str]:
    return set(filter(None, map(_unit, words)))


def _letters(words: Sequence[Word]) -> str:
    return "".join(word.text for word in words)
