"""What a vendor's profile says, and how the profile for a plugin is found.

The runtime names no vendor. It asks a `Vendor`, whose own answers are the cautious ones for a
plugin that nobody has described. Defining a subclass registers it.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import Any, ClassVar

from livekit.agents import llm

from voice_supervisor._base.entry_points import installed
from voice_supervisor._base.log import log_and_suppress
from voice_supervisor._base.records import Modality
from voice_supervisor._livekit.classes import package_of as package_of
from voice_supervisor._livekit.optional import unwrap
from voice_supervisor_policies.failures import Failure, Kind

from .reply_reader import ReplyReader

_SECRETS_NAME = re.compile(r"(^|_)(?<!cache_)(key|secret|token)$")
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
    least_timeout: ClassVar[float] = 0.0
    """For a vendor that refuses a request with a shorter one."""
    repeatable: ClassVar[bool] = False
    """Whether its `LLM` only asks a model, and runs no tools, so that it is safe to ask twice."""
    read_only_tools: ClassVar[Sequence[str]] = ()
    """The class names of those of its provider tools that change nothing, such as a search."""
    retirements: ClassVar[Mapping[str, tuple[date, str]]] = {}
    """When each model ends, and what to do about it."""
    error_codes: ClassVar[Mapping[str, Kind]] = {}
    """What a `code` or `type` in an error's body means. `*` is a wildcard."""
    private_members: ClassVar[Mapping[str, str]] = {}
    """The private members of the vendor's plugin or SDK that this profile uses.

    Each key is the dotted path of a class or module, and its value is the members' names,
    separated by spaces. The start-up probe warns if one is missing.
    """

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
        return any(cls.__module__ == self.module for cls in type(plugin).__mro__)

    def constructor(self, module: Any, modality: Modality, model: str) -> Callable[..., Any] | None:
        """The class for a named model, if not its `STT`, `LLM`, `TTS` or `RealtimeModel`."""
        if modality != "realtime":
            return getattr(module, modality.upper(), None)
        return getattr(getattr(module, "realtime", module), "RealtimeModel", None)

    def prepare(self, plugin: Any) -> None:
        """Called as it joins a call: turn off its retries, or keep the errors that it would drop.

        The instance may be the application's, and shared. So change it only through `intercept`,
        or behind `is_supervised`, and make it harmless to do again.
        """

    def runs_tools(self, plugin: Any) -> bool:
        """Whether this LLM is an agent behind a model's API, and so not `repeatable` after all.

        Every profile is asked about every repeatable plugin, since vendors share protocols.
        """
        return False

    def adopt_call(self, plugin: Any, call: llm.FunctionCall) -> llm.FunctionCall:
        """Another model's tool call in this turn, as `plugin` will accept it. Change only a copy.

        Every profile is asked about every plugin, since gateways resell models.
        """
        return call

    def forget(self, plugin: Any) -> None:
        """Drop what an LLM keeps of the conversation: its last reply may not be what was said."""

    def prepare_session(self, session: Any, renew_soon: Callable[[], None]) -> float:
        """Called as a realtime model's session opens: turn off the plugin's planned reconnects.

        Returns the seconds after which it is to be renewed, well before the vendor would end it.
        Call `renew_soon` if the vendor gives notice before then.
        """
        return math.inf

    def start_afresh(self, session: Any) -> None:
        """Called next, if it opens in mid-call: do not resume the conversation its options name."""

    def resume(self, session: Any) -> bool:
        """Renew a session by reconnecting it, if the vendor will remember the conversation.

        False if it cannot, and a new session is then told the history.
        """
        return False

    def session_error(self, session: Any) -> Exception | None:
        """What has broken a realtime session whose plugin ends its streams before it says so."""
        return None

    def turn_wait(self, plugin: Any) -> float:
        """For how long after speech a realtime model may rightly wait for more.

        Infinite if it is set to ignore what it takes not to be meant for it.
        """
        return 8.0

    def reports_speech(self, plugin: Any) -> bool:
        """True if a realtime model reports speech as it starts, so that deafness shows soon."""
        return False

    def keeps_tool_history(self, plugin: Any) -> bool:
        """False if a realtime model's new session is not sent past tool calls and their results.

        It is then told of them in words, or it might make a call again.
        """
        return bool(plugin.capabilities.manual_function_calls)

    def diagnose(self, error: Exception) -> tuple[Failure, str] | None:
        """What an error means, and a cause safe to log, where its status and code mislead."""
        return None

    def language(self, plugin: Any) -> str | None:
        """The one language that an STT or TTS is set to."""
        options = _fields(_fields(plugin).get("_opts"))
        found = options.get("language") or options.get("languages")
        found = found[0] if isinstance(found, list) and len(found) == 1 else found
        return found if isinstance(found, str) else None

    def language_options(self, modality: Modality, model: str, language: str) -> dict[str, Any]:
        """What sets a language such as `es-MX`, in its constructor and in `update_options`.

        Options that the plugin does not take are left out.
        """
        return {"language": language}

    def speaks(self, plugin: Any, language: str) -> bool:
        """False only if the model is known not to. `language` has no region, as in `es`."""
        return True

    def endpoint(self, plugin: Any) -> str:
        """Health is kept for each endpoint, model and secret."""
        urls = (getattr(holder, "base_url", None) for holder in _holders(plugin))
        return next((str(url) for url in urls if url), "")

    def secrets(self, plugin: Any) -> list[str]:
        """They are masked in every error and log line."""
        return [
            value
            for holder in _holders(plugin)
            for name, value in _fields(holder).items()
            if isinstance(value, str) and value and _SECRETS_NAME.search(name)
        ]

    def is_empty_reply(self, error: Exception) -> bool:
        """Whether its LLM plugin raises this for a reply that ended well, with no more to say."""
        return False

    async def keep_warm(self, plugin: Any, timeout: float) -> None:
        """Refresh an idle backup's HTTP connection, without a billable request.

        Never open a websocket, as a plugin's `prewarm` may: vendors allow an account only so many.
        """

    async def release(self, plugin: Any) -> None:
        """Close what the plugin's own `aclose` leaves open."""

    async def announced_end(self, plugin: Any) -> date | None:
        """When the vendor's API says that the plugin's model retires."""
        return None


