"""Decides whether a few spoken words are a faithful reading of a few written ones.

The proofreader calls `is_reading` for each stretch in which the transcript differs from the text.

    Accepted                                          Refused
    Numbers, prices, dates and times, said in words   Another number, unit, currency or month
    Abbreviations, symbols and spelt-out letters      Any other changed, added or dropped word
    Variant spellings, and omitted tags or "um"s

A voice is blamed only on evidence. Words in another script pass, and so do words that may be a
number in a language that cannot be parsed.

A *figure* is a number that is written in digits, and a *scale* is a word such as "thousand".
"""

import functools
from collections.abc import Container, Sequence

from . import _vocabulary as vocabulary
from ._numbers import LANGUAGES, ParsedNumbers, numbers_agree, parse_numbers
from ._words import Token, abbreviates, are_same, are_spelt_alike

# One written word may be spoken as this many, or as one for each of its letters if that is more.
_MAX_WORDS_PER_TOKEN = 4
# A unit may be spoken with one further word, as in "degrees Celsius".
_MAX_WORDS_PER_UNIT = 2
# A token of up to this many letters, such as "Dr" or "k", may be short for a longer word.
_MAX_SHORT_FORM_LETTERS = 2

_SPOKEN_SEPARATORS = ("dot", "colon", "dash", "hyphen")
# A transcript may write a symbol for any of these words.
_SYMBOL_NAMES = ("and", "at", "plus", "number")
_WORDS_AROUND_NUMBERS = frozenset(
    {*vocabulary.CONNECTIVES, *vocabulary.SMALL_CHANGE, *vocabulary.UNITS, *vocabulary.MONTHS}
)

# These two are wildcards. The first matches a number's words, and the second zero or a few words.
_ANY_NUMBER = Token("#", is_figure=True)
_ANY_WORDS = Token("?", is_symbol=True)


def is_reading(written: Sequence[Token], spoken: Sequence[Token]) -> bool:
    """Whether `spoken` says what `written` does. It is also true if they cannot be compared."""
    both = (*written, *spoken)
    figures = " ".join(word.text for word in both if word.is_figure)
    if not figures:
        return _are_in_different_scripts(written, spoken) or _words_agree(written, spoken)

    context = {word.text for word in both}
    written, spoken = _without_shared_scales(written, spoken)
    spoken = _without_implied_am_or_pm(written, spoken)

    # The language is not known, so a match in any of them is enough.
    has_evidence = False
    for language in LANGUAGES:
        for in_text in parse_numbers(written, language, figures):
            for in_speech in parse_numbers(spoken, language, figures):
                if not numbers_agree(in_text.figures, in_speech.figures, context):
                    if _is_mismatch_evidence(written, in_text, spoken, in_speech, language):
                        has_evidence = True
                elif _surroundings_agree(in_text.other_words, in_speech.other_words, language):
                    return True
                elif language == "en":  # the only language whose surrounding words are all known
                    has_evidence = True

    return not has_evidence and _words_agree_but_for_numbers(written, spoken)


def _is_mismatch_evidence(
    written: Sequence[Token],
    in_text: ParsedNumbers,
    spoken: Sequence[Token],
    in_speech: ParsedNumbers,
    language: str,
) -> bool:
    """Whether numbers that differ were really understood on both sides.

    A parser for the wrong language may recognise a word or two that the languages share.
    """
    if not (in_text.figures and in_speech.figures):
        return False
    if not _has_figure(written):
        return _was_parsed_in_full(written, in_text, in_speech, language)
    if not _has_figure(spoken):
        return _was_parsed_in_full(spoken, in_speech, in_text, language)
    return True  # digits can always be compared with digits


