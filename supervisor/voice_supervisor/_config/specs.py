"""Providers by name: `vendor/model?option=value&option=value`."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import unquote as percent_decode
from urllib.parse import urlsplit

from . import values

OWN_OPTIONS: dict[str, Callable[[str], Any]] = {
    "hedge_after": values.hedge_after,
    "swap_after": values.duration,
    "turn_deadline": values.duration,
    "max_characters": values.positive_count,
}

# Names are logged, so these are too short or too strict for a key pasted in the wrong place.
_VENDOR = re.compile(r"[a-z][a-z0-9_-]{0,23}")
_OPTION = re.compile(r"[a-z][a-z0-9_]{0,39}")
_VARIABLE = re.compile(r"[A-Z][A-Z0-9]{0,23}(_[A-Z0-9]{1,24})*")
_MODEL = re.compile(r"(?!(gsk_|sk-|sk_)[\w-]{20})[\w./:@+-]*")


@dataclass(frozen=True, kw_only=True)
class ProviderSpec:
    """A provider that has been named, and not yet built."""

    vendor: str
    model: str = ""
    """Empty for the vendor's default."""
    options: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    """For the plugin's constructor, and `api_key_env`."""
    hedge_after: Literal["auto", "off"] | float | None = None
    swap_after: float | None = None
    turn_deadline: float | None = None
    max_characters: int | None = None

    @property
    def name(self) -> str:
        """Safe to log: it leaves out the options."""
        return f"{self.vendor}/{self.model}" if self.model else self.vendor


def parse_spec(text: str) -> ProviderSpec:
    """Read one provider's name. Raises ValueError with the fix."""
    path, _, query = values.unquote(text).partition("?")
    vendor, _, model = (part.strip() for part in path.partition("/"))
    if not _VENDOR.fullmatch(vendor.lower()) or not _MODEL.fullmatch(model):
        raise ValueError("write vendor/model?option=value, with commas between providers")

    options: dict[str, str] = {}
    own: dict[str, Any] = {}
    for pair in filter(str.strip, query.split("&")):
        name, equals, value = pair.partition("=")
        name, value = name.strip().lower(), percent_decode(values.unquote(value))
        if not equals or not _OPTION.fullmatch(name):
            raise ValueError("write options as ?name=value&name=value")
        if re.search(r"\?\w+=", values.unquote(pair)):
            raise ValueError("put & between options, and ? only before the first")
        if name in options or name in own:
            raise ValueError(f"{name} is given twice; remove one")
        if not value:
            continue
        try:
            if name in OWN_OPTIONS:
                own[name] = OWN_OPTIONS[name](value)
            else:
                options[name] = _checked(name, value)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return ProviderSpec(vendor=vendor.lower(), model=model, options=options, **own)


def _checked(name: str, value: str) -> str:
    if name == "api_key":
        raise ValueError("put the key in a variable, and name it with api_key_env=MY_KEY")
    if name == "api_key_env" and not _VARIABLE.fullmatch(value):
        raise ValueError("give the name of the key's variable, in capitals, and not the key")
    if name == "model":
        raise ValueError("write the model after the vendor, as vendor/model")
    if name == "base_url" and not _is_url(value):
        raise ValueError("use a whole address, such as https://example.com/v1")
    return value


def _is_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        has_host = bool(url.hostname) and url.port != 0
    except ValueError:
        return False
    return has_host and url.scheme in {"http", "https", "ws", "wss"} and " " not in text
