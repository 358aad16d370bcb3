"""Checks and shows addresses, which may hold credentials."""

import re
from collections.abc import Collection
from urllib.parse import SplitResult, urlsplit

from .secrets import MASK


def split(url: str, schemes: Collection[str]) -> SplitResult | None:
    """The parts of an address that has one of these schemes, a host and no bad port."""
    try:
        parts = urlsplit(url)
        return parts if parts.scheme in schemes and parts.hostname and parts.port != 0 else None
    except ValueError:  # its message quotes the part that it could not read
        return None


def masked(url: str) -> str:
    """Without its credentials and its query, even if it is malformed."""
    return re.sub(r"\?.*", f"?{MASK}", re.sub(r"://.*@", f"://{MASK}@", url))
