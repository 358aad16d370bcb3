"""Every setting. To add one, add a field here, and list it in docs/settings.md and .env.example."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast, get_args, get_type_hints

from pydantic import AfterValidator, BeforeValidator, ValidationError, create_model
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from voice_supervisor._base.records import MODALITIES, Modality, Notice
from voice_supervisor._config.values import did_you_mean
from voice_supervisor_policies.hedging import DEFAULT_DEADLINE, DEFAULT_SWAP_AFTER

from . import values
from .environment import PREFIX, SettingsError, layers
from .handoff_settings import HandoffSettings
from .sharing_settings import SharingSettings
from .specs import ProviderSpec, parse_spec
from .staging_settings import StagingSettings
from .telemetry_settings import TelemetrySettings
from .values import Duration, Switch

__all__ = ["Limits", "Settings", "SettingsError"]


def _providers(value: object) -> tuple[ProviderSpec, ...]:
    specs = []
    for position, item in enumerate(values.items(value), start=1):
        try:
            specs.append(item if isinstance(item, ProviderSpec) else parse_spec(str(item)))
        except ValueError as error:
            raise ValueError(f"provider {position}: {error}") from None
    if not specs:
        raise ValueError("name at least one provider, as vendor/model")
    return tuple(specs)


def _notices(value: object) -> frozenset[str]:
    known = frozenset(get_args(Notice))
    names = frozenset(str(item).lower() for item in values.items(value)) - {"none"}
    if not names <= known | {"all"}:
        raise ValueError(f"use all, or any of {', '.join(get_args(Notice))}")
    return known if "all" in names else names


def _folder(path: Path) -> Path:
    try:
        if (path := path.expanduser()).is_dir():
            return path
    except (OSError, RuntimeError):
        pass
    raise ValueError("name a folder that exists")


def _unless_off(text: str) -> str:
    # An empty variable counts as unset, so turning a text off takes a word.
    return "" if text.lower() in {"off", "none", "false"} else text


Count = Annotated[int, BeforeValidator(values.count)]
Providers = Annotated[tuple[ProviderSpec, ...], BeforeValidator(_providers)]


@dataclass(frozen=True, kw_only=True)
class Limits:
    """One modality's limits, in seconds. Each is a setting, with an override for each modality."""

    max_unrecoverable_errors: Count = 3
    max_outage_seconds: Duration = 30.0
    hedge_after: Annotated[Literal["auto", "off"] | float, BeforeValidator(values.hedge_after)] = (
        "auto"
    )
    hedge_ratio: Annotated[float, BeforeValidator(values.ratio)] = 0.1
    swap_after: Duration = DEFAULT_SWAP_AFTER
    turn_deadline: Duration = DEFAULT_DEADLINE
    silence_is_failure: Switch = False
    retry_window: Annotated[float, BeforeValidator(values.duration_or_zero)] = 2.0
    max_rounds: Annotated[int, BeforeValidator(values.positive_count)] = 4
    cool_down: Duration = 5.0


def _limit_fields() -> dict[str, Any]:
    definitions: dict[str, Any] = {}
    for name, kind in get_type_hints(Limits, include_extras=True).items():
        definitions[name] = (kind, getattr(Limits, name))
        definitions |= {f"{modality}_{name}": (kind | None, None) for modality in MODALITIES}
    return definitions


if TYPE_CHECKING:
    _LimitSettings = BaseSettings
else:
    _LimitSettings = create_model("_LimitSettings", __base__=BaseSettings, **_limit_fields())


