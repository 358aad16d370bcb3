"""A provider with options of its own."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from .specs import OWN_OPTIONS
from .values import within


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

    def __post_init__(self) -> None:
        for option, read in OWN_OPTIONS.items():
            if (value := getattr(self, option)) is not None:
                with within(f"Provider({option}=...)"):
                    object.__setattr__(self, option, read(value))
