"""A LiveKit worker that checks its calls before it takes any, and strands no caller."""

import asyncio
import contextlib
import logging
import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, TypeVar

from livekit.agents import NOT_GIVEN, AgentServer, JobProcess, NotGivenOr, utils

from . import _start_up
from ._base import secrets
from ._call.handoffs import configured_handoffs
from ._config.environment import export_env_file
from ._config.settings import Settings, SettingsError, variable
from ._events.hooks import CrashHook, checked, metric_observers
from ._health.store import default_worker_url
from ._jobs.crashes import Crashes
from ._jobs.drain import Drain
from ._jobs.job import run_job
from ._jobs.status import StatusChannel
from ._livekit import worker_channel
from ._livekit.credentials import export_credentials
from ._livekit.probe import check_livekit
from ._livekit.server import drain_timeout, lacks_entrypoint, watching_jobs
from ._preflight import Factory

__all__ = ["SupervisedServer"]

H = TypeVar("H", bound=CrashHook)

# Imported once, in the fork server, and not by each call's process.
_PRELOAD = (
    "voice_supervisor._livekit.fork_server",
    "voice_supervisor._supervisor",
    "anyio._backends._asyncio",
)


class SupervisedServer(AgentServer):
    """An `AgentServer` for supervised calls. It takes the same arguments, and `supervisor`.

    That is the function with which the entrypoint makes each call's `Supervisor`, if not
    `Supervisor.from_env`. It takes no arguments, and is called once more, outside any job.

    It loads `.env`, and checks the settings and providers before it registers for any call. Its
    calls share their providers' health and their metrics, and keys are masked in all that it logs.
    A caller is handed off when their job dies, or a drain times out.
    When it cannot go on, the process exits with status 1.
    """

    def __init__(self, *, supervisor: Factory | None = None, **options: Any) -> None:
        # Importing an agent's file should need no keys, so problems wait for run().
        with contextlib.suppress(SettingsError):
            settings = Settings()
            export_env_file()
            _start_up.import_vendors(settings)
            options.setdefault("host", settings.listen_host or "")
            options.setdefault("prometheus_port", settings.metrics_port)
            if settings.drain_timeout:
                options.setdefault("drain_timeout", settings.drain_timeout)
        options["preload_modules"] = [*(options.get("preload_modules") or ()), *_PRELOAD]
        super().__init__(**options)
        self._make_supervisor = supervisor
        self._serves_metrics = options.get("prometheus_port") is not None
        self._is_stopping = False
        self._crash_hooks: list[CrashHook] = []
        self._drain: Drain | None = None  # these two, once the checks have passed
        self._crashes: Crashes | None = None

    def on_handoff(self, hook: H) -> H:
        """Add a hook that the worker awaits, with a `Crash`, when a call's process dies."""
        self._crash_hooks.append(checked(hook))
        return hook

    async def run(self, *, devmode: bool = False, unregistered: bool = False) -> None:
        self._is_stopping, own_setup = False, self.setup_fnc
        undo = contextlib.AsyncExitStack()
        try:
            settings, preload = await self._prepare()
            if self._is_stopping:
                return
            self._drain = undo.enter_context(contextlib.closing(Drain(settings)))
            is_hosted = self.worker_info.cloud_agents
            self._crashes = Crashes(
                settings, self._crash_hooks, lambda: self.active_jobs, is_hosted=is_hosted
            )
            channel = undo.enter_context(contextlib.closing(StatusChannel()))
            undo.push_async_callback(
                utils.aio.cancel_and_wait,
                asyncio.create_task(channel.listen(self._crashes.on_status)),
            )
            run = partial(run_job, channel, self._drain, settings.watchdog)
            undo.enter_context(watching_jobs(self, run, self._crashes.on_exit))
            self.setup_fnc = partial(_prepare_job, preload, own_setup)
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
            await undo.aclose()

    async def drain(self, timeout: NotGivenOr[int | None] = NOT_GIVEN) -> None:
        self._is_stopping = True
        if self._drain and self._crashes:  # LiveKit's own fails on a worker that has never run
            seconds = timeout if utils.is_given(timeout) else drain_timeout(self)
            await self._drain.oversee(
                super().drain(timeout), seconds, self._crashes.is_any_escalating
            )

    async def aclose(self) -> None:
        self._is_stopping = True
        if self._crashes:
            await super().aclose()
            await self._crashes.aclose()

    async def _prepare(self) -> tuple[Settings, _start_up.Preload]:
        check_livekit()
        export_credentials(self)
        _mask_logs()
        # The environment is how settings reach the calls' processes.
        if "health_url" not in Settings().model_fields_set:
            os.environ[variable("health_url")] = default_worker_url()
        if self._serves_metrics:
            os.environ[variable("metrics")] = "true"
        settings, preload = await _start_up.check(self._make_supervisor)
        if lacks_entrypoint(self):  # LiveKit says so too, but then cannot drain or close
            raise SettingsError("the server has no entrypoint; add one with @server.rtc_session()")
        worker_channel.listen()
        # No earlier, since LiveKit empties PROMETHEUS_MULTIPROC_DIR as it starts.
        self.once("worker_started", lambda: metric_observers(settings))
        return settings, preload


def _prepare_job(
    preload: _start_up.Preload, own_setup: Callable[[JobProcess], Any] | None, process: JobProcess
) -> None:
    """Runs while the process is idle, so that its caller does not wait for any of this."""
    _mask_logs()
    check_livekit()
    worker_channel.connect()
    settings = Settings()
    configured_handoffs(settings)
    metric_observers(settings)
    preload.load()
    if own_setup:
        own_setup(process)


def _mask_logs() -> None:
    """LiveKit and its plugins log a provider's error before the supervisor can mask it."""
    secrets.remember_environment()
    for handler in logging.getLogger().handlers:
        handler.addFilter(secrets.mask_log_record)


async def _exit(error: Exception) -> NoReturn:
    if threading.current_thread() is threading.main_thread():
        # LiveKit's runner logs whatever run() raises and exits with 0. It cannot catch a callback.
        line = secrets.mask(f"voice-supervisor: {error}")
        asyncio.get_running_loop().call_soon(sys.exit, line)
        await asyncio.Event().wait()
    raise error