class Settings(
    _LimitSettings, SharingSettings, HandoffSettings, TelemetrySettings, StagingSettings
):
    """Keyword arguments first, then `VOICE_SUPERVISOR_*` in the environment, then in `.env`."""

    model_config = SettingsConfigDict(frozen=True, hide_input_in_errors=True)

    stt_providers: Providers = _providers("groq/whisper-large-v3-turbo,openai/gpt-transcribe")
    llm_providers: Providers = _providers("groq/openai/gpt-oss-120b,openai/gpt-5.6-luna")
    tts_providers: Providers = _providers(
        "groq/canopylabs/orpheus-v1-english,openai/gpt-4o-mini-tts"
    )

    stt_replay_seconds: Duration = 60.0
    llm_retry_filtered: Switch = False
    llm_restart_after_output: Switch = False
    tts_return_to_primary: Switch = False

    hook_timeout: Duration = 60.0
    hold_after: Duration = 2.7
    notices_dir: Annotated[Path, AfterValidator(_folder)] | None = None
    notices_off: Annotated[frozenset[Notice], BeforeValidator(_notices)] = frozenset()
    log_transcripts: Switch = False

    instructions: str = (
        "You are a helpful assistant on a phone call. Answer in one or two plain sentences."
    )
    greeting: Annotated[str, AfterValidator(_unless_off)] = "Hello, how can I help?"
    agent_name: str = ""

    def __init__(self, **values: Any) -> None:
        for name in values:
            if name not in type(self).model_fields:
                raise SettingsError(f"{name}: {_no_such_setting(name, type(self), str)}")
        try:
            super().__init__(**values)
        except ValidationError as error:
            first = error.errors()[0]
            name, fix = str(first["loc"][0]), first["msg"].removeprefix("Value error, ")
            raise SettingsError(f"{name if name in values else variable(name)}: {fix}") from None

    def _limits_for(self, modality: Modality, *, max_unrecoverable_errors: int = 3) -> Limits:
        """One modality's limits. The keyword replaces the default, and yields to any setting."""
        return Limits(
            **{"max_unrecoverable_errors": max_unrecoverable_errors, **self._set_for(modality)}
        )

    def _set_for(self, modality: Modality) -> dict[str, Any]:
        """The limits that the user has set, and not the defaults."""
        return {
            limit.name: value
            for limit in fields(Limits)
            for name in (limit.name, f"{modality}_{limit.name}")
            if name in self.model_fields_set and (value := getattr(self, name)) is not None
        }

    def _providers_for(self, modality: Modality) -> tuple[ProviderSpec, ...]:
        """One modality's providers, best first."""
        return cast("tuple[ProviderSpec, ...]", getattr(self, f"{modality}_providers"))

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # The stock sources ignore a misspelt name, and expect lists as JSON.
        return init_settings, InitSettingsSource(settings_cls, from_environment(settings_cls))


def variable(name: str) -> str:
    """The environment variable that sets a field."""
    return PREFIX + name.upper()


# Looser than the prefix itself, to catch a slip in that too.
_OURS = re.compile(r"VOICE[_-]?SUPERVI[SZ][OE]R[_-](\w*)")
# Kubernetes sets these for a Service called voice-supervisor, or voice-supervisor-anything.
_INJECTED = re.compile(r"SERVICE_.*|PORT.*|.+_SERVICE_(HOST|PORT.*)|.+_PORT_\d+_(TCP|UDP|SCTP).*")


def from_environment(settings: type[BaseSettings]) -> dict[str, Any]:
    values = {}
    for layer in layers():
        for typed, value in layer.items():
            match = _OURS.match(typed.upper())
            if not match or _INJECTED.fullmatch(match[1]):
                continue
            if match[1].endswith("_PORT") and value.startswith(("tcp://", "udp://", "sctp://")):
                continue
            name = match[1].lower()
            if name not in settings.model_fields or typed.upper() != variable(name):
                raise SettingsError(f"{match[0]}: {_no_such_setting(name, settings, variable)}")
            if value:
                values[name] = value
    return values


def _no_such_setting(name: str, settings: type[BaseSettings], spell: Callable[[str], str]) -> str:
    if close := did_you_mean(name, settings.model_fields):
        return f"no such setting; did you mean {spell(close)}?"
    return "no such setting; remove it, or find its name in docs/settings.md"
