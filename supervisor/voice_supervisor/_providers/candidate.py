"""One provider in a chain: how it is built, what it is called, and its own deadlines."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from livekit.agents import APIConnectOptions, APIError, LanguageCode, llm, stt, tts

from voice_supervisor._base import secrets
from voice_supervisor._base.log import log_and_suppress
from voice_supervisor._base.records import PIPELINE, Modality
from voice_supervisor._config import specs
from voice_supervisor._config.settings import Limits, Settings
from voice_supervisor._config.specs import Provider
from voice_supervisor._faults.inject import inject_faults
from voice_supervisor._livekit.optional import unwrap
from voice_supervisor_policies.speech_rate import SpeechRate
from voice_supervisor_policies.stutter import Lag

from .borrowed_options import BorrowedOptions
from .building import build, taken_by
from .diagnosis import note_wait
from .profile import LastResort, Vendor, profile_named, profile_of, vendor_of
from .sharing import intercept, is_supervised, set_unshared, supervising
from .sharing import metrics_sink as metrics_sink

_BASES: dict[Modality, type] = {
    "stt": stt.STT,
    "llm": llm.LLM,
    "tts": tts.TTS,
    "realtime": llm.RealtimeModel,
}
_OWN_LIMITS = ("hedge_after", "swap_after", "turn_deadline")
_REQUEST_METHODS = {"stt": ("stream", "recognize"), "tts": ("stream", "synthesize")}


class Candidate:
    def __init__(self, modality: Modality, entry: object) -> None:
        provider = entry if isinstance(entry, Provider) else Provider(entry)
        source = provider.source
        if isinstance(source, str):
            source = specs.parse_spec(source)
        spec = source if isinstance(source, specs.ProviderSpec) else None

        self.modality = modality
        self.plugin: Any = None
        self.build_error: Exception | None = None
        self.name = provider.name or (spec.name if spec else getattr(source, "__name__", "factory"))
        self.vendor = self.host = ""
        self.profile = Vendor()
        self.last_resort: LastResort | None = None
        self.key = ""
        """Names the endpoint, model and API key, for health. Holds no secret."""
        self.account: str | None = None
        """Shared by every provider that bills the same key."""
        self.sends_usage = self.limits_streams = False
        self.silent_turns: set[str] = set()
        """The caller's turns that a model has answered with nothing, since its last output."""
        self.speech_rate = SpeechRate()
        self.lag = Lag()
        """What this call has heard of a voice."""
        self.instance = source if isinstance(source, tuple(_BASES.values())) else None
        """The application's own plugin, which is not the supervisor's to close."""
        self.own_language = one_language(spec.options.get("language")) if spec else None
        """What it was set to by the application, or by its plugin's default."""
        self.follows_language = spec is not None and not spec.has_own_language
        self.speaks_language = True
        self._language: LanguageCode | None = None
        self.is_addressed = False
        """The application last changed this provider's options, and not another's that it backs."""
        self._borrowed: BorrowedOptions | None = None
        self._has_served = False
        self.spec = spec
        self._is_named = bool(provider.name or (spec and spec.model))
        self._options = {
            option: value
            for owner in (spec, provider)
            for option in specs.OWN_OPTIONS
            if (value := getattr(owner, option, None)) is not None
        }
        self._listeners: list[tuple[str, Callable[..., None]]] = []
        if modality in PIPELINE:  # a realtime model has no events but its sessions'
            self._listeners += [("error", self._on_error), ("metrics_collected", self._on_metrics)]
        self._factory: Callable[[], object]
        if spec:
            self._factory = lambda: build(spec, modality, self._language)
        elif callable(source) and self.instance is None:
            if inspect.iscoroutinefunction(source):
                raise TypeError(f"{modality}: the factory {self.name} must not be async")
            self._factory = source
        else:
            check_kind(modality, source)
            self._factory = lambda: source

    @property
    def max_characters(self) -> int | None:
        limit: int | None = self._options.get("max_characters", self.profile.max_characters)
        return limit

    @property
    def repeatable(self) -> bool | None:
        """What the user has said of it, if anything."""
        choice: bool | None = self._options.get("repeatable")
        return choice

    @property
    def streams(self) -> bool:
        """A stream adapter only makes one request after another, as the supervisor can itself."""
        is_adapter = isinstance(self.plugin, stt.StreamAdapter | tts.StreamAdapter)
        return bool(self.plugin.capabilities.streaming) and not is_adapter

    def limits(self, defaults: Limits) -> Limits:
        return replace(defaults, **self.own_limits)

    @property
    def own_limits(self) -> dict[str, Any]:
        return {name: value for name, value in self._options.items() if name in _OWN_LIMITS}

    def conn_options(self, defaults: Limits) -> APIConnectOptions:
        """For a request outside any call."""
        timeout = max(self.limits(defaults).turn_deadline + 2, self.profile.least_timeout)
        return APIConnectOptions(max_retry=0, timeout=timeout)

    def build(self, taken_names: Collection[str], language: str | None) -> bool:
        """For use outside any call, and so without the faults that the settings ask for."""
        if (plugin := self.make(one_language(language))) is not None:
            self.adopt(plugin, taken_names, None)
        return plugin is not None

    def make(self, language: LanguageCode | None) -> Any:
        """Run the factory, which may be slow. None if it fails."""
        self._language = language if self.follows_language else None
        try:
            plugin = self._factory()
            check_kind(self.modality, plugin)
        except Exception as error:
            secrets.scrub(error)
            self.build_error = error
            return None
        return plugin

    def adopt(self, plugin: Any, taken_names: Collection[str], settings: Settings | None) -> None:
        self.plugin = plugin
        self.build_error = None
        set_unshared(unwrap(plugin), self.spec is not None or settings is None)
        self._identify(taken_names)
        self._read_language()
        if settings is not None:
            self.plugin = inject_faults(
                plugin, modality=self.modality, name=self.name, settings=settings
            )
        if self.plugin is not plugin:  # real calls may share the health store
            self.key = _digest(self.key, "staging")
            self.account = None
        if self.spec is None and self.modality in PIPELINE:
            self._share(unwrap(plugin))
        for event, listener in self._listeners:
            self.plugin.on(event, listener)

    @property
    def reported_language(self) -> LanguageCode | None:
        with log_and_suppress("profile"):
            return one_language(self.profile.language(unwrap(self.plugin)))
        return None

    def speaks(self, language: LanguageCode) -> bool:
        return self.profile.speaks(unwrap(self.plugin), language.language)

    @property
    def language_in_use(self) -> LanguageCode | None:
        """What it will be set to when it next serves, if that is known."""
        is_behind = self._borrowed and self._borrowed.is_behind
        return self._language if is_behind else self.reported_language

    def set_language(self, language: LanguageCode | None) -> None:
        """One that cannot speak it is left as it is, since it would refuse every request."""
        if language and language != self._language and self.speaks(language):
            plugin = unwrap(self.plugin)
            self.update(self.profile.language_options(self.modality, plugin.model, language))
            self._language = language

    def update(self, options: Mapping[str, Any]) -> None:
        """Give it those of the options that its `update_options` takes."""
        update = getattr(unwrap(self.plugin), "update_options", None)
        if update and (taken := taken_by(update, options)):
            self.speech_rate.forget()
            if self.instance is not None and not self.is_addressed:
                self._borrowed = self._borrowed or BorrowedOptions(unwrap(self.plugin))
                self._borrowed.defer(taken)
                if self._has_served:  # it may have a stream open
                    self.catch_up()
            else:
                with supervising():
                    update(**taken)

    def catch_up(self) -> None:
        """It is about to serve, so give it the options that were held back."""
        self._has_served = True
        if self._borrowed:
            with log_and_suppress("update_options"), supervising():
                self._borrowed.apply(unwrap(self.plugin).update_options)

    def update_as_asked(self, *arguments: Any, **options: Any) -> Any:
        """The application's own call. A `language` that the plugin does not take is left out."""
        update = getattr(unwrap(self.plugin), "update_options", None)
        if "language" in options and update and _takes_language(update):
            self._language = one_language(options["language"])
        elif "language" in options:
            del options["language"]
            if not (arguments or options):
                return None
        self.speech_rate.forget()
        self.catch_up()
        self._borrowed = None  # what the application sets is not ours to undo
        return unwrap(self.plugin).update_options(*arguments, **options)

    def is_alike(self, other: Candidate) -> bool:
        """Whether a vendor's own options for one, such as a voice's id, hold for the other."""
        one = unwrap(self.plugin)
        two = unwrap(other.plugin)
        # Behind a gateway, a model's name begins with its maker's.
        makers = {each.model.rpartition("/")[0] for each in (one, two)}
        return type(one) is type(two) and self.vendor == other.vendor and len(makers) == 1

    def listen(self, event: str, listener: Callable[..., None]) -> None:
        """Until the call ends, even if the plugin is built later."""
        self._listeners.append((event, listener))
        if self.plugin is not None:
            self.plugin.on(event, listener)

    async def aclose(self) -> None:
        if self.plugin is not None:
            for event, listener in self._listeners:
                self.plugin.off(event, listener)
            if self._borrowed:
                self._borrowed.restore(unwrap(self.plugin).update_options)
            if self.instance is None:
                await self.plugin.aclose()
            else:
                set_unshared(unwrap(self.plugin), False)
            if self.spec:  # a factory may have passed in a client that others share
                await self.profile.release(unwrap(self.plugin))

    def _share(self, own: Any) -> None:
        """Other sessions may be using it too."""
        intercept(own, own, "emit", _emit_as_a_first_try)
        for method in _REQUEST_METHODS.get(self.modality, ()):
            intercept(own, own, method, _catch_up_first)

    def _identify(self, taken_names: Collection[str]) -> None:
        own = unwrap(self.plugin)
        self.profile = profile_of(self.plugin)
        if self.spec and type(self.profile) is Vendor:
            self.profile = profile_named(self.spec.vendor)
        self.last_resort = own if isinstance(own, LastResort) else None
        keys: list[str] = []
        endpoint = host = ""
        with log_and_suppress("profile"):
            keys = self.profile.secrets(own)
            secrets.remember(keys)
        with log_and_suppress("profile"):
            endpoint = self.profile.endpoint(own)
            host = urlsplit(endpoint).hostname or ""
        with log_and_suppress("profile"):
            self.profile.prepare(own)
        self.vendor, model = self.profile.name or vendor_of(self.plugin), self.plugin.model
        self.host = host or self.vendor
        if not self._is_named:
            self.name = self.vendor if model == "unknown" else f"{self.vendor}/{model}"
        name = self.name
        twins = 1
        while self.name in taken_names:
            twins += 1
            self.name = f"{name}#{twins}"
        self.key = _digest(self.modality, endpoint or self.name, model, *keys)
        self.account = _digest(self.vendor, self.host, *keys) if keys else None

    def _read_language(self) -> None:
        with log_and_suppress("profile"):
            found = self.reported_language
            if self._language is None:
                self.own_language = self._language = found or self.own_language
            elif found and found.language != self._language.language:  # its name has fixed one
                self.own_language = found
                self._language = found
                self.follows_language = False

    def _on_error(self, event: Any) -> None:
        if is_supervised(unwrap(self.plugin)):
            note_wait(event.error)

    def _on_metrics(self, metrics: Any) -> None:
        if (sink := metrics_sink.get(None)) and sink[0] is self:
            sink[1](metrics)


