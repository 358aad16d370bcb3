"""Whether two runs of words hold the same numbers, in figures or spelt out.

Each is reduced to a *form*: its digits, with a mark at each break between them.

    " "  A break that the other may leave out, as in a phone number read digit by digit.
    ":"  A break that the other must have, as between hours and minutes.
    "."  A decimal point, which the other must have, if only as a break.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

from text_to_num import alpha2digit  # type: ignore[import-untyped]

from . import _vocabulary as known
from ._words import Word, words_of

LANGUAGES = ("en", "es", "fr", "de", "pt", "it", "nl")

_MOST_FORMS = 64
_THOUSANDS = re.compile(r"([1-9]\d{0,2}([.,])(?:\d{2,3}\2)*\d{3})(?:(?!\2)[.,](\d+))?")
_MARKS_THAT_AGREE = ({" ", ""}, {" ", ":"}, {" ", "."})
_REPEATS = {"double": 2, "triple": 3}
_ALIASES = {
    ":": {"half": "30", "quarter": "15", "noon": "12", "midnight": "12"},
    "/": {"half": "2", "quarter": "4", "quarters": "4"},
    ".": {"half": "5"},
}
"""English words for a part of a figure that has this separator."""
_HAN_DIGITS = "\u3007零一二两三四五六七八九"
_HAN_SCALES = "十百千万"


class Numbers(NamedTuple):
    figures: list[str]
    rest: list[Word]
    """The words that are no part of a number."""


def numbers_in(words: Sequence[Word], language: str, figures: str) -> Iterator[Numbers]:
    """The ways to read them in that language. `figures` is what they are to be compared with."""
    words = list(_han_as_figures(words))
    if language == "en":
        words = list(_english_as_figures(words, figures))
    yield _parse(words, language, ())
    if any(word.text == "hundred" for word in words):  # "eight hundred, five five five"
        yield _parse(words, language, ("hundred",))


def is_number_word(word: Word) -> bool:
    text = word.accented or word.text
    return any(alpha2digit(text, language, 0) != text for language in LANGUAGES)


def agree(one: Sequence[str], other: Sequence[str], said: set[str]) -> bool:
    """`said` holds the words around them."""
    if all(len(side) == 1 and side[0].count("/") == 2 for side in (one, other)):
        # Only a month's name lets the day and the month change places.
        one, other = ([" ".join(re.findall(r"[1-9]\d*", side[0]))] for side in (one, other))
        return one == other
    by_digits = defaultdict[str, list[str]](list)
    for form in _forms(other, said):
        by_digits[_digits(form)].append(form)
    return any(
        _breaks_agree(form, twin) for form in _forms(one, said) for twin in by_digits[_digits(form)]
    )


def _parse(words: Sequence[Word], language: str, ends: Sequence[str]) -> Numbers:
    found = Numbers([], [])
    run: list[Word] = []

    def convert() -> None:
        originals = {word.text: word for word in run}
        text = " ".join(word.accented or word.text for word in run)
        for word in words_of(alpha2digit(text, language, 0)):
            if word.is_figure:
                is_fraction = not found.figures and found.rest and found.rest[-1].text == "point"
                found.figures.append(f"0.{word.text}" if is_fraction else word.text)
            elif word.text in originals:  # and not an ordinal's ending
                found.rest.append(originals[word.text])
        run.clear()

    for word in words:
        if word.is_figure:
            convert()
            found.figures.append(word.text)
        else:
            run.append(word)
            if word.text in ends:
                convert()
    convert()
    return found


def _english_as_figures(words: Sequence[Word], figures: str) -> Iterator[Word]:
    aliases = {k: v for mark, each in _ALIASES.items() if mark in figures for k, v in each.items()}
    if re.search(r"\d[/-]\d|\d\.\d{1,2}\.\d", figures):
        aliases |= {name: str(known.MONTH_NUMBERS[month]) for name, month in known.MONTHS.items()}
    repeats = 1
    for word in words:
        if word.text in _REPEATS:
            repeats = _REPEATS[word.text]
            continue
        if word.text in aliases:
            word = Word(aliases[word.text], is_figure=True)
        elif word.text in ("oh", "o", "nought") and "0" in figures:
            word = Word("zero")
        yield from [word] * repeats
        repeats = 1


def _han_as_figures(words: Sequence[Word]) -> Iterator[Word]:
    run = ""
    for word in (*words, None):
        if word and len(word.text) == 1 and word.text in _HAN_DIGITS + _HAN_SCALES:
            run += word.text
            continue
        if run:
            yield Word(_han_number(run), is_figure=True)
        run = ""
        if word:
            yield word


def _han_number(numerals: str) -> str:
    values = [int(unicodedata.numeric(char, 2)) for char in numerals]  # 两 has no value in Unicode
    if max(values) < 10:
        return "".join(map(str, values))
    total = group = digit = 0
    for value in values:
        if value < 10:
            digit = value
            continue
        if value < 10_000:
            group += (digit or 1) * value
        else:
            total += (group + digit or 1) * value
            group = 0
        digit = 0
    return str(total + group + digit)


def _forms(figures: Sequence[str], said: set[str]) -> Iterator[str]:
    ways = product(*(dict.fromkeys(_forms_of(figure, said)) for figure in figures))
    return map(" ".join, islice(ways, _MOST_FORMS))


def _forms_of(figure: str, said: set[str]) -> Iterator[str]:
    groups = re.split(r"\D", figure)
    marks = set(re.findall(r"\D", figure))
    if thousands := _THOUSANDS.fullmatch(figure):
        whole = re.sub(r"\D", "", thousands[1])
        yield from _decimal(whole, thousands[3], said) if thousands[3] else [whole]
    if len(groups) == 2 and marks <= {".", ","}:
        yield from _decimal(groups[0], groups[1], said)
    elif marks == {":"} and len(groups) == 2 and len(figure) <= 5:
        yield from _time(int(groups[0]), groups[1], said)
    elif not thousands:
        yield " ".join(groups)
        if len(groups) <= 3 and max(map(len, groups)) <= 4:
            yield from _date([str(int(group)) for group in groups])


def _decimal(whole: str, fraction: str, said: set[str]) -> Iterator[str]:
    yield f"{whole}.{fraction}"
    is_money = not said.isdisjoint(known.CURRENCIES)
    if not fraction.strip("0"):
        yield whole
    elif not is_money or "point" in said:
        yield f"{whole}.{fraction.rstrip('0')}"
    if len(fraction) == 2 and is_money:
        cents = fraction.lstrip("0")
        yield cents if whole == "0" else f"{whole}:{cents}"


def _time(hour: int, minutes: str, said: set[str]) -> Iterator[str]:
    for spoken in (hour, hour % 12 or 12):
        if "to" in said and int(minutes):
            yield f"{60 - int(minutes)}:{spoken % 12 + 1}"
        if not said.isdisjoint(("past", "after")):
            yield f"{int(minutes)}:{spoken}"
        yield f"{spoken}:{minutes}"
        yield f"{spoken}:{int(minutes)}" if int(minutes) else str(spoken)
    yield f"{hour:02} {minutes}" if int(minutes) == 0 else f"{hour:02}:{minutes}"
    if int(minutes) == 0:
        yield f"{hour}00"


def _date(parts: list[str]) -> Iterator[str]:
    """Or a fraction, or one number without its leading zeros."""
    if len(parts) == 3 and len(parts[0]) == 4:
        parts = [*parts[1:], parts[0]]
    years = [parts[2:], *([f"20{year:0>2}"] for year in parts[2:] if len(year) <= 2)]
    for year in years:
        yield ":".join([*parts[:2], *year])
        if year or max(map(len, parts)) <= 2:
            yield ":".join([*reversed(parts[:2]), *year])
    if len(parts) == 2 and parts[0] == "1":  # "a half"
        yield parts[1]


def _digits(form: str) -> str:
    return re.sub(r"\D", "", form)


def _breaks_agree(one: str, other: str) -> bool:
    marks = zip(re.findall(r"\d(\D?)", one), re.findall(r"\d(\D?)", other), strict=True)
    return all(a == b or {a, b} in _MARKS_THAT_AGREE for a, b in marks)
