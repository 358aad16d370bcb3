"""Checks each provider, and then what is left of its chain."""

import asyncio
from collections.abc import Mapping, Sequence
from datetime import date

from voice_supervisor._base.records import PIPELINE, Modality
from voice_supervisor._preflight import Preflight
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.configured import ConfiguredChains

from .findings import Finding, fatal
from .language import check_language, name_language
from .pace import check_pace, check_repeatable
from .probes import clip
from .providers import Checked, check_provider, close


async def check_chains(inspection: Preflight, *, timeout: float, today: date) -> list[Finding]:
    configured = inspection.configured
    settings = inspection.settings
    modalities: Sequence[Modality] = (
        ("realtime", *PIPELINE) if inspection.chains["realtime"] else PIPELINE
    )

    async def check_chain(chain: list[Candidate]) -> tuple[list[Checked], list[Finding]]:
        checked = await asyncio.gather(
            *(check_provider(c, settings, timeout, today, is_first=c is chain[0]) for c in chain)
        )
        findings = [
            finding
            for one in checked
            for finding in (
                *one.findings,
                *check_language(one.candidate, inspection),
                *check_repeatable(one.candidate),
            )
        ]
        fit = [one for one in checked if one.candidate.speaks_language]
        return checked, findings + await check_pace(fit, settings, timeout)

    clip()  # before any clock is started
    try:
        results = await asyncio.gather(*(check_chain(inspection.chains[m]) for m in modalities))
    finally:  # a call would leave these to the application, but this process is about to end
        await asyncio.gather(*(close(c.instance) for c in inspection.candidates if c.instance))
    working = {
        modality: [one.candidate for one in checked if one.wait]
        for modality, (checked, _) in zip(modalities, results, strict=True)
    }
    findings = []
    for modality, (_, found) in zip(modalities, results, strict=True):
        findings += found + _judge_chain(modality, configured, working)
    if configured.left_out:
        findings.append(Finding("warn", "Pipeline", configured.left_out))
    return [*findings, name_language(inspection)]


def _judge_chain(
    modality: Modality, chains: ConfiguredChains, working: Mapping[Modality, list[Candidate]]
) -> list[Finding]:
    subject = modality.upper()
    setting = chains.source(modality)
    named = chains.entries[modality]
    is_spare = modality in chains.spares
    models = working.get("realtime", [])
    is_voice = modality == "tts" and any(not m.plugin.capabilities.audio_output for m in models)
    if is_voice and not working[modality] and (is_spare or not named):
        text = f"a realtime model gives only text, and has no voice; set {setting}"
        return [Finding("warn", subject, text)]
    if not named:
        text = "no chain; a model given only to session() is not checked"
        return [] if is_spare else [Finding("ok", subject, text if chains.is_in_code else "off")]
    if not (serving := working[modality]):
        if is_spare:
            return [Finding("warn", subject, "no provider works, so there is no last resort")]
        return [fatal(subject, "no provider works")]

    serving = [candidate for candidate in serving if candidate.speaks_language] or serving
    if modality == "realtime" and all(working[stage] for stage in PIPELINE):
        serving = [*serving, *working["llm"]]
    elif modality != "realtime" and models and not is_voice:
        return []  # it is a backup itself
    if len(serving) == 1 < len(working[modality]):
        return [Finding("warn", subject, f"no backup speaks the language; add one to {setting}")]
    if len(serving) == 1:
        fix = f"add one to {setting}" if len(named) == 1 else "only one provider works"
        return [Finding("warn", subject, f"no backup; {fix}")]
    if len({(candidate.vendor, candidate.host) for candidate in serving}) == 1:
        text = f"only one vendor ({serving[0].vendor}), so one outage takes them all"
        return [Finding("warn", subject, f"{text}; add another to {setting}")]
    return []
