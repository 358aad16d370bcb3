"""A LiveKit worker that refuses to start when its calls could not work."""

import asyncio
import contextlib
import logging
import os
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

from livekit.agents import NOT_GIVEN, AgentServer, JobProcess, NotGivenOr

from ._base import secrets
from ._base.entry_points import installed
from ._base.log import log
from ._base.records import MODALITIES, Modality
from ._call.handoffs import configured_handoffs
from ._config.environment import export_env_file
from ._config.settings import Settings, SettingsError, variable
from ._config.specs import ProviderSpec
from ._events.hooks import metric_observers
from ._faults.inject import check_faults
from ._health.store import default_worker_url
from ._livekit import certificates, worker_channel
from ._livekit.optional import unwrap
from ._livekit.probe import check_livekit
from ._notices.clips import Clips
from ._providers import building
from ._providers.building import build
from ._providers.candidate import check_kind
from ._providers.configured import ConfiguredChains
from ._providers.profile import profile_of

__all__ = ["SupervisedServer"]

# Imported once, in the fork server, and not by each call's process.
_PRELOAD = (
    "voice_supervisor._livekit.fork_server",
    "voice_supervisor._supervisor",
    "anyio._backends._asyncio",
)


class SupervisedServer(AgentServer):
    """An `AgentServer` for calls that use `Supervisor.from_env()`. It takes the same arguments.

    It loads `.env`, and checks the settings and providers before it registers for any call. Its
    calls share their providers' health and their metrics, and keys are masked in all that it logs.
    When it cannot go on, the process exits with status 1.
    """

    def __init__(self, **options: Any) -> None:
        # Importing an agent's file should need no keys, so problems wait for run().
        with contextlib.suppress(SettingsError):
            settings = Settings()
            export_env_file()
            _import_vendors(settings)
            options.setdefault("host", settings.listen_host or "")
            options.setdefault("prometheus_port", settings.metrics_port)
        options["preload_modules"] = [*(options.get("preload_modules") or ()), *_PRELOAD]
        super().__init__(**options)
        self._serves_metrics = options.get("prometheus_port") is not None
        self._has_passed_checks = self._is_stopping = False

    async def run(self, *, devmode: bool = False, unregistered: bool = False) -> None:
        self._is_stopping, own_setup = False, self.setup_fnc
        try:
            await self._prepare()
            if self._is_stopping:
                return
            self._has_passed_checks = True
            self.setup_fnc = partial(_prepare_job, own_setup)
            await super().run(devmode=devmode, unregistered=unregistered)
        except Exception as error:
            # A missing credential, a port in use, or a server that stayed out of reach. Calls have
            # connections of their own, so they may well be going on.
            if self.id != "unregistered":
                with contextlib.suppress(TimeoutError):
                    await self.drain()
            await self.aclose()
            await _exit(error)
        finally:
            self.setup_fnc = own_setup

    async def drain(self, timeout: NotGivenOr[int | None] = NOT_GIVEN) -> None:
        self._is_stopping = True
        if self._has_passed_checks:  # LiveKit's own fails on a worker that has never run
            await super().drain(timeout)

    async def aclose(self) -> None:
        self._is_stopping = True
        if self._has_passed_checks:
            await super().aclose()

    async def _prepare(self) -> None:
        _mask_logs()
        check_livekit()
        # The environment is how settings reach the calls' processes.
        if "health_url" not in Settings().model_fields_set:
            os.environ[variable("health_url")] = default_worker_url()
        if self._serves_metrics:
            os.environ[variable("metrics")] = "true"
        settings = Settings()
        _import_vendors(settings)
        # Constructors block while they load certificates, and LiveKit warns of a blocked loop.
        await asyncio.to_thread(asyncio.run, _check(settings))
        worker_channel.listen()
        # No earlier, since LiveKit empties PROMETHEUS_MULTIPROC_DIR as it starts.
        self.once("worker_started", lambda: metric_observers(settings))


def _prepare_job(own_setup: Callable[[JobProcess], Any] | None, process: JobProcess) -> None:
    """Runs while the process is idle, so that its caller does not wait for any of this."""
    _mask_logs()
    check_livekit()
    worker_channel.connect()
    settings = Settings()
    _import_vendors(settings)
    configured_handoffs(settings)
    metric_observers(settings)
    if settings.health_url.is_shared:
        with contextlib.suppress(ImportError):  # the call reports it, and goes on without
            installed("health_stores")[settings.health_url.scheme].load()
    certificates.load_ahead(sum(len(settings._providers_for(modality)) for modality in MODALITIES))
    if own_setup:
        own_setup(process)


def _mask_logs() -> None:
    """LiveKit and its plugins log a provider's error before the supervisor can mask it."""
    secrets.remember(
        value for name, value in os.environ.items() if name.endswith(("_API_KEY", "_SECRET"))
    )
    for handler in logging.getLogger().handlers:
        handler.addFilter(secrets.mask_log_record)


def _import_vendors(settings: Settings) -> None:
    """LiveKit's plugins must be imported on the main thread, and a call may run on another."""
    for modality in MODALITIES:
        for spec in settings._providers_for(modality):
            with contextlib.suppress(ValueError):  # building the provider reports it
                building.load(spec.vendor)


async def _check(settings: Settings) -> None:
    for problem in Clips(settings).problems():
        log.warning("notice_unusable", cause=problem)
    configured_handoffs(settings)
    check_faults(settings)
    # Warn only after every stage has passed, so that a refusal is the only line.
    chains = ConfiguredChains.of(settings)
    skipped = {m: await _check_stage(m, chains.specs[m], settings.language) for m in MODALITIES}
    chains.warn_of_left_out()
    for modality, causes in skipped.items():
        for provider, cause in causes:
            log.warning("provider_skipped", modality=modality, provider=provider, cause=cause)


async def _check_stage(
    modality: Modality, specs: Sequence[ProviderSpec], language: str | None
) -> list[tuple[str, str]]:
    """Build each provider once. Returns the name and cause of those that calls will skip."""
    setting, skipped = variable(f"{modality}_providers"), []
    for spec in specs:
        try:
            provider: Any = build(spec, modality, language)
            check_kind(modality, provider)
        except (building.MisnamedProvider, TypeError) as error:
            raise SettingsError(f"{setting}: {spec.name}: {error}") from None
        except building.UnavailableProvider as error:
            skipped.append((spec.name, str(error)))
        else:
            secrets.remember(profile_of(provider).secrets(unwrap(provider)))
            await provider.aclose()
    if specs and len(skipped) == len(specs):
        causes = " ".join(f"{name}: {cause.rstrip('.')}." for name, cause in skipped)
        raise SettingsError(f"{setting}: no provider can be built. {causes}")
    return skipped


async def _exit(error: Exception) -> NoReturn:
    if threading.current_thread() is threading.main_thread():
        # LiveKit's runner logs whatever run() raises and exits with 0. It cannot catch a callback.
        line = secrets.mask(f"voice-supervisor: {error}")
        asyncio.get_running_loop().call_soon(sys.exit, line)
        await asyncio.Event().wait()
    raise error
