"""`doctor`'s warning that a vendor will soon retire a model, or has already done so."""

import asyncio
import re
from contextlib import suppress
from datetime import date

from voice_supervisor._livekit.optional import unwrap
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.profile import profile_named

# A retirement that is further off than this is not mentioned.
_WARNING_DAYS = 90
_SNAPSHOT_SUFFIX = re.compile(r"-\d{4}-\d\d-\d\d$")  # as in gpt-4o-2024-08-06


async def fetch_retirement_date(candidate: Candidate, timeout: float) -> date | None:
    """Ask the vendor's API when a provider's model retires. Return None if it does not say."""
    # A restricted key, or a server that is only compatible with the vendor's, may list no models.
    with suppress(Exception):
        return await asyncio.wait_for(
            candidate.profile.announced_end(unwrap(candidate.plugin)), timeout
        )
    return None


def retirement_warning(vendor: str, model: str, announced: date | None, today: date) -> str | None:
    """Return a warning if a model's retirement is near or past.

    `announced` is the date from the vendor's API, which overrides the one in the vendor's profile.
    """
    family = _SNAPSHOT_SUFFIX.sub("", model)
    known, advice = profile_named(vendor).retirements.get(family, (None, "name another"))
    retires_on = announced or known
    if retires_on is None:
        return None

    days = (retires_on - today).days
    if days > _WARNING_DAYS:
        return None
    if days < 0:
        return f"the model was retired on {retires_on}; {advice}"
    when = {0: "today", 1: "tomorrow"}.get(days, f"in {days} days")
    return f"the model retires on {retires_on}, {when}; {advice}"