def _was_parsed_in_full(
    words: Sequence[Token], parsed: ParsedNumbers, other_side: ParsedNumbers, language: str
) -> bool:
    """Whether the parser used more of a spelt-out number's words than it left unexplained."""
    is_time_or_date = any(mark in figure for figure in other_side.figures for mark in ":/-")
    if is_time_or_date and language != "en":
        return False  # only English months and half hours are known

    shared = {word.text for word in other_side.other_words}
    unexplained = [
        word
        for word in parsed.other_words
        if not (word.is_symbol or word.text in _WORDS_AROUND_NUMBERS or word.text in shared)
    ]
    used_count = len(words) - len(parsed.other_words)
    return used_count > len(unexplained)


def _words_agree_but_for_numbers(written: Sequence[Token], spoken: Sequence[Token]) -> bool:
    """Whether the words agree, assuming that each figure was read correctly in some language."""
    written = [_ANY_NUMBER if word.is_figure else word for word in written]
    spoken = [_ANY_NUMBER if word.is_figure else word for word in spoken]
    # A wildcard works only on the first side, and the figures may be on either.
    return _words_agree(written, spoken) or _words_agree(spoken, written)


def _surroundings_agree(written: list[Token], spoken: list[Token], language: str) -> bool:
    """Whether the words that are left around two equal numbers agree.

    Units and months are compared in any order, since they move: "$5" is read as "five dollars".
    """
    written_units = _units(written)
    spoken_units = _units(spoken)
    if written_units - spoken_units and spoken_units - written_units:
        return False

    shared_units = written_units & spoken_units
    has_currency = not (written_units | spoken_units).isdisjoint(vocabulary.CURRENCIES.values())
    ignored = vocabulary.SMALL_CHANGE if has_currency else ()
    written = _words_left_to_compare(written, shared_units, ignored)
    spoken = _words_left_to_compare(spoken, shared_units, ignored)
    if language != "en":
        written.append(_ANY_WORDS)  # the language may add words of its own, such as "Uhr"
    return _are_in_different_scripts(written, spoken) or _words_agree(written, spoken)


def _words_left_to_compare(
    words: list[Token], shared_units: set[str], ignored: Container[str]
) -> list[Token]:
    """Drop shared units and `ignored` words, and make the words that link numbers optional."""
    left = []
    for word in words:
        if _unit(word) in shared_units or word.text in ignored:
            continue
        is_connective = word.text in vocabulary.CONNECTIVES
        left.append(word._replace(is_optional=True) if is_connective else word)
    return left


def _words_agree(written: Sequence[Token], spoken: Sequence[Token]) -> bool:
    """Whether the two sides can be paired off, in order, using only the allowed differences."""
    if _letters(written) == _letters(spoken):  # as when a word is spelt out
        return True

    @functools.cache
    def agree_from(w: int, s: int) -> bool:
        """Whether `written[w:]` agrees with `spoken[s:]`."""
        # Either side may have an optional word that the other lacks.
        if s < len(spoken) and _is_optional(spoken[s]) and agree_from(w, s + 1):
            return True
        if w == len(written):
            return s == len(spoken)
        word = written[w]
        if (_is_optional(word) or word.is_symbol) and agree_from(w + 1, s):
            return True

        if _is_inverted_question(written[w : w + 2], spoken[s : s + 2]):
            return agree_from(w + 2, s + 2)

        # One written word may be spoken as one or several.
        max_words = len(spoken) if word.is_figure else max(_MAX_WORDS_PER_TOKEN, len(word.text))
        for end in range(s + 1, min(s + max_words, len(spoken)) + 1):
            if _may_be_spoken_as(word, spoken[s:end]) and agree_from(w + 1, end):
                return True

        # One word of the transcript may stand for one or several written ones.
        if s == len(spoken):
            return False
        for end in range(w + 1, min(w + len(spoken[s].text), len(written)) + 1):
            if _may_be_transcribed_as(written[w:end], spoken[s]) and agree_from(end, s + 1):
                return True
        return False

    return agree_from(0, 0)


