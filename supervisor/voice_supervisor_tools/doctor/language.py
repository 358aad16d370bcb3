"""Checks that each STT and voice is fit for the call's language."""

from voice_supervisor._preflight import Preflight
from voice_supervisor._providers.candidate import Candidate

from .findings import Finding, about


def name_language(inspection: Preflight) -> Finding:
    if chosen := inspection.configured.language:
        return Finding("ok", "Language", chosen)
    if found := inspection.callers_language:
        return Finding("ok", "Language", f"{found}, taken from the first providers")
    return Finding("ok", "Language", "none is set, so each provider keeps its own")


def check_language(candidate: Candidate, inspection: Preflight) -> list[Finding]:
    wanted = inspection.language.wanted_by(candidate) or inspection.callers_language
    if not wanted or candidate.plugin is None or candidate.modality not in ("stt", "tts"):
        return []
    if not candidate.speaks(wanted):
        result = "name another" if candidate.speaks_language else "so it is tried last"
        return [about(candidate, "warn", f"cannot speak {wanted}, {result}")]
    if (own := candidate.reported_language) and own.language != wanted.language:
        text = f"is set to {own}, but the call is in {wanted}; set its own language"
        return [about(candidate, "warn", text)]
    return []
