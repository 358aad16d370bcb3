"""Checks each provider, and then what is left of its chain."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from datetime import date
from typing import Any

from livekit.agents import APIConnectOptions, llm

from voice_supervisor._base.records import PIPELINE, Modality
from voice_supervisor._base.tasks import now
from voice_supervisor._config.settings import Settings, variable
from voice_supervisor._livekit.optional import unwrap
from voice_supervisor._providers.building import UnavailableProvider
from voice_supervisor._providers.candidate import Candidate, one_language
from voice_supervisor._providers.configured import ConfiguredChains
from voice_supervisor._providers.diagnosis import Diagnosis, diagnose
from voice_supervisor._providers.profile import profile_named, profiles
from voice_supervisor_policies.failures import Kind

from .findings import Finding, fatal
from .probes import PROBES, converse

_CLOSE_DEADLINE = 2.0
_SOON_DAYS = 90
_PROBLEMS = {
    Kind.AUTH: "bad key, or a key without access",
    Kind.CREDIT: "no credit",
    Kind.MODEL: "no such model; it may be misspelt or retired",
    Kind.RATE_LIMIT: "rate limited",
    Kind.CONNECTION: "unreachable",
    Kind.TIMEOUT: "no answer",
    Kind.EMPTY: "empty answer",
    Kind.SERVER: "the provider is in trouble",
    Kind.CRASH: "the plugin failed",
}


@dataclass(frozen=True)
class _Checked:
    candidate: Candidate
    findings: list[Finding]

    @property
    def works(self) -> bool:
        return all(finding.level != "fail" for finding in self.findings)


async def check_chains(settings: Settings, *, timeout: float, today: date) -> list[Finding]:
    chains = ConfiguredChains.of(settings)
    modalities: Sequence[Modality] = (
        ("realtime", *PIPELINE) if chains.entries["realtime"] else PIPELINE
    )
    built = [each for m in modalities for each in _build(m, chains.entries[m], settings.language)]
    checked = await asyncio.gather(*(_check(each, settings, timeout, today) for each in built))
    working = {
        m: [one.candidate for one in checked if one.works and one.candidate.modality == m]
        for m in modalities
    }
    findings = []
    for modality in modalities:
        findings += [
            f for one in checked if one.candidate.modality == modality for f in one.findings
        ]
        findings += _judge_chain(modality, chains, working)
    if chains.left_out:
        findings.append(Finding("warn", "Pipeline", chains.left_out))
    return findings


def _build(modality: Modality, specs: Sequence[object], language: str | None) -> list[Candidate]:
    candidates: list[Candidate] = []
    for spec in specs:
        candidate = Candidate(modality, spec)
        candidate.build([other.name for other in candidates], language)
        candidates.append(candidate)
    return candidates


def _judge_chain(
    modality: Modality, chains: ConfiguredChains, working: Mapping[Modality, list[Candidate]]
) -> list[Finding]:
    subject, setting = modality.upper(), variable(f"{modality}_providers")
    named, is_spare = chains.entries[modality], modality in chains.spares
    models = working.get("realtime", [])
    is_voice = modality == "tts" and any(not m.plugin.capabilities.audio_output for m in models)
    if is_voice and not working[modality] and (is_spare or not named):
        text = f"a realtime model gives only text, and has no voice; set {setting}"
        return [Finding("warn", subject, text)]
    if not named:
        return [] if is_spare else [Finding("ok", subject, "off")]
    if not (serving := working[modality]):
        if is_spare:
            return [Finding("warn", subject, "no provider works, so there is no last resort")]
        return [fatal(subject, "no provider works")]

    if modality == "realtime" and all(working[stage] for stage in PIPELINE):
        serving = [*serving, *working["llm"]]
    elif modality != "realtime" and models and not is_voice:
        return []  # it is a backup itself
    if len(serving) == 1:
        fix = f"add one to {setting}" if len(named) == 1 else "only one provider works"
        return [Finding("warn", subject, f"no backup; {fix}")]
    if len({(candidate.vendor, candidate.host) for candidate in serving}) == 1:
        text = f"only one vendor, so one outage takes them all; add another to {setting}"
        return [Finding("warn", subject, text)]
    return []


async def _check(candidate: Candidate, settings: Settings, timeout: float, today: date) -> _Checked:
    subject = f"{candidate.modality.upper()} {candidate.name}"
    if error := candidate.build_error:
        # A worker skips a provider that has no key, but will not start with one that is misnamed.
        stops_calls = not isinstance(error, UnavailableProvider)
        return _Checked(candidate, [Finding("fail", subject, str(error), stops_calls)])
    try:
        answer, announced = await asyncio.gather(
            _ask(candidate, timeout), _shutdown_date(candidate, timeout)
        )
    finally:
        await _close(candidate)

    if isinstance(answer, Diagnosis):
        findings = [Finding("fail", subject, _explain(answer))]
    elif answer > (
        deadline := candidate.limits(settings._limits_for(candidate.modality)).turn_deadline
    ):
        text = f"answered in {answer:.2f} s, past the turn deadline of {deadline:g} s"
        findings = [Finding("warn", subject, text)]
    else:
        findings = [Finding("ok", subject, f"answered in {answer:.2f} s")]
    if (language := one_language(settings.language)) and not candidate.speaks(language):
        findings.append(Finding("warn", subject, f"cannot speak {language}, so it is tried last"))
    if warning := retirement(candidate.vendor, candidate.plugin.model, announced, today):
        findings.append(Finding("warn", subject, warning))
    return _Checked(candidate, findings)


async def _ask(candidate: Candidate, timeout: float) -> float | Diagnosis:
    started, options = now(), APIConnectOptions(max_retry=0, timeout=timeout)
    async with AsyncExitStack() as afterwards:  # a session's closing is no part of the wait
        try:
            async with asyncio.timeout(timeout):
                if candidate.modality == "realtime":
                    session = candidate.plugin.session()
                    afterwards.push_async_callback(_close, session)
                    await converse(session, candidate.profile)
                else:
                    await PROBES[candidate.modality](candidate.plugin, options)
        except Exception as error:
            return diagnose(error, candidate.profile)
        return now() - started


async def _close(opened: Candidate | llm.RealtimeSession[Any]) -> None:
    with suppress(Exception):  # a session may raise its failure again
        await asyncio.wait_for(opened.aclose(), _CLOSE_DEADLINE)


async def _shutdown_date(candidate: Candidate, timeout: float) -> date | None:
    with suppress(Exception):  # a restricted key, or a compatible server, may list no models
        return await asyncio.wait_for(
            candidate.profile.announced_end(unwrap(candidate.plugin)), timeout
        )
    return None


def _explain(diagnosis: Diagnosis) -> str:
    texts = (each for profile in profiles() for each in profile.explanations.items())
    by_code = (text for code, text in texts if code in diagnosis.cause)
    by_kind = _PROBLEMS.get(diagnosis.failure.kind, "request refused; check the options")
    return f"{next(by_code, by_kind)} ({diagnosis.cause})"


def retirement(vendor: str, model: str, announced: date | None, today: date) -> str | None:
    """A warning, if the model's end is near or past. What a vendor's API says comes first."""
    family = re.sub(r"-\d{4}-\d\d-\d\d$", "", model)
    known, advice = profile_named(vendor).retirements.get(family, (None, "name another"))
    if (end := announced or known) is None or (days := (end - today).days) > _SOON_DAYS:
        return None
    if days < 0:
        when = f"was retired on {end}"
    else:
        when = f"retires on {end}, " + {0: "today", 1: "tomorrow"}.get(days, f"in {days} days")
    return f"the model {when}; {advice}"
