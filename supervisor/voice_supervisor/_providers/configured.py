"""What a call is made from, as the `Supervisor`, the worker and `doctor` all see it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from voice_supervisor._base.log import log
from voice_supervisor._base.records import MODALITIES, PIPELINE, Modality
from voice_supervisor._config.environment import lookup
from voice_supervisor._config.settings import Settings, variable

from .building import key_variable


@dataclass(frozen=True)
class ConfiguredChains:
    """Behind realtime models, a default chain is a spare: it is whatever of it has a key."""

    settings: Settings
    entries: Mapping[Modality, Sequence[object]]
    language: str | None
    is_in_code: bool = True
    spares: tuple[Modality, ...] = ()
    missing_keys: tuple[str, ...] = ()

    @classmethod
    def of(cls, settings: Settings) -> "ConfiguredChains":
        """The chains that the settings ask for."""
        specs = {modality: settings._providers_for(modality) for modality in MODALITIES}
        unnamed = (m for m in PIPELINE if f"{m}_providers" not in settings.model_fields_set)
        spares = tuple(unnamed) if specs["realtime"] else ()
        needed = {spec: key_variable(spec) for modality in spares for spec in specs[modality]}
        missing = {spec: name for spec, name in needed.items() if name and not lookup(name)}
        specs |= {m: tuple(spec for spec in specs[m] if spec not in missing) for m in spares}
        keys = tuple(dict.fromkeys(missing.values()))
        return cls(
            settings, specs, settings.language, is_in_code=False, spares=spares, missing_keys=keys
        )

    def source(self, modality: Modality) -> str:
        """Where the user would change a chain."""
        if self.is_in_code:
            return f"Supervisor({modality}=...)"
        return variable(f"{modality}_providers")

    def is_default(self, modality: Modality) -> bool:
        return not (self.is_in_code or f"{modality}_providers" in self.settings.model_fields_set)

    @property
    def left_out(self) -> str | None:
        """Which spares have no provider left, and what to do about it."""
        if not (empty := [m.upper() for m in self.spares if not self.entries[m]]):
            return None
        settings = ", ".join(f"{modality}_PROVIDERS" for modality in empty)
        return (
            "the realtime models have no pipeline to fall back on; "
            f"set {' or '.join(self.missing_keys)}, or else set {settings}, if only to off"
        )

    def warn_of_left_out(self) -> None:
        if self.left_out:
            log.warning("default_chains_left_out", advice=self.left_out)
