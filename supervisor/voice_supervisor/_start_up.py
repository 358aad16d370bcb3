"""What a worker checks before it takes a call, and what each call's process then loads ahead."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass

from ._base.entry_points import installed
from ._base.log import log
from ._base.records import MODALITIES, Modality
from ._call.handoffs import configured_handoffs
from ._config.settings import Settings, SettingsError
from ._faults.inject import check_faults
from ._livekit import certificates
from ._livekit.loop_monitor import blocking_allowed
from ._notices.clips import Clips
from ._preflight import Factory, Preflight, inspecting, is_mistake
from ._providers import building

IN_CODE = "If your chains are in code, pass SupervisedServer(supervisor=make_supervisor)."


@dataclass(frozen=True)
class Preload:
    """It is sent to each call's process, where the application's factory must not run early."""

    vendors: tuple[str, ...]
    providers: int
    store: str | None

    def load(self) -> None:
        _import(self.vendors)
        if self.store:
            with contextlib.suppress(ImportError):  # the call reports it, and goes on without
                installed("health_stores")[self.store].load()
        certificates.load_ahead(self.providers)


async def check(factory: Factory | None) -> tuple[Settings, Preload]:
    """Build each provider once. Raises `SettingsError` if calls could not work.

    Returns the settings that calls will have, which a factory may give in code.
    """
    with blocking_allowed():  # by imports, and by constructors that load certificates
        async with inspecting(factory) as inspection:
            _judge(inspection)
    if factory is None:  # `from_env` has said it already
        inspection.configured.warn_of_left_out()
    settings = inspection.settings
    candidates = inspection.candidates
    vendors = tuple(dict.fromkeys(each.spec.vendor for each in candidates if each.spec))
    store = settings.health_url.scheme if settings.health_url.is_shared else None
    return settings, Preload(vendors, len(candidates), store)


def import_vendors(settings: Settings) -> None:
    """LiveKit's plugins must be imported on the main thread, and a worker may run on another."""
    _import(spec.vendor for modality in MODALITIES for spec in settings._providers_for(modality))


def _import(vendors: Iterable[str]) -> None:
    for vendor in vendors:
        with contextlib.suppress(ValueError):  # building the provider reports it
            building.load(vendor)


def check_settings(inspection: Preflight) -> None:
    """Raises `SettingsError` for one that is well formed, but cannot be used."""
    settings = inspection.settings
    configured_handoffs(settings)
    check_faults(settings, lambda modality: [each.name for each in inspection.chains[modality]])


def _judge(inspection: Preflight) -> None:
    clips = Clips(inspection.settings)
    check_settings(inspection)
    for modality in MODALITIES:
        _judge_chain(inspection, modality)

    # Only after everything has passed, so that a refusal is the only line.
    for problem in clips.problems(inspection.callers_language):
        log.warning("notice_unusable", cause=problem)
    for each in inspection.candidates:
        if each.build_error:
            cause = str(each.build_error)
            log.warning("provider_skipped", modality=each.modality, provider=each.name, cause=cause)


def _judge_chain(inspection: Preflight, modality: Modality) -> None:
    chain = inspection.chains[modality]
    source = inspection.configured.source(modality)
    causes = {
        each: f"{each.name}: {' '.join(str(each.build_error).split())}"
        for each in chain
        if each.build_error
    }
    for candidate, cause in causes.items():
        if is_mistake(candidate.build_error):
            raise SettingsError(f"{source}: {cause}")
    if chain and len(causes) == len(chain):
        sentences = [f"{cause.rstrip('.')}." for cause in causes.values()]
        if inspection.configured.is_default(modality):
            sentences.append(IN_CODE)
        raise SettingsError(f"{source}: no provider can be built. {' '.join(sentences)}")
