"""Wraps a provider in the faults that a test scripts, or that the `FAULTS` setting asks for.

It also checks that each fault in the setting names a provider, since a rehearsal whose fault is
never met would seem to have passed.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, overload

from livekit.agents import llm, stt, tts

from voice_supervisor._base.fault_kinds import Fault
from voice_supervisor._base.log import log
from voice_supervisor._base.records import Modality
from voice_supervisor._config.settings import Settings, SettingsError, variable_name

from .faulty_llm import FaultyLLM
from .faulty_realtime import FaultyRealtime
from .faulty_stt import FaultySTT
from .faulty_tts import FaultyTTS

ProviderNames = Callable[[Modality], Iterable[str]]
"""Gives the names of a modality's providers."""


def inject_faults(plugin: Any, *, modality: Modality, name: str, settings: Settings) -> Any:
    """Return the plugin wrapped in the faults that the settings have for it, or else as it is."""
    rules = [rule for rule in settings.faults if rule.matches(modality, name)]
    if not rules:
        return plugin
    log.warning(
        "FAULTS ARE ON: this provider will fail on purpose; "
        f"unset {variable_name('faults')} to stop it",
        modality=modality,
        provider=name,
        faults=[str(rule) for rule in rules],
    )
    return with_faults(plugin, *(rule.fault for rule in rules))


def check_fault_settings(settings: Settings, names: ProviderNames) -> None:
    """Raise `SettingsError` for a fault that matches no provider, so that no worker starts."""
    problem = next(_describe_unmatched(settings, names), None)
    if problem:
        raise SettingsError(problem)
    if settings.faults:
        faults = [str(rule) for rule in settings.faults]
        log.warning("FAULTS ARE ON: every call on this worker will meet them", faults=faults)


def report_unmatched_faults(settings: Settings, names: ProviderNames) -> None:
    """Log each fault that matches no provider.

    The call goes on, since a later agent in it may bring a provider that does match.
    """
    for problem in _describe_unmatched(settings, names):
        log.error("fault_unmatched", cause=problem)


def _describe_unmatched(settings: Settings, names: ProviderNames) -> Iterator[str]:
    """Yield a message for each fault in the settings that matches no provider."""
    for position, rule in enumerate(settings.faults, start=1):
        known = list(names(rule.modality))
        if not any(rule.matches(rule.modality, name) for name in known):
            yield (
                f"{variable_name('faults')}: fault {position} matches no {rule.modality.upper()} "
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

    Args:
        provider: The model to wrap. It serves each request as far as the faults allow.
        *faults: What goes wrong. A request meets the first fault that hits it. A retry is a
            request of its own, and so is an STT stream. A realtime model's request is one reply.
            "bad-tool-json" and "unknown-tool" take the place of the whole reply, while
            "tool-markup" spoils only a reply that calls a tool.

    Returns:
        A model of the same kind, with these attributes:

        - `wrapped`: the provider.
        - `requests`: how many requests have begun.
        - `open`: how many are still running. For a realtime model it counts sessions.
        - `faults`: a list that may be changed mid-call. A change applies to later requests, and
          at once to an open STT stream, where `after` then counts from the change.

    Raises:
        TypeError: If `provider` is none of those models.
        ValueError: If a fault is not one for that kind of model.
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
