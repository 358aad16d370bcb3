"""The settings in force, in a form that is safe to paste into a bug report."""

import re
from collections.abc import Iterator

from pydantic import SecretStr

from voice_supervisor._base import secrets, urls
from voice_supervisor._base.records import MODALITIES
from voice_supervisor._config.settings import Settings
from voice_supervisor._config.specs import OWN_OPTIONS, ProviderSpec
from voice_supervisor._config.store_url import StoreURL

# Any other option, such as a header, may hold a key.
_PLAIN_OPTIONS = {"api_key_env", "base_url", "language", "temperature", "voice"}


def settings_in_force(settings: Settings) -> Iterator[tuple[str, str, bool]]:
    """Each one's name, its value, and whether it was set."""
    for name, value in sorted(settings):
        modality, _, limit = name.partition("_")
        if value is None and modality in MODALITIES and limit in Settings.model_fields:
            continue  # an override that is not in use
        yield name.upper(), _text(value), name in settings.model_fields_set


def _text(value: object) -> str:
    match value:
        case StoreURL():
            return str(value)
        case SecretStr():
            return secrets.MASK
        case ProviderSpec():
            return _provider(value)
        case bool():
            return str(value).lower()
        case float():
            return f"{value:g}"
        case tuple():
            return ", ".join(map(_text, value))
        case frozenset():
            return ", ".join(sorted(value))
        case str() if re.match(r"[\w+]+://", value):
            return urls.masked(value)
    return "" if value is None else str(value)


def _provider(spec: ProviderSpec) -> str:
    options = {
        n: _text(v) if n in _PLAIN_OPTIONS else secrets.MASK for n, v in spec.options.items()
    }
    options |= {n: _text(v) for n in OWN_OPTIONS if (v := getattr(spec, n)) is not None}
    query = "&".join(f"{name}={value}" for name, value in options.items())
    return f"{spec.name}?{query}" if query else spec.name
