"""The private members of a worker, through which it looks after its jobs."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

from livekit.agents import AgentServer, JobContext
from livekit.agents.ipc.job_executor import JobExecutor
from livekit.agents.job import RunningJobInfo

from .probe import Feature

Entrypoint = Callable[[JobContext], Awaitable[None]]


@contextmanager
def watching_jobs(
    server: AgentServer,
    run: Callable[[Entrypoint, JobContext], Awaitable[None]],
    on_exit: Callable[[RunningJobInfo, int], None],
) -> Iterator[None]:
    """For one run of the server. `run` stands in for the entrypoint, so it must pickle."""
    if not (Feature.CRASHES_AND_DRAINS.is_available and (own := server._entrypoint_fnc)):
        yield
        return

    def on_closed(process: JobExecutor) -> None:
        if job := process.running_job:
            on_exit(job, getattr(process, "exitcode", None) or 0)  # a thread has none

    def on_started() -> None:
        server._proc_pool.on("process_closed", on_closed)

    server._entrypoint_fnc = partial(run, own)
    server.on("worker_started", on_started)
    try:
        yield
    finally:
        server.off("worker_started", on_started)
        server._entrypoint_fnc = own


def on_shutdown(context: JobContext, callback: Callable[[], None]) -> None:
    """As early as can be known: LiveKit's own callbacks come last, and may be minutes away."""
    own = context.shutdown

    @wraps(own)
    def shutdown(*arguments: Any, **options: Any) -> None:
        own(*arguments, **options)
        callback()

    async def at_last() -> None:
        callback()

    vars(context)["shutdown"] = shutdown
    context.room.on("disconnected", lambda *_: callback())
    context.add_shutdown_callback(at_last)


def lacks_entrypoint(server: AgentServer) -> bool:
    return Feature.CRASHES_AND_DRAINS.is_available and server._entrypoint_fnc is None


def drain_timeout(server: AgentServer) -> float | None:
    return server._drain_timeout if Feature.CRASHES_AND_DRAINS.is_available else None
