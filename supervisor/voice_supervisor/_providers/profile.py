"""What a vendor's profile says, and how the profile for a plugin is found.

The runtime names no vendor. It asks a `Vendor`, whose own answers are the cautious ones for a
plugin that nobody has described. Defining a subclass registers it.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from datetime import date
from typing import Any, ClassVar, Protocol, runtime_checkable

from voice_supervisor._base.entry_points import installed
from voice_supervisor._base.log import contained
from voice_supervisor._base.records import Modality
from voice_supervisor._livekit.optional import unwrap
from voice_supervisor_policies.failures import Kind

_SECRETS_NAME = re.compile(r"(^|_)(key|secret|token)$")
_registered: dict[str, Vendor] = {}


class Vendor:
    """All that is known about one vendor. Every `plugin` given to a method is the vendor's own."""

    name: ClassVar[str] = ""
    """As in `name/model`. One without a name is for a family of plugins."""
    module: ClassVar[str] = ""
    """Where its `STT`, `LLM` and `TTS` are, if not in `livekit.plugins.<name>`."""
    preload: ClassVar[Sequence[str]] = ()
    """Modules to import with the supervisor. LiveKit's plugins need the main thread for that."""
    api_key_env: ClassVar[str | None] = None
    """The variable that it cannot do without."""
    default_models: ClassVar[Mapping[Modality, str]] = {}
    max_characters: ClassVar[int | None] = None
    """The most text that a voice takes in one request."""
    retirements: ClassVar[Mapping[str, tuple[date, str]]] = {}
    """When each model ends, and what to do about it."""
    error_codes: ClassVar[Mapping[str, Kind]] = {}
    """What a `code` or `type` in an error's body means. `*` is a wildcard."""

    # Vendors share protocols and resell each other's models, so these apply to every provider.
    common_error_codes: ClassVar[Mapping[str, Kind]] = {}
    explanations: ClassVar[Mapping[str, str]] = {}
    """What `doctor` says of an error code."""
    readers: ClassVar[Sequence[type[ReplyReader]]] = ()
    call_ids: ClassVar[Mapping[str, str]] = {}
    """The pattern of tool call ids, for a provider with this word in its host or name."""
    private_fields: ClassVar[Sequence[str]] = ()
    """Keys of a message's `extra` that no other vendor may be sent."""

    def __init_subclass__(cls) -> None:
        _registered[vars(cls).get("name") or cls.__qualname__] = cls()

    def recognises(self, plugin: Any) -> bool:
        """Whether it is for this plugin too, beside those in `livekit.plugins.<name>`."""
        return type(plugin).__module__ == self.module

    def endpoint(self, plugin: Any) -> str:
        """Health is kept for each endpoint, model and secret."""
        urls = (getattr(holder, "base_url", None) for holder in _holders(plugin))
        return next((str(url) for url in urls if url), "")

    def secrets(self, plugin: Any) -> list[str]:
        """They are masked in every error and log line."""
        return [
            value
            for holder in _holders(plugin)
            for name, value in getattr(holder, "__dict__", {}).items()
            if isinstance(value, str) and value and _SECRETS_NAME.search(name)
        ]

    def is_empty_reply(self, error: Exception) -> bool:
        """Whether its LLM plugin raises this for a reply that ended well with nothing to say."""
        return False

    async def keep_warm(self, plugin: Any, timeout: float) -> None:
        """Open or refresh a connection, without a billable request."""
        plugin.prewarm()

    async def release(self, plugin: Any) -> None:
        """Close what the plugin's own `aclose` leaves open."""

    def examining(self, plugin: Any) -> AbstractAsyncContextManager[None]:
        """Surrounds `doctor`'s request, and may add to its error what the plugin drops."""
        return nullcontext()

    async def announced_end(self, plugin: Any) -> date | None:
        """When the vendor's API says that the plugin's model retires."""
        return None


class ReplyReader:
    """Reads what an LLM's plugin takes off the wire and drops: signs of life, and the ending."""

    method: ClassVar[str] = ""
    """The method of the plugin's stream that parses each event. `read` gets its arguments."""
    sees_the_end: ClassVar[bool] = False
    """Whether a reply for which `end` was not called has been cut short."""

    def __init__(self, on_life: Callable[[], None], on_end: Callable[[], None]) -> None:
        self.has_ended = self.is_filtered = False
        self.tool_calls_begun = 0
        self._on_life, self._on_end = on_life, on_end

    @staticmethod
    def _attach(
        stream: object, first: Vendor, on_life: Callable[[], None], on_end: Callable[[], None]
    ) -> ReplyReader:
        """Call it before the first await. A stream that no profile knows gets a blind reader."""
        kinds = (kind for profile in (first, *profiles()) for kind in profile.readers)
        reader = next((k for k in kinds if hasattr(stream, k.method)), ReplyReader)(on_life, on_end)
        if reader.method:
            parse = getattr(stream, reader.method)

            def read_and_parse(*arguments: Any, **options: Any) -> Any:
                reader.read(*arguments)
                return parse(*arguments, **options)

            setattr(stream, reader.method, read_and_parse)
        return reader

    def read(self, *arguments: Any) -> None: ...

    def note(self, holder: object, *fields: str) -> None:
        """Text in any of these fields is a sign of life."""
        if any(str(getattr(holder, field, None) or "").strip() for field in fields):
            self._on_life()

    def end(self) -> None:
        if not self.has_ended:
            self.has_ended = True
            self._on_end()


@runtime_checkable
class LastResort(Protocol):
    """A plugin that is costly to wake, as an on-device model is. It is never a hedge."""

    def stand_by(self) -> None:
        """At most one other provider is left, so begin to load."""


def profiles() -> list[Vendor]:
    _load_installed()
    return list(_registered.values())


def profile_named(name: str) -> Vendor:
    return next((profile for profile in profiles() if profile.name == name), Vendor())


def profile_of(plugin: Any) -> Vendor:
    """The most particular of those that claim it."""
    name, plugin = vendor_of(plugin), unwrap(plugin)
    claims = [p for p in profiles() if p.recognises(plugin) or (p.name and p.name == name)]
    return min(claims, key=lambda p: (not p.name, not p.recognises(plugin)), default=Vendor())


def vendor_of(plugin: Any) -> str:
    plugin = unwrap(plugin)
    if package := package_of(type(plugin)):
        return package
    return type(plugin).__name__ if plugin.provider == "unknown" else str(plugin.provider)


def package_of(kind: type) -> str | None:
    """The LiveKit plugin that a class comes from, or derives from."""
    matches = (re.match(r"livekit\.plugins\.(\w+)", cls.__module__) for cls in kind.__mro__)
    return next((match[1] for match in matches if match), None)


@functools.cache
def _load_installed() -> None:
    for entry in installed("profiles").values():
        with contained("profiles"):
            entry.load()


def _holders(plugin: Any) -> tuple[object, ...]:
    return getattr(plugin, "_client", None), getattr(plugin, "_opts", None), plugin
