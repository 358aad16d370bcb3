"""Wraps a provider in faults: those that a test scripts, or that the settings ask for."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, overload

from livekit.agents import llm, stt, tts

from voice_supervisor._base.fault_kinds import Fault
from voice_supervisor._base.log import log
from voice_supervisor._base.records import Modality
from voice_supervisor._config.settings import Settings, SettingsError, variable

from .faulty_llm import FaultyLLM
from .faulty_realtime import FaultyRealtime
from .faulty_stt import FaultySTT
from .faulty_tts import FaultyTTS

Names = Callable[[Modality], Iterable[str]]


def inject_faults(plugin: Any, *, modality: Modality, name: str, settings: Settings) -> Any:
    rules = [rule for rule in settings.faults if rule.matches(modality, name)]
    if not rules:
        return plugin
    log.warning(
        f"FAULTS ARE ON: this provider will fail on purpose; unset {variable('faults')} to stop it",
        modality=modality,
        provider=name,
        faults=[str(rule) for rule in rules],
    )
    return with_faults(plugin, *(rule.fault for rule in rules))


def check_faults(settings: Settings, names: Names) -> None:
    """For a worker, which does not start with a fault that would never be met."""
    for problem in _unmatched(settings, names):
        raise SettingsError(problem)
    if settings.faults:
        faults = [str(rule) for rule in settings.faults]
        log.warning("FAULTS ARE ON: every call on this worker will meet them", faults=faults)


def report_unmatched_faults(settings: Settings, names: Names) -> None:
    """For a call, which goes on: a later agent may bring the one."""
    for problem in _unmatched(settings, names):
        log.error("fault_unmatched", cause=problem)


def _unmatched(settings: Settings, names: Names) -> Iterator[str]:
    for position, rule in enumerate(settings.faults, start=1):
        known = list(names(rule.modality))
        if not any(rule.matches(rule.modality, name) for name in known):
            yield (
                f"{variable('faults')}: fault {position} matches no {rule.modality.upper()} "
                f"provider; the chain has {', '.join(known) or 'none'}"
            )


@overload
def with_faults(provider: stt.STT[Any], *faults: Fault) -> FaultySTT: ...
@overload
def with_faults(provider: llm.LLM[Any], *faults: Fault) -> FaultyLLM: ...
@overload
def with_faults(provider: tts.TTS[Any], *faults: Fault) -> FaultyTTS: ...
@overload
def with_faults(provider: llm.RealtimeModel, *faults: Fault) -> FaultyRealtime: ...
def with_faults(
    provider: object, *faults: Fault
) -> FaultySTT | FaultyLLM | FaultyTTS | FaultyRealtime:
    """Wrap a LiveKit STT, LLM, TTS or realtime model, real or fake, so that it fails as scripted.

    The wrapper has `wrapped` (the provider), `requests` (how many have begun), `open` (how many
    are still running) and `faults`, a list that may be changed mid-call. A change applies to
    later requests, and at once to an open STT stream, where `after` then counts from the change.
    The faults "bad-tool-json" and "unknown-tool" take the place of the whole reply, while
    "tool-markup" spoils only a reply that calls a tool. A realtime model's request is one
    reply, and its `open` counts sessions.
    """
    if isinstance(provider, stt.STT):
        return FaultySTT(provider, faults)
    if isinstance(provider, llm.LLM):
        return FaultyLLM(provider, faults)
    if isinstance(provider, tts.TTS):
        return FaultyTTS(provider, faults)
    if isinstance(provider, llm.RealtimeModel):
        return FaultyRealtime(provider, faults)
    given = type(provider).__name__
    raise TypeError(f"with_faults() takes a LiveKit STT, LLM, TTS or realtime model, not {given}")
