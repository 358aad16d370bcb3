"""The chains that an application has configured, before any provider is built.

Chains come either from the arguments of `Supervisor(...)` or from the settings. The `Supervisor`,
the worker's start-up and `doctor` all read them from this one record, so that they agree.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from voice_supervisor._base.log import log
from voice_supervisor._base.records import MODALITIES, PIPELINE, Modality
from voice_supervisor._config.environment import lookup
from voice_supervisor._config.settings import Settings, variable_name

from .building import key_variable


@dataclass(frozen=True)
class ConfiguredChains:
    """Each modality's entries, and where they came from.

    When realtime models are named, an STT, LLM or TTS chain that is left at its default is only
    there to fall back on. Such a chain is a *spare*. Its providers that have no API key are left
    out, and are not an error.
    """

    settings: Settings
    entries: Mapping[Modality, Sequence[object]]
    """Each chain's names, factories and instances, best first."""
    language: str | None
    is_in_code: bool = True
    """Whether the chains were given to `Supervisor(...)`, and not read from the settings."""
    spares: tuple[Modality, ...] = ()
    missing_keys: tuple[str, ...] = ()
    """The unset API key variables that caused providers to be left out of the spares."""

    @classmethod
    def from_settings(cls, settings: Settings) -> "ConfiguredChains":
        """Return the chains that the settings ask for."""
        entries = {modality: settings._providers_for(modality) for modality in MODALITIES}
        spares: tuple[Modality, ...] = ()
        if entries["realtime"]:
            spares = tuple(each for each in PIPELINE if not _is_named_in(settings, each))

        missing_keys: list[str] = []
        for modality in spares:
            usable = []
            for spec in entries[modality]:
                key = key_variable(spec)
                if not key or lookup(key):
                    usable.append(spec)
                elif key not in missing_keys:
                    missing_keys.append(key)
            entries[modality] = tuple(usable)

        return cls(
            settings,
            entries,
            settings.language,
            is_in_code=False,
            spares=spares,
            missing_keys=tuple(missing_keys),
        )

    def source(self, modality: Modality) -> str:
        """Return the argument or variable with which the user would change a chain."""
        if self.is_in_code:
            return f"Supervisor({modality}=...)"
        return variable_name(f"{modality}_providers")

    def is_default(self, modality: Modality) -> bool:
        """Whether the user has left this chain at its default."""
        return not (self.is_in_code or _is_named_in(self.settings, modality))

    @property
    def missing_spares_advice(self) -> str | None:
        """Advice for the user if a spare has no provider left, and otherwise None."""
        empty = [modality for modality in self.spares if not self.entries[modality]]
        if not empty:
            return None

        settings = ", ".join(f"{modality.upper()}_PROVIDERS" for modality in empty)
        return (
            "the realtime models have no pipeline to fall back on; "
            f"set {' or '.join(self.missing_keys)}, or else set {settings}, if only to off"
        )

    def warn_of_missing_spares(self) -> None:
        """Log a warning if a spare has no provider left."""
        if self.missing_spares_advice:
            log.warning("default_chains_left_out", advice=self.missing_spares_advice)


def _is_named_in(settings: Settings, modality: Modality) -> bool:
    return f"{modality}_providers" in settings.model_fields_set
