"""Faults by name: `modality/provider=kind?option=value&option=value`."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import cast

from voice_supervisor._base.fault_kinds import PLUGIN_KINDS, Fault, FaultKind
from voice_supervisor._base.records import MODALITIES, Modality

from . import values

_RULE = re.compile(r"(\w+)\s*(?:/\s*([\w./:@+#-]+)\s*)?=\s*([\w-]+)\s*(?:\?(.*))?")
_FORM = "write modality/provider=kind, as in llm/groq=hang, with commas between faults"
_ENDLESS = 10**18


@dataclass(frozen=True)
class FaultRule:
    modality: Modality
    provider: str
    """A provider's name, or its start up to a slash. Empty for all of them."""
    fault: Fault
    text: str

    def matches(self, modality: Modality, name: str) -> bool:
        start = re.escape(self.provider) + "($|[/#])" if self.provider else ""
        return modality == self.modality and bool(re.match(start, name, re.IGNORECASE))

    def __str__(self) -> str:
        return self.text


def parse_rules(value: object) -> tuple[FaultRule, ...]:
    rules = []
    for position, item in enumerate(values.items(value), start=1):
        if str(item).lower() not in ("off", "none", "false"):
            with values.within(f"fault {position}"):
                rules.append(_parse(str(item)))
    return tuple(rules)


def _parse(text: str) -> FaultRule:
    if not (parts := _RULE.fullmatch(text)):
        raise ValueError(_FORM)
    modality = parts[1].lower()
    kind = parts[3].lower().replace("_", "-")
    if modality not in MODALITIES:
        raise ValueError("begin with stt, llm, tts or realtime, as in llm/groq=hang")
    if kind not in PLUGIN_KINDS:
        raise ValueError(f"no such kind; {values.suggestion(kind, PLUGIN_KINDS)}")
    fault = Fault(cast("FaultKind", kind), **values.options(parts[4] or "", _option))
    fault.check_modality(modality)
    return FaultRule(cast("Modality", modality), (parts[2] or "").rstrip("/"), fault, text)


def _option(name: str, value: str) -> object:
    if name not in ("after", "requests", "seconds"):
        raise ValueError("the options are after, requests, seconds")
    return _requests(value) if name == "requests" else values.duration_or_zero(value)


def _requests(text: str) -> Collection[int]:
    if match := re.fullmatch(r"\s*(\d{1,9})\s*(-\s*(\d{1,9})?\s*)?", text):
        first = int(match[1])
        last = int(match[3] or _ENDLESS) if match[2] else first
        if 1 <= first <= last:
            return range(first, last + 1)
    raise ValueError("count from 1, and write 2, 2-4 or 2-")
