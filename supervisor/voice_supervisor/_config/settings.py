"""Every setting. To add one, add a field here, and list it in docs/settings.md and .env.example."""

import ipaddress
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, cast, get_args

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from voice_supervisor._base.entry_points import installed
from voice_supervisor._base.records import Modality, Notice
from voice_supervisor_policies.race.hedging import DEFAULT_DEADLINE, DEFAULT_SWAP_AFTER

from . import addresses, values
from .environment import PREFIX, SettingsError, layers
from .fault_rules import FaultRule, parse_rules
from .specs import ProviderSpec, parse_specs
from .store_url import StoreURL
from .values import Count, Duration, DurationOrZero, HedgeAfter, PositiveCount, Ratio, Switch

__all__ = ["Limits", "Settings", "SettingsError"]

Check = Literal[
    "faint", "stutter", "runs_on", "too_short", "not_audio",
    "tool_markup", "reasoning", "loop", "filler", "filtered_history",
]  # fmt: skip


def _default_providers(modality: Modality) -> tuple[ProviderSpec, ...]:
    return parse_specs(installed("defaults")["providers"].load()[modality])


def _some_of(choices: tuple[str, ...], value: object) -> frozenset[str]:
    names = frozenset(str(item).lower().replace("-", "_") for item in values.items(value))
    if not names <= {*choices, "all", "none"}:
        raise ValueError(f"use all, or any of {', '.join(choices)}")
    return frozenset(choices) if "all" in names else names - {"none"}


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


def _port(value: object) -> int:
    return values.port(values.text_of(value).removeprefix(":"))


def _host(value: object) -> str:
    text = values.text_of(value).lower().removeprefix("[").removesuffix("]")
    try:
        return text if text == "localhost" else str(ipaddress.ip_address(text))
    except ValueError:
        raise ValueError("use an IP address with no port, such as 127.0.0.1") from None


_Providers = Annotated[tuple[ProviderSpec, ...], BeforeValidator(parse_specs)]
_Phone = Annotated[str, BeforeValidator(addresses.phone)]
_Store = Annotated[StoreURL, pydantic.PlainValidator(StoreURL.parse), pydantic.PlainSerializer(str)]
_Notices = Annotated[frozenset[Notice], BeforeValidator(partial(_some_of, get_args(Notice)))]
_Checks = Annotated[frozenset[Check], BeforeValidator(partial(_some_of, get_args(Check)))]
_NEEDED_BY = {"dial_trunk_id": "dial_to", "webhook_secret": "webhook_url"}


@dataclass(frozen=True, kw_only=True)
class Limits:
    """One modality's limits, in seconds. Each is a setting, with an override for each modality."""

    max_unrecoverable_errors: int = 3
    max_outage_seconds: float = 30.0
    hedge_after: Literal["auto", "off"] | float = "auto"
    hedge_ratio: float = 0.1
    swap_after: float = DEFAULT_SWAP_AFTER
    turn_deadline: float = DEFAULT_DEADLINE
    silence_is_failure: bool = False
    retry_window: float = 2.0
    max_rounds: int = 4
    cool_down: float = 5.0


