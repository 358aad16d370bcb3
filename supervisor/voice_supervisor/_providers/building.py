"""Finds a vendor's plugin, and calls its constructor with options that were typed as text.

A plugin is a module with any of `STT`, `LLM`, `TTS` and `realtime.RealtimeModel`, as each of
LiveKit's is. One in the entry-point group `vendors` comes first. It may set `API_KEY_ENV`, as a
profile would, and if it has files to fetch ahead of time, it has
`download(modality, model, options)`.
"""

import contextlib
import functools
import importlib
import importlib.util
import inspect
import json
import re
import sys
import threading
from collections.abc import Callable, Mapping
from importlib.metadata import requires
from pathlib import Path
from types import SimpleNamespace
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from voice_supervisor._base.entry_points import installed
from voice_supervisor._base.records import MODALITIES, Modality
from voice_supervisor._config.environment import lookup
from voice_supervisor._config.settings import Settings
from voice_supervisor._config.specs import ProviderSpec
from voice_supervisor._config.values import did_you_mean

from .profile import profile_named, profiles


class MisnamedProvider(ValueError):
    """The vendor or an option does not exist, so trying again will not help."""


class UnavailableProvider(ValueError):
    """The provider is named correctly, but has no key or could not be built."""


@functools.cache
def load(vendor: str) -> object:
    """Import a vendor's plugin. LiveKit allows its first import only on the main thread."""
    entry = installed("vendors").get(vendor)
    module = profile_named(vendor).module
    module = entry.module if entry else module or f"livekit.plugins.{vendor.replace('-', '_')}"
    if not (entry or module in sys.modules or importlib.util.find_spec(module)):
        raise MisnamedProvider(_not_installed(vendor))
    try:
        return entry.load() if entry else importlib.import_module(module)
    except Exception as error:
        reason = _one_line(error)
        if threading.current_thread() is not threading.main_thread() and "main thread" in reason:
            reason += f"; import {module} at the top of the agent's file"
        raise UnavailableProvider(f"the {vendor} plugin cannot be imported: {reason}") from error


def preload() -> None:
    """Import the usual plugins now, as a call may run on another thread."""
    if threading.current_thread() is threading.main_thread():
        modules = [module for profile in profiles() for module in profile.preload]
        for module in (*modules, *(entry.module for entry in installed("vendors").values())):
            with contextlib.suppress(Exception):  # building its provider reports it
                importlib.import_module(module)


def build(spec: ProviderSpec, modality: Modality, language: str | None = None) -> object:
    """Make the LiveKit plugin instance. Raises ValueError with one line that says why not."""
    vendor = spec.vendor
    plugin = load(spec.vendor)
    profile = profile_named(spec.vendor)
    model = spec.model or profile.default_models.get(modality, "")
    try:
        factory = profile.constructor(plugin, modality, model)
    except ImportError as error:  # a part of the plugin that needs an extra
        raise MisnamedProvider(_one_line(error)) from None
    if factory is None:
        lacks = "realtime model" if modality == "realtime" else modality.upper()
        raise MisnamedProvider(f"the {vendor} plugin has no {lacks}; name another")

    texts = dict(spec.options)
    if model:
        texts["model"] = model
    texts.pop("api_key_env", None)
    arguments = {name: _argument(factory, name, text) for name, text in texts.items()}

    if language and modality != "llm" and not spec.has_own_language:
        arguments = (
            taken_by(factory, profile.language_options(modality, model, language)) | arguments
        )

    required_key = key_variable(spec)
    key = lookup(required_key or f"{vendor.upper().replace('-', '_')}_API_KEY")
    if required_key and not key:
        raise UnavailableProvider(f"{required_key} is not set; add it to the environment or .env")
    if key and (required_key or "api_key" in inspect.signature(factory).parameters):
        arguments["api_key"] = key
    try:
        return factory(**arguments)
    except MisnamedProvider:
        raise
    except Exception as error:
        # No cause is chained, since its text may hold the key.
        raise UnavailableProvider(_one_line(error, hide=key)) from None


