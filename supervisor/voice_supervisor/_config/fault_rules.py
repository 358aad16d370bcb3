"""Faults by name: `modality/provider=kind?option=value&option=value`."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, cast

from voice_supervisor._base.records import MODALITIES, Modality
from voice_supervisor._config.values import did_you_mean

from . import values

_RULE = re.compile(r"(\w+)\s*(?:/\s*([\w./:@+#-]+)\s*)?=\s*([\w-]+)\s*(?:\?(.*))?")
_FORM = "write modality/provider=kind, as in llm/groq=hang, with commas between faults"
_ENDLESS = 10**18


@dataclass(frozen=True)
class Rule:
    modality: Modality
    provider: str
    """A provider's name, or its start up to a slash. Empty for all of them."""
    fault: Any
    """A `testing.Fault`. The kit is imported only where there are rules."""
    text: str

    def matches(self, modality: Modality, name: str) -> bool:
        start = re.escape(self.provider) + "($|[/#])" if self.provider else ""
        return modality == self.modality and bool(re.match(start, name, re.IGNORECASE))

    def __str__(self) -> str:
        return self.text


def parse_rules(value: object) -> tuple[Rule, ...]:
    rules = []
    for position, item in enumerate(values.items(value), start=1):
        if str(item).lower() in ("off", "none", "false"):
            continue
        try:
            rules.append(_parse(str(item)))
        except ValueError as error:
            raise ValueError(f"fault {position}: {error}") from None
    return tuple(rules)


def _parse(text: str) -> Rule:
    from voice_supervisor._base.fault_kinds import KINDS, Fault, FaultKind

    if not (parts := _RULE.fullmatch(text)):
        raise ValueError(_FORM)
    modality, kind = parts[1].lower(), parts[3].lower().replace("_", "-")
    if modality not in MODALITIES:
        raise ValueError("begin with stt, llm or tts, as in llm/groq=hang")
    if kind not in KINDS:
        close = did_you_mean(kind, KINDS)
        fix = f"did you mean {close}?" if close else f"use one of {', '.join(KINDS)}"
        raise ValueError(f"no such kind; {fix}")
    fault = Fault(cast("FaultKind", kind), **_options(parts[4] or ""))
    fault.check_modality(modality)
    return Rule(cast("Modality", modality), (parts[2] or "").rstrip("/"), fault, text)


def _options(query: str) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for pair in filter(str.strip, query.split("&")):
        name, _, value = pair.partition("=")
        if (name := name.strip().lower()) not in _OPTIONS:
            raise ValueError(f"the options are {', '.join(_OPTIONS)}")
        if name in options:
            raise ValueError(f"{name} is given twice; remove one")
        try:
            options[name] = _OPTIONS[name](value)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return options


def _requests(text: str) -> Collection[int]:
    if match := re.fullmatch(r"\s*(\d{1,9})\s*(-\s*(\d{1,9})?\s*)?", text):
        first = int(match[1])
        last = int(match[3] or _ENDLESS) if match[2] else first
        if 1 <= first <= last:
            return range(first, last + 1)
    raise ValueError("count from 1, and write 2, 2-4 or 2-")


_OPTIONS: dict[str, Callable[[str], object]] = {
    "after": values.duration_or_zero,
    "requests": _requests,
    "seconds": values.duration_or_zero,
}
