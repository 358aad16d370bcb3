"""Lays a call out as lanes of marks. Times are seconds since the line opened."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from voice_supervisor._base.records import Modality
from voice_supervisor_tools.rehearsal.simulator import voices
from voice_supervisor_tools.rehearsal.simulator.audio import RATE
from voice_supervisor_tools.rehearsal.simulator.record import CallRecord
from voice_supervisor_tools.rehearsal.simulator.stack import PROVIDERS, Provider, Stack
from voice_supervisor_tools.rehearsal.simulator.verdict import silences

_NOTICEABLE = 1.0
_CALLERS_PAUSE = 3.0  # the most that the caller takes to go on after an answer
_INSTANT = 0.05
_BREATH = 0.6  # between words that are shown as one phrase
_ATTEMPTS = {
    "served": "served",
    "failed": "failed",
    "outrun": "overtaken",
    "cancelled": "cancelled",
    "silent": "no words",
}
_MOMENTS = {
    "tool": ("tool", "{text}"),
    "lost_turn": ("lost", "lost turn"),
    "escalation": ("escalation", "limit trips"),
    "hook": ("hook", "{text}"),
    "hook_failed": ("lost", "hook failed"),
    "pretended": ("hook", "would {text}"),
}


@dataclass(frozen=True)
class Mark:
    style: str
    start: float
    end: float
    text: str
    detail: str = ""
    """The whole story, where `text` is short for it."""


@dataclass(frozen=True)
class Lane:
    group: str
    name: str
    marks: tuple[Mark, ...]


@dataclass(frozen=True)
class Chart:
    duration: float
    lanes: tuple[Lane, ...]


def chart(call: CallRecord) -> Chart:
    lanes = [
        Lane("", "Caller", tuple(_questions(call))),
        Lane("", "Agent", (*_silences(call), *_phrases(call))),
    ]
    for modality, chain in call.scenario.stack.chains.items():
        for provider in chain:
            marks = *_outages(call, modality, provider), *_attempts(call, modality, provider)
            lanes.append(Lane(*_heading(call.scenario.stack, modality, provider), marks))
    for name, kinds in [
        ("Tools", ["tool"]),
        ("Budget", ["lost_turn", "escalation"]),
        ("Hooks", ["hook", "hook_failed", "pretended"]),
    ]:
        if marks := tuple(_moments(call, kinds)):
            lanes.append(Lane("", name, marks))
    return Chart(call.duration, tuple(lanes))


def _heading(stack: Stack, modality: Modality, provider: Provider) -> tuple[str, str]:
    group = "Model" if modality == "realtime" else modality.upper()
    if stack.name_of(provider, modality) == provider:
        return group, provider
    return group, ("first", "second")[PROVIDERS.index(provider)]


def _questions(call: CallRecord) -> Iterator[Mark]:
    for event in call.events:
        if event.kind == "said":
            seconds = len(voices.speak(event.text, "caller")) / RATE
            yield Mark("caller", event.at, event.at + seconds, event.text)


def _phrases(call: CallRecord) -> list[Mark]:
    marks: list[Mark] = []
    for sound in call.sounds:
        style = "notice" if sound.is_notice else sound.source
        last = marks[-1] if marks and not sound.is_notice else None
        if last and last.style == style and sound.start - last.end < _BREATH:
            marks[-1] = replace(last, end=sound.end, text=f"{last.text} {sound.text}")
        else:
            marks.append(Mark(style, sound.start, sound.end, sound.text))
    return marks


def _silences(call: CallRecord) -> Iterator[Mark]:
    goes_on = [call.duration, *(event.at for event in call.events if event.kind == "said")]
    for start, end in silences(call, _NOTICEABLE):
        too_long = end - start > call.scenario.expected.longest_silence
        is_callers = end - start < _CALLERS_PAUSE and any(abs(at - end) < _BREATH for at in goes_on)
        if is_callers and not too_long:
            continue
        yield Mark("too-long" if too_long else "silence", start, end, f"{end - start:.1f} s")


def _outages(call: CallRecord, modality: Modality, provider: Provider) -> Iterator[Mark]:
    for outage in call.scenario.outages:
        if outage.modality == modality and provider in outage.providers:
            for turn, (start, end) in enumerate(pairwise([*call.turn_starts, call.duration]), 1):
                if turn in outage.turns:
                    until = min(end, start + outage.lasts) if outage.lasts else end
                    yield Mark("outage", start, until, outage.fault.kind)


def _attempts(call: CallRecord, modality: Modality, provider: Provider) -> Iterator[Mark]:
    """The supervisor's own account, or without one, what the vendor saw."""
    attempts = [event for event in call.events if event.kind in _ATTEMPTS]
    name = call.scenario.stack.name_of(provider, modality)
    for event in attempts or call.requests:
        if event.modality != modality or not f"{event.provider}/".startswith(f"{name}/"):
            continue
        if event.kind == "request":
            style, text = ("failed", event.text) if event.text else ("served", "asked")
        else:
            style = event.kind
            text = event.text if event.kind == "failed" else _ATTEMPTS[event.kind]
        status = re.match(r"HTTP \d+", text)
        start = event.at - event.duration
        detail = f"{event.provider}: {text}"
        yield Mark(style, start, event.at, status[0] if status else text, detail)


def _moments(call: CallRecord, kinds: list[str]) -> Iterator[Mark]:
    events = [event for event in call.events if event.kind in kinds]
    for previous, event in zip([None, *events], events, strict=False):
        has_pretended = previous and previous.kind == "pretended"
        if event.kind == "hook" and has_pretended and event.duration < _INSTANT:
            continue  # a ready-made handoff, which has just said what it would do
        style, text = _MOMENTS[event.kind]
        start = event.at - event.duration
        yield Mark(style, start, event.at, text.format(text=event.text), event.text)
