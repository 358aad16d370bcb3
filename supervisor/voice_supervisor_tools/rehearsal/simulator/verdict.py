"""Holds a call against what its scenario expects. Speech is judged from the audio alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from . import hearing, voices
from .audio import RATE
from .hearing import RecognisedSound
from .record import CallRecord
from .scenario import ESCALATED, HANDED_OFF, HUNG_UP
from .script import TURNS, words_of

_STUTTER = 0.25  # seconds of gaps inside the words of one answer
_QUIET = 0.35  # longer than any pause within an answer


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    finding: str


@dataclass(frozen=True)
class CallGrade:
    checks: tuple[Check, ...]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)


def judge(call: CallRecord) -> CallGrade:
    checks = (
        _answers, _barge_in, _fluency, _bookings, _silence, _swaps, _blame, _notices,
        _last_words, _hooks, _ending,
    )  # fmt: skip
    return CallGrade(tuple(check for each in checks for check in each(call)))


def longest_silence(call: CallRecord) -> float:
    return max((end - start for start, end in silences(call, 0)), default=0.0)


def silences(call: CallRecord, shortest: float) -> list[tuple[float, float]]:
    """The spans with no sound from either side, from the first question on."""
    start = min(call.turn_starts, default=0.0)
    times = hearing.audible(call.both_sides())
    edges = [start, *times[times >= start].tolist(), call.duration]
    return [(start, end) for start, end in pairwise(edges) if end - start > shortest]


def _replies(call: CallRecord) -> list[list[RecognisedSound]]:
    """The words heard in each turn. Those said over a barge-in are the interrupted turn's."""
    starts = list(call.turn_starts)
    if (barge_in := call.scenario.barge_in) and barge_in.turn < len(starts):
        began = starts[barge_in.turn]
        question = voices.speak(TURNS[barge_in.turn].question, "caller")
        starts[barge_in.turn] = max(began + len(question) / RATE, _falls_quiet(call, began))
    return [
        [sound for sound in call.sounds if start <= sound.start < end and not sound.is_notice]
        for start, end in pairwise([*starts, math.inf])
    ]


def _falls_quiet(call: CallRecord, since: float) -> float:
    times = hearing.audible(call.heard)
    edges = [since, *times[times >= since].tolist(), math.inf]
    return float(next(start for start, end in pairwise(edges) if end - start > _QUIET))


def _answers(call: CallRecord) -> Iterator[Check]:
    expected = call.scenario.expected
    replies = _replies(call)
    for number, turn in enumerate(TURNS[: call.scenario.turns], 1):
        if not call.scenario.is_answered(number):
            continue
        name = f"answer {number}"
        if number > len(replies):
            yield Check(name, False, "the call ended before the question")
            continue
        text = " ".join(sound.text for sound in replies[number - 1])
        heard = words_of(text)
        answer = words_of(turn.answer)
        remaining = iter(heard)
        if not all(word in remaining for word in answer):
            yield Check(name, False, f'heard only "{text}"' if text else "never heard")
        elif extra := len(heard) - len(answer):
            yield Check(name, extra <= expected.extra_words, f'{extra} extra word(s): "{text}"')
        else:
            yield Check(name, True, f"all {len(answer)} words heard, each once")


def _barge_in(call: CallRecord) -> Iterator[Check]:
    barge_in = call.scenario.barge_in
    if not barge_in or barge_in.turn >= len(call.turn_starts):
        return
    began = call.turn_starts[barge_in.turn]
    limit = call.scenario.expected.longest_overlap
    before = [word.text for word in _replies(call)[barge_in.turn - 1] if word.end < began]
    if words_of(" ".join(before))[-1:] == words_of(TURNS[barge_in.turn - 1].answer)[-1:]:
        yield Check("barge-in", False, "the answer had ended, so nothing was interrupted")
    else:
        overlap = _falls_quiet(call, began) - began
        finding = f"the agent talked on for {overlap:.1f} s; the limit is {limit:g} s"
        yield Check("barge-in", overlap <= limit, finding)


def _fluency(call: CallRecord) -> Iterator[Check]:
    for number, reply in enumerate(_replies(call), 1):
        if number in call.scenario.expected.fluent:
            gaps = sum(hearing.dropouts(call.heard, word) for word in reply)
            yield Check(f"fluency {number}", gaps <= _STUTTER, f"{gaps:.1f} s of gaps inside words")


def _bookings(call: CallRecord) -> Iterator[Check]:
    asked = [n for n, turn in enumerate(TURNS[: call.scenario.turns], 1) if turn.books]
    owed = [n for n in asked if call.scenario.is_answered(n)]
    runs = sum(event.kind == "tool" for event in call.events)
    if asked or runs:
        finding = f"{runs} made, {len(asked)} asked for"
        yield Check("bookings", len(owed) <= runs <= len(asked), finding)


def _silence(call: CallRecord) -> Iterator[Check]:
    longest = longest_silence(call)
    limit = call.scenario.expected.longest_silence
    yield Check("silence", longest <= limit, f"{longest:.1f} s at most; the limit is {limit:g} s")


def _swaps(call: CallRecord) -> Iterator[Check]:
    if expected := call.scenario.expected.swaps:
        swapped = {event.modality for event in call.events if event.kind == "swap"}
        missing = [modality for modality in expected if modality not in swapped]
        names = ", ".join(missing or expected).upper()
        yield Check("swaps", not missing, f"none for {names}" if missing else names)


def _blame(call: CallRecord) -> Iterator[Check]:
    if call.scenario.expected.is_untouched:
        blamed = [e for e in call.events if e.kind in ("failed", "outrun", "swap", "lost_turn")]
        finding = ", ".join(dict.fromkeys(event.kind.replace("_", " ") for event in blamed))
        yield Check("blame", not blamed, finding or "none")


def _notices(call: CallRecord) -> Iterator[Check]:
    heard = [sound.source for sound in call.sounds if sound.is_notice]
    expected = call.scenario.expected.notices
    passed = set(expected) <= set(heard) <= {*expected, *call.scenario.expected.may_hear}
    finding = ", ".join(heard) or "none"
    if not passed:
        finding += f"; expected {', '.join(expected) or 'none'}"
    yield Check("notices", passed, finding)


def _last_words(call: CallRecord) -> Iterator[Check]:
    if expected := words_of(call.scenario.expected.last_words):
        last = " ".join(sound.text for sound in call.sounds).split()[-len(expected) :]
        text = " ".join(last)
        yield Check("last words", words_of(text) == expected, f'"{text}"')


def _hooks(call: CallRecord) -> Iterator[Check]:
    failures = dict.fromkeys(event.text for event in call.events if event.kind == "hook_failed")
    if failures:
        yield Check("hooks", False, "; ".join(failures))


def _ending(call: CallRecord) -> Iterator[Check]:
    expected = call.scenario.expected.ending
    if expected == ESCALATED:
        kinds = {event.kind for event in call.events}
        decided = "resumed" in kinds or call.ending in (HANDED_OFF, "error")
        finding = "resumed" if "resumed" in kinds else _in_words(call.ending)
        if "escalation" not in kinds:
            finding += "; no limit tripped"
        yield Check("ending", decided and "escalation" in kinds, finding)
        return
    finding = _in_words(call.ending)
    if call.ending != expected:
        finding += f"; expected: {_in_words(expected)}"
    yield Check("ending", call.ending == expected, finding)


def _in_words(ending: str) -> str:
    known = {HUNG_UP: "the caller hung up", "error": "the agent closed the call"}
    return known.get(ending, ending.replace("_", " "))
