"""Helpers that several profiles use to turn a vendor's error into a `Failure`."""

import re
from collections.abc import Mapping

from voice_supervisor.plugin_api.vendor import Failure, Kind, is_about_the_call

MAX_RETRY_AFTER_SECONDS = 3600.0
"""The longest wait that an error may ask for, so that no wild value sidelines a provider."""


def kind_by_phrase(phrases: Mapping[str, Kind], text: str) -> Kind | None:
    """Return the kind for the first regular expression found in `text`, ignoring letter case."""
    for pattern, kind in phrases.items():
        if re.search(pattern, text, re.IGNORECASE):
            return kind
    return None


def failure_from_message(kind: Kind, message: str, retry_after: float = 0.0) -> Failure:
    """Build a `Failure`, marked as about this call if `message` blames the voice or language."""
    # A lack of credit affects every call, whatever else the message mentions.
    concerns_this_call = kind is not Kind.CREDIT and is_about_the_call(kind, message)
    return Failure(kind, retry_after, is_about_the_call=concerns_this_call)