class Settings(pydantic.BaseModel):
    """Keyword arguments first, then `VOICE_SUPERVISOR_*` in the environment, then in `.env`."""

    model_config = pydantic.ConfigDict(
        frozen=True, hide_input_in_errors=True, validate_default=True, arbitrary_types_allowed=True
    )

    stt_providers: _Providers = Field(default_factory=lambda: _default_providers("stt"))
    llm_providers: _Providers = Field(default_factory=lambda: _default_providers("llm"))
    tts_providers: _Providers = Field(default_factory=lambda: _default_providers("tts"))
    realtime_providers: Annotated[_Providers, BeforeValidator(lambda given: given or "off")] = ()
    language: Annotated[str, BeforeValidator(values.language)] | None = None

    max_unrecoverable_errors: Count = Limits.max_unrecoverable_errors
    max_outage_seconds: Duration = Limits.max_outage_seconds
    hedge_after: HedgeAfter = Limits.hedge_after
    hedge_ratio: Ratio = Limits.hedge_ratio
    swap_after: Duration = Limits.swap_after
    turn_deadline: Duration = Limits.turn_deadline
    silence_is_failure: Switch = Limits.silence_is_failure
    retry_window: DurationOrZero = Limits.retry_window
    max_rounds: PositiveCount = Limits.max_rounds
    cool_down: Duration = Limits.cool_down

    # Each limit again, for one modality. None leaves it to the setting above.
    stt_max_unrecoverable_errors: Count | None = None
    stt_max_outage_seconds: Duration | None = None
    stt_hedge_after: HedgeAfter | None = None
    stt_hedge_ratio: Ratio | None = None
    stt_swap_after: Duration | None = None
    stt_turn_deadline: Duration | None = None
    stt_silence_is_failure: Switch | None = None
    stt_retry_window: DurationOrZero | None = None
    stt_max_rounds: PositiveCount | None = None
    stt_cool_down: Duration | None = None
    llm_max_unrecoverable_errors: Count | None = None
    llm_max_outage_seconds: Duration | None = None
    llm_hedge_after: HedgeAfter | None = None
    llm_hedge_ratio: Ratio | None = None
    llm_swap_after: Duration | None = None
    llm_turn_deadline: Duration | None = None
    llm_silence_is_failure: Switch | None = None
    llm_retry_window: DurationOrZero | None = None
    llm_max_rounds: PositiveCount | None = None
    llm_cool_down: Duration | None = None
    tts_max_unrecoverable_errors: Count | None = None
    tts_max_outage_seconds: Duration | None = None
    tts_hedge_after: HedgeAfter | None = None
    tts_hedge_ratio: Ratio | None = None
    tts_swap_after: Duration | None = None
    tts_turn_deadline: Duration | None = None
    tts_silence_is_failure: Switch | None = None
    tts_retry_window: DurationOrZero | None = None
    tts_max_rounds: PositiveCount | None = None
    tts_cool_down: Duration | None = None
    # Two live sessions are never raced, so there is no hedging to tune.
    realtime_max_unrecoverable_errors: Count | None = None
    realtime_max_outage_seconds: Duration | None = None
    realtime_swap_after: Duration | None = None
    realtime_turn_deadline: Duration | None = None
    realtime_silence_is_failure: Switch | None = None
    realtime_retry_window: DurationOrZero | None = None
    realtime_max_rounds: PositiveCount | None = None
    realtime_cool_down: Duration | None = None

    stt_replay_seconds: Duration = 60.0
    llm_retry_filtered: Switch = False
    llm_restart_after_output: Switch = False
    tts_return_to_primary: Switch = False
    checks_off: _Checks = frozenset()

    hook_timeout: Duration = 60.0
    hold_after: Duration = 2.7
    notices_dir: Annotated[Path, AfterValidator(_folder)] | None = None
    notices_off: _Notices = frozenset()
    log_transcripts: Switch = False

    health_url: _Store = StoreURL("memory://")
    handoff_on_known_outage: Switch = True

    webhook_url: Annotated[SecretStr, BeforeValidator(addresses.webhook_url)] | None = None
    webhook_secret: Annotated[SecretStr, BeforeValidator(addresses.webhook_secret)] | None = None
    webhook_transcript: Switch = False
    webhook_timeout: Duration = addresses.WEBHOOK_TIMEOUT
    transfer_to: _Phone | None = None
    dial_to: _Phone | None = None
    dial_trunk_id: Annotated[str, BeforeValidator(addresses.trunk_id)] | None = None
    ring_timeout: Duration = addresses.RING_TIMEOUT
    tell_client: Switch = False

    drain_timeout: Duration | None = None
    end_room_on_crash: Switch | None = None
    watchdog: Annotated[float | None, BeforeValidator(values.duration_or_off)] = None

    metrics: Switch = False
    metrics_port: Annotated[int, BeforeValidator(_port)] | None = None
    listen_host: Annotated[str, BeforeValidator(_host)] | None = None
    faults: Annotated[tuple[FaultRule, ...], BeforeValidator(parse_rules)] = ()

    instructions: str = (
        "You are a helpful assistant on a phone call. Answer in one or two plain sentences."
    )
    greeting: Annotated[str, AfterValidator(_unless_off)] = "Hello, how can I help?"
    agent_name: str = ""

    def __init__(self, **values: Any) -> None:
        for name in values:
            if name not in type(self).model_fields:
                raise SettingsError(f"{name}: {_no_such_setting(name, str)}")
        try:
            super().__init__(**from_environment(type(self)) | values)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])
            fix = first["msg"].removeprefix("Value error, ")
            raise SettingsError(f"{name if name in values else variable(name)}: {fix}") from None

    @pydantic.field_validator(*_NEEDED_BY)
    @classmethod
    def _is_set_if_needed(cls, value: object, info: pydantic.ValidationInfo) -> object:
        if value is None and info.data.get(other := _NEEDED_BY[str(info.field_name)]):
            raise ValueError(f"set this too, since {other.upper()} needs it")
        return value

    def _limits_for(self, modality: Modality) -> Limits:
        return Limits(**self._set_for(modality))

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


def variable(name: str) -> str:
    """The environment variable that sets a field."""
    return PREFIX + name.upper()


# Looser than the prefix itself, to catch a slip in that too.
_OURS = re.compile(r"VOICE[_-]?SUPERVI[SZ][OE]R[_-](\w*)")
# Kubernetes sets these for a Service called voice-supervisor, or voice-supervisor-anything.
_INJECTED = re.compile(r"SERVICE_.*|PORT.*|.+_SERVICE_(HOST|PORT.*)|.+_PORT_\d+_(TCP|UDP|SCTP).*")


def from_environment(settings: type[Settings] = Settings) -> dict[str, str]:
    """The settings as they were typed. Unlike pydantic-settings, it refuses a misspelt name."""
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
                raise SettingsError(f"{match[0]}: {_no_such_setting(name, variable)}")
            if value:
                values[name] = value
    return values


def _no_such_setting(name: str, spell: Callable[[str], str]) -> str:
    if close := values.did_you_mean(name, Settings.model_fields):
        return f"no such setting; did you mean {spell(close)}?"
    return "no such setting; remove it, or find its name in docs/settings.md"
