"""What an operator can see and change in a store."""

import math
from dataclasses import dataclass

from voice_supervisor._base.records import MODALITIES, Modality
from voice_supervisor_policies.health import CircuitState
from voice_supervisor_policies.sharing import is_in_doubt

from .store import Store
from .stored import DISABLED, PROVIDER, Disabled, HealthRecord, disabled_keys

_BATCH = 500
_TRIES = 5


@dataclass(frozen=True)
class ProviderStatus:
    modality: Modality
    name: str
    vendor: str
    id: str
    """Tells apart the endpoints and keys that share a name."""
    state: str
    seconds_left: float | None
    failures: int
    last_failure: str | None
    first_output_seconds: float | None
    samples: int


@dataclass(frozen=True)
class StoreStatus:
    providers: list[ProviderStatus]
    disabled: dict[str, float]
    """Seconds left, by name."""


def read_status(store: Store) -> StoreStatus:
    keys = store.keys(PROVIDER) + store.keys(DISABLED)
    now = 0.0
    values = dict[str, bytes]()
    for start in range(0, len(keys), _BATCH):
        now, batch = store.read(keys[start : start + _BATCH])
        values |= batch
    disabled = {
        key: switch.until - now
        for key, value in sorted(values.items())
        if key.startswith(DISABLED) and (switch := Disabled.load(value, now)) and switch.until > now
    }
    providers = [
        _status_of(key, report, disabled, now)
        for key, value in values.items()
        if key.startswith(PROVIDER) and (report := HealthRecord.load(value, now))
    ]
    providers.sort(key=lambda each: (MODALITIES.index(each.modality), each.name, each.id))
    return StoreStatus(
        providers, {key.removeprefix(DISABLED): round(left, 1) for key, left in disabled.items()}
    )


def set_disabled(store: Store, name: str, seconds: float | None) -> None:
    """Disable a provider or a vendor for so long, or enable it with None."""
    key = DISABLED + name.casefold()
    for _ in range(_TRIES):
        now, values = store.read([key])
        new = (
            Disabled(version=1, written_at=now, until=now + seconds).dump(now) if seconds else None
        )
        if new == values.get(key) or store.swap(key, values.get(key), new, seconds or 0.0):
            return
    raise OSError("others keep changing the same entry; try again")


def _status_of(
    key: str, report: HealthRecord, disabled: dict[str, float], now: float
) -> ProviderStatus:
    health = report.health
    fit = report.first_output
    standing = CircuitState.SUSPECT if is_in_doubt(health) else health.standing(now)
    state = standing.value
    left = max(0.0, (health.benched_until or now) - now)
    if off := max(disabled.get(each, 0.0) for each in disabled_keys(report.name, report.vendor)):
        state = "disabled"
        left = off
    return ProviderStatus(
        modality=report.modality,
        name=report.name,
        vendor=report.vendor,
        id=key.removeprefix(PROVIDER)[:8],
        state=state,
        seconds_left=round(left, 1) or None,
        failures=health.strikes,
        last_failure=report.kind.value if report.kind and health.strikes else None,
        first_output_seconds=round(math.exp(fit.mean), 3) if fit.samples else None,
        samples=fit.samples,
    )