def key_variable(spec: ProviderSpec) -> str | None:
    """The variable without which it cannot be built."""
    usual = getattr(load(spec.vendor), "API_KEY_ENV", profile_named(spec.vendor).api_key_env)
    return spec.options.get("api_key_env") or usual


def taken_by(function: Callable[..., object], options: Mapping[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    return {name: value for name, value in options.items() if name in parameters}


def download(spec: ProviderSpec, modality: Modality | None, language: str | None) -> Path | None:
    """Fetch a provider's files, and say where they are. None if it has none."""
    fetch: Callable[..., Path | None] | None = getattr(load(spec.vendor), "download", None)
    options = dict(spec.options)
    profile = profile_named(spec.vendor)
    if language:
        options = profile.language_options(modality or "stt", spec.model, language) | options
    return fetch(modality, spec.model, options) if callable(fetch) else None


def download_named(vendor: str) -> None:
    """Fetch the files of each of this vendor's providers that the settings name."""
    settings = Settings()
    for modality in MODALITIES:
        for spec in settings._providers_for(modality):
            if spec.vendor == vendor:
                download(spec, modality, settings.language)


def _not_installed(vendor: str) -> str:
    """Only a package that LiveKit itself lists is advised, since anyone may register another."""
    listed = re.findall(r"livekit-plugins-([\w-]+)", " ".join(requires("livekit-agents") or ()))
    if (package := vendor.replace("_", "-")) in listed:
        return f"no plugin for {vendor} is installed; run `pip install livekit-plugins-{package}`"
    known = {*listed, *installed("vendors"), *(profile.name for profile in profiles())} - {vendor}
    close = did_you_mean(vendor, sorted(known))
    fix = f"did you mean {close}?" if close else "write vendor/model, as in docs/settings.md"
    return f"no vendor is called {vendor}; {fix}"


def _argument(factory: Callable[..., object], name: str, text: str) -> object:
    """`text`, as the type that the constructor declares for `name`."""
    parameters = inspect.signature(factory).parameters
    if name not in parameters and not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        known = [option for option in parameters if not option.startswith(("_", "api_key"))]
        close = did_you_mean(name, [*known, "api_key_env", "swap_after", "hedge_after"])
        fix = f"did you mean {close}?" if close else f"the plugin takes {', '.join(known)}"
        raise MisnamedProvider(f"unknown option {name}; {fix}")
    if name == "model":  # vendors add models faster than plugins list them
        return text

    as_json: object = text
    with contextlib.suppress(ValueError):
        as_json = json.loads(text)
    declared = _declared_type(factory, parameters.get(name))
    if declared is None:
        return as_json
    for candidate in (text, as_json, [text]):
        with contextlib.suppress(ValidationError):
            return declared.validate_python(candidate)
    raise MisnamedProvider(f"option {name} must be {parameters[name].annotation}")


def _declared_type(
    factory: Callable[..., object], parameter: inspect.Parameter | None
) -> TypeAdapter[Any] | None:
    if parameter is None or parameter.annotation is parameter.empty:
        return None
    target = factory.func if isinstance(factory, functools.partial) else factory
    function = inspect.unwrap(target.__init__ if inspect.isclass(target) else target)
    # One annotation at a time, since another may name a type imported only for type checkers.
    holder = SimpleNamespace(__annotations__={"value": parameter.annotation})
    try:
        hint = get_type_hints(holder, function.__globals__)["value"]
        return TypeAdapter(hint | None, config=ConfigDict(arbitrary_types_allowed=True))
    except Exception:
        return None


def _one_line(error: Exception, *, hide: str | None = None) -> str:
    text = str(error).replace(hide, "***") if hide else str(error)
    return " ".join(text.split()) or type(error).__name__