class LastResort:
    """A base for a plugin that is costly to wake, as an on-device model is. It is never a hedge."""

    def stand_by(self) -> None:
        """At most one other provider is left, so begin to load."""


def profiles() -> list[Vendor]:
    _load_installed()
    return list(_registered.values())


def profile_named(name: str) -> Vendor:
    return next((profile for profile in profiles() if profile.name == name), Vendor())


def profile_of(plugin: Any) -> Vendor:
    """The most particular of those that claim its class."""
    plugin = unwrap(plugin)
    package = package_of(type(plugin))
    recognising = [profile for profile in profiles() if _recognises(profile, plugin)]
    claims = recognising + [profile for profile in profiles() if profile.name == package]
    return min(claims, key=lambda profile: not profile.name, default=Vendor())


def readers_for(profile: Vendor) -> list[type[ReplyReader]]:
    """Its own come first. Vendors share protocols, so another's may fit by the stream's class."""
    others = [kind for each in profiles() for kind in each.readers if kind.streams]
    return [*profile.readers, *others]


def is_empty_reply(error: Exception) -> bool:
    """Whether the error is some vendor's way to report a reply with nothing in it."""
    return any(profile.is_empty_reply(error) for profile in profiles())


def vendor_of(plugin: Any) -> str:
    plugin = unwrap(plugin)
    if package := package_of(type(plugin)):
        return package
    return type(plugin).__name__ if plugin.provider == "unknown" else str(plugin.provider)


@functools.cache
def _load_installed() -> None:
    for entry in installed("profiles").values():
        with log_and_suppress("profiles"):
            entry.load()


def _recognises(profile: Vendor, plugin: Any) -> bool:
    with log_and_suppress("profile"):
        return profile.recognises(plugin)
    return False


def _holders(plugin: Any) -> tuple[object, ...]:
    """Where LiveKit's plugins keep their settings."""
    return _fields(plugin).get("_client"), _fields(plugin).get("_opts"), plugin


def _fields(holder: object) -> Mapping[str, Any]:
    """Not its properties, which in an application's class may do anything."""
    return getattr(holder, "__dict__", {})
