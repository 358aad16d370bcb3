"""Prometheus metrics, in prometheus-client's default registry.

Under `SupervisedServer` they are kept in the worker's process, so they outlive every call. The
usual way, files under PROMETHEUS_MULTIPROC_DIR, works too, but a process for each call leaves
files for each call, and every scrape reads them all.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import NamedTuple, get_args

from livekit.agents import CloseReason
from prometheus_client import Counter, Gauge, Histogram

from voice_supervisor.plugin_api.observer import in_worker, mask, records

_MOST_PROVIDERS = 64
_LONGEST_NAME = 100

_COUNTERS = {
    "attempts": ("Requests to providers, cancelled ones too.", "modality provider outcome"),
    "failures": ("Attempts that failed or were outrun.", "modality provider kind"),
    "hedges": ("Attempts started beside one that was still running.", "modality provider"),
    "swaps": ("Changes of provider within a call.", "modality from_provider to_provider"),
    "lost_turns": ("Turns that no provider could serve.", "modality"),
    "escalations": ("Limits that tripped.", "modality limit"),
    "escalations_ended": ("What became of escalations.", "modality outcome"),
    "crashes": ("Calls whose process died with the caller still there.", ""),
    "crashes_ended": ("What became of their callers.", "outcome"),
    "notices": ("Recorded notices that were played.", "notice"),
    "calls_ended": ("Supervised calls that have ended.", "reason"),
}
_METRICS: dict[str, Counter | Gauge | Histogram] = {
    **{
        name: Counter(f"voice_supervisor_{name}", text, labels.split())
        for name, (text, labels) in _COUNTERS.items()
    },
    "provider_up": Gauge(
        "voice_supervisor_provider_up",
        "0 from when a provider is benched until it answers again.",
        ["modality", "provider"],
        multiprocess_mode="mostrecent",  # not "live": the end of a call is no recovery
    ),
    "silence": Histogram(
        "voice_supervisor_silence_seconds",
        "How long a caller waited for any sound after speaking.",
        buckets=(0.5, 0.75, 1, 1.5, 2, 2.5, 3, 4, 6, 10),
    ),
}

# Prometheus sees no increase in a series that first appears at 1.
_KNOWN_SERIES: list[tuple[str, list[Iterable[str]]]] = [
    ("lost_turns", [records.MODALITIES]),
    ("escalations", [records.MODALITIES, {*get_args(records.Limit)} - {"drain_timeout"}]),
    ("escalations", [["worker"], ["drain_timeout"]]),
    ("escalations_ended", [(*records.MODALITIES, "worker"), get_args(records.EscalationOutcome)]),
    ("crashes_ended", [get_args(records.CrashOutcome)]),
    ("notices", [get_args(records.Notice)]),
    ("calls_ended", [("handed_off", *(reason.value for reason in CloseReason))]),
]

_providers: set[str] = set()


class _Change(NamedTuple):
    metric: str
    labels: dict[str, str]
    value: float = 1


def observer() -> Callable[[records.Record], None]:
    for name, values in _KNOWN_SERIES:
        for labels in product(*values):
            _METRICS[name].labels(*labels)
    return _observe


def _observe(record: records.Record) -> None:
    changes = [
        change._replace(labels={name: mask(value) for name, value in change.labels.items()})
        for change in _changes(record)
    ]
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:  # then LiveKit serves only what is in its files
        _apply(changes)
    else:
        in_worker(_apply, changes)


def _changes(record: records.Record) -> Iterator[_Change]:
    def of(*fields: str) -> dict[str, str]:
        return {field: getattr(record, field) for field in fields}

    match record:
        case records.Attempt():
            yield _Change("attempts", of("modality", "provider", "outcome"))
            if record.hedge:
                yield _Change("hedges", of("modality", "provider"))
            if record.outcome in ("failed", "outrun"):
                yield _Change("failures", of("modality", "provider", "kind"))
            if record.outcome == "served":
                yield _Change("provider_up", of("modality", "provider"), 1)
        case records.Recovery():
            yield _Change("provider_up", of("modality", "provider"), 1)
        case records.Benched():
            yield _Change("provider_up", of("modality", "provider"), 0)
        case records.Swap():
            yield _Change("swaps", of("modality", "from_provider", "to_provider"))
        case records.LostTurn():
            yield _Change("lost_turns", of("modality"))
        case records.Incident():
            yield _Change("escalations", of("modality", "limit"))
        case records.EscalationEnded(incident=incident):
            yield _Change("escalations_ended", {"modality": incident.modality, **of("outcome")})
        case records.Crash():
            yield _Change("crashes", {})
        case records.CrashEnded():
            yield _Change("crashes_ended", of("outcome"))
        case records.NoticePlayed():
            yield _Change("notices", of("notice"))
        case records.Silence():
            yield _Change("silence", {}, record.seconds)
        case records.CallSummary():
            yield _Change("calls_ended", of("reason"))


def _apply(changes: list[_Change]) -> None:
    for name, labels, value in changes:
        bounded = {k: _bounded(v) if k.endswith("provider") else v for k, v in labels.items()}
        match _METRICS[name].labels(**bounded) if labels else _METRICS[name]:
            case Counter() as counter:
                counter.inc(value)
            case Gauge() as gauge:
                gauge.set(value)
            case Histogram() as histogram:
                histogram.observe(value)


def _bounded(provider: str) -> str:
    """Every other label has a fixed set of values, but an application may name one per tenant."""
    provider = provider[:_LONGEST_NAME]
    if len(_providers) < _MOST_PROVIDERS:
        _providers.add(provider)
    return provider if provider in _providers else "other"
