"""What is kept in a store. Times are on the store's clock, and never on the writer's."""

from dataclasses import replace
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from voice_supervisor._base.records import Modality
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.health import Health
from voice_supervisor_policies.race.hedging import LatencyEstimate
from voice_supervisor_policies.sharing import LEASE, Lease

# The version is in the key too, so that the releases in a rolling deploy leave each other alone.
PROVIDER = "voice-supervisor:1:provider:"
ACCOUNT = "voice-supervisor:1:account:"
DISABLED = "voice-supervisor:1:disabled:"

LONGEST = 30 * 86400.0
_KEPT_FOR = 3600.0
_CLOCK_SLACK = 5.0


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    version: Literal[1]
    written_at: float = 0.0

    @classmethod
    def load(cls, value: bytes | None, now: float) -> Self | None:
        """None for junk, and for what was written before the store's clock was set back."""
        try:
            entry = cls.model_validate_json(value or b"")
        except ValidationError:
            return None
        return entry if entry.written_at <= now + _CLOCK_SLACK else None

    def dump(self, now: float) -> bytes:
        return self.model_copy(update={"written_at": now}).model_dump_json().encode()


class Disabled(Stored):
    until: float

    @model_validator(mode="after")
    def _is_plausible(self) -> Self:
        if self.until > self.written_at + LONGEST + _CLOCK_SLACK:
            raise ValueError("out of range")
        return self


class HealthRecord(Stored):
    """One provider, or one account that has run out of credit."""

    modality: Modality
    name: str
    vendor: str
    health: Health = Field(default_factory=lambda: Health(failed_at=0.0))
    kind: Kind | None = None
    """Of the last failure."""
    benched_by: str = ""
    lease: Lease | None = None
    first_output: LatencyEstimate = Field(default_factory=LatencyEstimate)
    longest_gap: LatencyEstimate = Field(default_factory=LatencyEstimate)

    def for_account(self) -> Self:
        """Older releases share the account too, and would ignore a modality that they lack."""
        return self.model_copy(update={"modality": "llm"}) if self.modality == "realtime" else self

    def lifetime(self, now: float) -> float:
        return max(0.0, (self.health.benched_until or now) - now) + _KEPT_FOR

    @model_validator(mode="after")
    def _is_plausible(self) -> Self:
        health = self.health
        latest = self.written_at + _CLOCK_SLACK
        checks = [
            all(0 <= n < 2**53 for n in (health.strikes, health.benchings, health.successes)),
            health.failed_at <= latest,
            health.down_for >= 0,
            (health.benched_until or 0) <= latest + LONGEST,
            self.lease is None or self.lease.until <= latest + LEASE,
        ]
        checks += [
            0 <= fit.samples < 2**53 and abs(fit.mean) < 20 and 0 <= fit.variance < 400
            for fit in (self.first_output, self.longest_gap)
        ]
        if not all(checks):
            raise ValueError("out of range")
        return self


def disabled_keys(name: str, vendor: str) -> list[str]:
    """A provider is disabled by its own name, or by its vendor's."""
    return [DISABLED + word.casefold() for word in (name, vendor)]


def shifted(health: Health, seconds: float) -> Health:
    """The same health on another clock."""
    until = health.benched_until
    return replace(
        health,
        failed_at=health.failed_at + seconds,
        benched_until=None if until is None else until + seconds,
    )


def on_store_clock(health: Health, offset: float) -> Health:
    """Rounded, since a failure is known by its time, which must survive the trip there and back."""
    health = shifted(health, offset)
    until = health.benched_until
    return replace(
        health,
        failed_at=round(max(health.failed_at, 0.0), 5),
        benched_until=None if until is None else round(until, 5),
    )
