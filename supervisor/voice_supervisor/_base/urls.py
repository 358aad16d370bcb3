"""Validates and displays URLs from the settings, without revealing the credentials in them."""

import re
from collections.abc import Collection
from urllib.parse import SplitResult, urlsplit

from .secrets import MASK


def split(url: str, schemes: Collection[str]) -> SplitResult | None:
    """Return a URL's parts, or None unless it has one of `schemes`, a host and no bad port."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in schemes and parts.hostname and parts.port != 0
    except ValueError:  # The error is dropped, since its message quotes part of the URL.
        return None
    return parts if is_valid else None


def masked(url: str) -> str:
    """Return the URL with its credentials and its query masked, even if it is malformed."""
    without_credentials = re.sub(r"://.*@", f"://{MASK}@", url)
    return re.sub(r"\?.*", f"?{MASK}", without_credentials)