def _may_be_spoken_as(word: Token, spoken: Sequence[Token]) -> bool:
    """Whether one written token may be read as all of these words."""
    letters = _letters(spoken)
    if word.text == letters or (len(spoken) == 1 and are_same(word, spoken[0])):
        return True

    # The looser rules below must never let an added "not" or an added number through.
    if any(each.text in vocabulary.NEGATIONS or each.is_figure for each in spoken):
        return False

    unit = _unit(word)
    if unit and (spoken_units := _units(spoken)):
        return unit in spoken_units and len(spoken) <= _MAX_WORDS_PER_UNIT
    if word.is_symbol or word.is_figure:
        # A symbol or figure may be named in any language, so only words that surely mean something
        # else are refused.
        return not any(each.text in vocabulary.NEVER_NUMBERS for each in spoken)
    return bool(letters) and (are_spelt_alike(word.text, letters) or abbreviates(word, letters))


def _may_be_transcribed_as(written: Sequence[Token], spoken: Token) -> bool:
    """Whether a transcript may shorten these words to one token, such as "JOHN", "Dr." or "&"."""
    letters = _letters(written)
    if spoken.is_symbol:
        unit = _unit(spoken)
        return letters in _SYMBOL_NAMES or (unit is not None and _units(written) == {unit})
    if spoken.text == letters:
        return True

    if len(spoken.text) > _MAX_SHORT_FORM_LETTERS or spoken.text in vocabulary.NEGATIONS:
        return False
    return bool(letters) and abbreviates(spoken, letters)


def _is_inverted_question(written: Sequence[Token], spoken: Sequence[Token]) -> bool:
    """Whether "not" and a pronoun have changed places, as in "isn't it" and "is it not"."""
    pair = [word.text for word in written]
    is_question = "not" in pair and not vocabulary.PRONOUNS.isdisjoint(pair)
    return is_question and pair[::-1] == [word.text for word in spoken]


def _without_implied_am_or_pm(written: Sequence[Token], spoken: Sequence[Token]) -> list[Token]:
    """Drop a spoken "a.m." or "p.m." that a written time implies, as 14:30 implies "p.m."."""
    hours = [word.text.partition(":")[0] for word in written if ":" in word.text[1:3]]
    if not hours or any(word.text in ("am", "pm") for word in written):
        return list(spoken)

    implied = "pm" if hours[-1].zfill(2) >= "12" else "am"
    return [word for word in spoken if word.text != implied]


def _without_shared_scales(
    written: Sequence[Token], spoken: Sequence[Token]
) -> tuple[list[Token], list[Token]]:
    """Drop scales that both sides have, so that "5k" and "five thousand" are compared as 5."""
    written = list(written)
    spoken = list(spoken)
    for scale in [word for word in spoken if word.text in vocabulary.SCALES]:
        counterpart = next((word for word in written if _stands_for_scale(word, scale)), None)
        if counterpart:
            written.remove(counterpart)
            spoken.remove(scale)
    return written, spoken


def _stands_for_scale(word: Token, scale: Token) -> bool:
    if word.text == scale.text:
        return True
    return len(word.text) <= _MAX_SHORT_FORM_LETTERS and abbreviates(word, scale.text)


def _are_in_different_scripts(written: Sequence[Token], spoken: Sequence[Token]) -> bool:
    written_scripts = {word.script for word in written} - {""}
    spoken_scripts = {word.script for word in spoken} - {""}
    return bool(written_scripts and spoken_scripts) and written_scripts != spoken_scripts


def _is_optional(word: Token) -> bool:
    return word.is_optional or word.text in _SPOKEN_SEPARATORS


def _has_figure(words: Sequence[Token]) -> bool:
    return any(word.is_figure for word in words)


def _unit(word: Token) -> str | None:
    """Return the standard name of the unit, currency or month that a token is, if it is one."""
    return vocabulary.UNITS.get(word.text) or vocabulary.MONTHS.get(word.text)


def _units(words: Sequence[Token]) -> set[str]:
    return set(filter(None, map(_unit, words)))


def _letters(words: Sequence[Token]) -> str:
    return "".join(word.text for word in words)