def one_language(value: object) -> LanguageCode | None:
    """None for a list, or for a word such as `multi` or `auto`."""
    code = LanguageCode(value) if isinstance(value, str) else None
    return code if code and len(code.language) in (2, 3) else None


def check_kind(modality: Modality, plugin: object) -> None:
    name = type(plugin).__name__
    if isinstance(plugin, llm.DuplexModel | llm.DuplexRealtimeAdapter):
        raise TypeError(
            f"{name} is a duplex model, which talks over the caller and cannot be supervised; "
            "use a realtime model that takes turns, or separate STT, LLM and TTS providers"
        )
    if isinstance(plugin, llm.RealtimeModel) and modality != "realtime":
        raise TypeError(f"{modality}: {name} is a realtime model; list it under realtime")
    if not isinstance(plugin, base := _BASES[modality]):
        raise TypeError(
            f"{modality}: expected a LiveKit {base.__name__}, a vendor/model name or a "
            f"factory, not {name}"
        )


def _takes_language(update: Callable[..., object]) -> bool:
    parameters = inspect.signature(update).parameters.values()
    return any(each.name == "language" or each.kind is each.VAR_KEYWORD for each in parameters)


def _catch_up_first(request: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    if sink := metrics_sink.get(None):
        sink[0].catch_up()
    return request(*arguments, **options)


def _emit_as_a_first_try(emit: Callable[..., None], event: str, *arguments: Any) -> None:
    """We allow a plugin no retries of its own, so it calls every error unrecoverable.

    A bare session that shares the plugin would count that towards ending its own call.
    """
    report = arguments[0] if event == "error" and arguments else None
    is_livekits = isinstance(report, llm.LLMError | stt.STTError | tts.TTSError)
    if report and is_livekits and isinstance(report.error, APIError) and report.error.retryable:
        report.recoverable = True
    emit(event, *arguments)


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:24]
