"""Models that their vendors have announced an end for."""

import re
from datetime import date

from voice_supervisor._providers.profile import profile_named

_SOON_DAYS = 90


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
