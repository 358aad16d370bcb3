"""Providers with options of their own: `vendor/model?option=value&option=value`, or `Provider`."""

import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from voice_supervisor._base import urls

from . import values

OWN_OPTIONS: dict[str, Callable[[str], Any]] = {
    "hedge_after": values.hedge_after,
    "swap_after": values.duration,
    "turn_deadline": values.duration,
    "max_characters": values.positive_count,
    "repeatable": values.switch,
}
_SCHEMES = ("http", "https", "ws", "wss")

# Names are logged, so these are too short or too strict for a key pasted in the wrong place.
_VENDOR = re.compile(r"[a-z][a-z0-9_-]{0,23}")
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
    repeatable: bool | None = None

    @property
    def name(self) -> str:
        """Safe to log: it leaves out the options."""
        return f"{self.vendor}/{self.model}" if self.model else self.vendor

    @property
    def has_own_language(self) -> bool:
        """Plugins name the option in many ways, such as `language_code` and `detect_language`."""
        return any("language" in name for name in self.options)


def parse_spec(text: str) -> ProviderSpec:
    """Read one provider's name. Raises ValueError with the fix."""
    path, _, query = values.unquote(text).partition("?")
    vendor, _, model = (part.strip() for part in path.partition("/"))
    if not _VENDOR.fullmatch(vendor.lower()) or not _MODEL.fullmatch(model):
        raise ValueError("write vendor/model?option=value, with commas between providers")
    options = values.options(query, _option)
    own = {name: options.pop(name) for name in OWN_OPTIONS if name in options}
    return ProviderSpec(vendor=vendor.lower(), model=model, options=options, **own)


def parse_specs(value: object) -> tuple[ProviderSpec, ...]:
    if [str(item).lower() for item in values.items(value)] == ["off"]:
        return ()
    specs = []
    for position, item in enumerate(values.items(value), start=1):
        with values.within(f"provider {position}"):
            specs.append(item if isinstance(item, ProviderSpec) else parse_spec(str(item)))
    if not specs:
        raise ValueError("name at least one provider, as vendor/model, or write off")
    return tuple(specs)


def _option(name: str, value: str) -> object:
    if not value:
        return None
    if name in OWN_OPTIONS:
        return OWN_OPTIONS[name](value)
    if name == "api_key":
        raise ValueError("put the key in a variable, and name it with api_key_env=MY_KEY")
    if name == "api_key_env" and not _VARIABLE.fullmatch(value):
        raise ValueError("give the name of the key's variable, in capitals, and not the key")
    if name == "model":
        raise ValueError("write the model after the vendor, as vendor/model")
    if name == "base_url" and (" " in value or not urls.split(value, _SCHEMES)):
        raise ValueError("use a whole address, such as https://example.com/v1")
    return value


@dataclass(frozen=True)
class Provider:
    """Wraps an entry of a chain to override the settings for that entry alone.

    A name takes the same options as a query: `"groq/whisper-large-v3?swap_after=4s"`.
    """

    source: Any
    """A LiveKit plugin instance, a `vendor/model` name, or a function that returns an instance."""
    _: KW_ONLY
    name: str | None = None
    hedge_after: Literal["auto", "off"] | float | None = None
    swap_after: float | None = None
    turn_deadline: float | None = None
    max_characters: int | None = None
    """The most text that a voice takes in one request."""
    repeatable: bool | None = None
    """Whether a request to it is safe to send twice. False for an LLM that runs tools itself."""

    def __post_init__(self) -> None:
        for option, read in OWN_OPTIONS.items():
            if (value := getattr(self, option)) is not None:
                with values.within(f"Provider({option}=...)"):
                    object.__setattr__(self, option, read(value))
