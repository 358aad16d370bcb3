"""Whether a first choice that works is slow enough to lose turns to its backup."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from livekit.agents import DEFAULT_API_CONNECT_OPTIONS

from voice_supervisor._config.settings import Settings, variable
from voice_supervisor._modalities.realtime.succession import UNRACED
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.repeatable import is_repeatable
from voice_supervisor_policies.race.hedging import LatencyEstimate, timeouts_for

from .findings import Finding, about
from .providers import Checked, ask
from .stopwatch import Wait

_SAMPLES = 3
_MARGIN = 1.5


async def check_pace(chain: Sequence[Checked], settings: Settings, timeout: float) -> list[Finding]:
    """Calls learn to wait for a slow first choice, but only once it has lost a turn."""
    able = [
        (one.candidate, one.wait) for one in chain if one.wait and not one.candidate.last_resort
    ]
    if len(able) < 2:
        return []
    (first, wait), (backup, backups_wait) = able[:2]
    if not is_hedged(first):
        return []
    chosen = settings._set_for(first.modality) | first.own_limits
    patience = _patience(first, chosen)

    if wait.life <= patience or not backups_wait.is_timed:
        return []

    # Each first request also paid for a connection, which a call keeps warm.
    answers = [wait, *[await ask(first, timeout) for _ in range(_SAMPLES - 1)]]
    beaten_at = patience  # a late realtime model is dropped, and not raced
    if first.modality != "realtime":
        again = await ask(backup, timeout)
        beaten_at += (again if isinstance(again, Wait) else backups_wait).output
    late = (each for each in answers if isinstance(each, Wait) and each.life > patience)
    lost = [each.output for each in late if each.output > beaten_at]
    if 2 * len(lost) < _SAMPLES:
        return []
    is_raced = first.modality != "realtime" and chosen.get("hedge_after") != "off"
    limit = "hedge_after" if is_raced else "swap_after"
    name = f"its {limit}" if limit in first.own_limits else variable(f"{first.modality}_{limit}")
    text = (
        f"would at first be outrun by {backup.name}, which starts after {patience:.2g} s; "
        f"to keep every turn, set {name} to {math.ceil(_MARGIN * max(lost))}s"
    )
    return [about(first, "warn", text)]


def is_hedged(candidate: Candidate) -> bool:
    if candidate.modality == "llm":
        return is_repeatable(candidate, tools=(), arguments={})
    return candidate.repeatable is not False


def check_repeatable(candidate: Candidate) -> list[Finding]:
    """An LLM that is not known to be safe to ask twice has no cover for a hang."""
    if candidate.plugin is None or candidate.repeatable is not None or is_hedged(candidate):
        return []
    text = (
        "may run tools itself, so no backup answers while it hangs; "
        "if it only asks a model, list it as Provider(..., repeatable=True)"
    )
    return [about(candidate, "warn", text)]


def _patience(first: Candidate, chosen: Mapping[str, Any]) -> float:
    """For how long a call that knows nothing of it waits, before another provider is used."""
    limits = timeouts_for(
        LatencyEstimate(),
        weight=1.0,
        hedge_after=chosen.get("hedge_after", "auto"),
        swap_after=chosen.get("swap_after"),
        deadline=chosen.get("turn_deadline"),
        session_timeout=DEFAULT_API_CONNECT_OPTIONS.timeout,
    )
    if first.modality == "realtime":
        return limits.swap + (0.0 if "swap_after" in chosen else UNRACED)
    if chosen.get("hedge_ratio") == 0 and limits.grace is None:
        return limits.swap
    return limits.rare if first.modality == "tts" else limits.late
