"""Models that their vendors have announced an end for."""

from __future__ import annotations

import re
from datetime import date

_SOON_DAYS = 90

# As announced by 2026-12-25. What a vendor's API says of a model comes first.
_ENDS = {
    (vendor, model): (end, advice)
    for vendor, models, end, advice in [
        ("groq", "llama-3.3-70b-versatile", date(2026, 8, 16), "use groq/openai/gpt-oss-120b"),
        ("openai", "gpt-4o-mini-tts tts-1 tts-1-hd", date(2027, 1, 6), "name another vendor"),
        ("openai", "gpt-4.1 gpt-4.1-mini gpt-4o gpt-4o-mini", date(2027, 1, 14), None),
        ("openai", "gpt-4o-mini-transcribe whisper-1", date(2027, 2, 26), "use gpt-transcribe"),
    ]
    for model in models.split()
}


def retirement(vendor: str, model: str, announced: date | None, today: date) -> str | None:
    """A warning, if the model's end is near or past."""
    family = re.sub(r"-\d{4}-\d\d-\d\d$", "", model)
    known, advice = _ENDS.get((vendor, family), (None, None))
    if (end := announced or known) is None or (days := (end - today).days) > _SOON_DAYS:
        return None
    if days < 0:
        when = f"was retired on {end}"
    else:
        when = f"retires on {end}, " + {0: "today", 1: "tomorrow"}.get(days, f"in {days} days")
    return f"the model {when}; {advice or 'name another'}"
