"""Parses the `FAULTS` setting, which makes a staging worker's providers fail on purpose.

The setting is a list of rules of the form `modality/provider=kind?option=value&option=value`, such
as `llm/groq=slow?seconds=3`. The provider and the options may be left out. The `_faults` package
applies the rules to a call's providers.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import cast

from voice_supervisor._base.fault_kinds import PLUGIN_KINDS, Fault, FaultKind
from voice_supervisor._base.records import MODALITIES, Modality

from . import values

_RULE = re.compile(
    r"(?P<modality>\w+)\s*(?:/\s*(?P<provider>[\w./:@+#-]+)\s*)?"
    r"=\s*(?P<kind>[\w-]+)\s*(?:\?(?P<options>.*))?"
)
_REQUEST_RANGE = re.compile(r"\s*(?P<first>\d{1,9})\s*(?P<dash>-\s*(?P<last>\d{1,9})?\s*)?")
# The end of an open range such as `2-`. No call makes this many requests.
_LAST_REQUEST = 10**18


@dataclass(frozen=True)
class FaultRule:
    """One fault, and the providers that are to suffer it."""

    modality: Modality
    provider: str
    """A provider's name, or its start up to a slash. If empty, it matches every provider."""
    fault: Fault
    text: str
    """The rule as it was typed."""

    def matches(self, modality: Modality, name: str) -> bool:
        """Whether this rule applies to the provider with the given name, in any letter case."""
        if modality != self.modality:
            return False
        if not self.provider:
            return True
        return bool(re.match(re.escape(self.provider) + "($|[/#])", name, re.IGNORECASE))

    def __str__(self) -> str:
        return self.text


def parse_rules(value: object) -> tuple[FaultRule, ...]:
    """Parse a list of rules. An item such as `off` stands for no rule."""
    rules = []
    for position, item in enumerate(values.parse_list(value), start=1):
        if str(item).lower() not in ("off", "none", "false"):
            with values.error_prefix(f"fault {position}"):
                rules.append(_parse_rule(str(item)))
    return tuple(rules)


def _parse_rule(text: str) -> FaultRule:
    match = _RULE.fullmatch(text)
    if not match:
        raise ValueError(
            "write modality/provider=kind, as in llm/groq=hang, with commas between faults"
        )

    modality = match["modality"].lower()
    if modality not in MODALITIES:
        raise ValueError("begin with stt, llm, tts or realtime, as in llm/groq=hang")
    kind = match["kind"].lower().replace("_", "-")
    if kind not in PLUGIN_KINDS:
        raise ValueError(f"no such kind; {values.suggestion(kind, PLUGIN_KINDS)}")

    options = values.parse_options(match["options"] or "", _parse_option)
    fault = Fault(cast("FaultKind", kind), **options)
    fault.check_modality(modality)

    provider = (match["provider"] or "").rstrip("/")
    return FaultRule(cast("Modality", modality), provider, fault, text)


def _parse_option(name: str, value: str) -> object:
    if name == "requests":
        return _parse_request_range(value)
    if name in ("after", "seconds"):
        return values.duration_or_zero(value)
    raise ValueError("the options are after, requests, seconds")


def _parse_request_range(text: str) -> Collection[int]:
    """Parse which of a provider's requests are to fail, counting from 1: `2`, `2-4` or `2-`."""
    if match := _REQUEST_RANGE.fullmatch(text):
        first = int(match["first"])
        last = int(match["last"] or _LAST_REQUEST) if match["dash"] else first
        if 1 <= first <= last:
            return range(first, last + 1)
    raise ValueError("count from 1, and write 2, 2-4 or 2-")
