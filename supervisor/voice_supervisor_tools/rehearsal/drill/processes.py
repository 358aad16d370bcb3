"""Runs each of a drill's calls in a child process, and leaves no process behind.

The user's code runs only in these children, where it cannot disturb the command or another call.
The inspection of the user's configuration runs in one too.

Each child leads a process group, which takes in whatever a hook starts. The parent kills the group
when the result comes or the time is up. If the parent dies first, the child kills the group itself.
"""

import gc
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Generic, TypeVar

from livekit.agents.utils.hw import get_cpu_monitor

from voice_supervisor_tools.rehearsal.simulator import recognition
from voice_supervisor_tools.rehearsal.simulator.isolation import isolated

from . import DrillError
from .execution import execute_plan
from .planning import CallPlan
from .results import CallInfo, CallResult
from .user_code import UserApplication, describe_error
from .user_config import UserConfig, inspect_user_config, needs_inspection
from .user_settings import load_user_settings

T = TypeVar("T")

_MAX_DEFAULT_JOBS = 8
_INSPECTION_TIMEOUT_SECONDS = 120.0
_POLL_SECONDS = 0.25
_STDOUT_FD = 1
_STDERR_FD = 2

# A forked child inherits the imports. Repeating them would take seconds of CPU, and disturb the
# running calls.
if sys.platform == "linux":
    _Process = multiprocessing.get_context("fork").Process
else:
    _Process = multiprocessing.get_context("spawn").Process


@dataclass(frozen=True)
class _ChildFailure:
    """Takes the place of a result when a child raised an error, died or ran out of time."""

    reason: str


class _ChildProcess(Generic[T]):
    """Runs one function in a child process, for at most `time_limit` seconds.

    Attributes:
        pipe: Becomes readable when the child has a result, or has died.
    """

    def __init__(self, work: Callable[[], T], time_limit: float) -> None:
        self._time_limit = time_limit
        self._deadline = time.monotonic() + time_limit
        self.pipe, self._childs_end = multiprocessing.Pipe(duplex=False)
        self._process = _Process(target=_run_child, args=(work, self._childs_end))

    def start(self) -> None:
        self._process.start()
        self._childs_end.close()

    def poll(self) -> T | _ChildFailure | None:
        """Return the result or the failure, or None while the child is still working.

        A `DrillError` from the child is raised here, since it stops the whole drill.
        """
        # This is read first, so that a child which sends its result and exits is not called dead.
        has_ended = not self._process.is_alive()
        # A child that died before or while it sent its result makes the read fail.
        with suppress(EOFError, OSError):
            if self.pipe.poll():
                result: T | _ChildFailure | DrillError = self.pipe.recv()
                if isinstance(result, DrillError):
                    raise result
                return result

        if has_ended:
            return _ChildFailure(f"its process ended with status {self._process.exitcode}")
        if time.monotonic() > self._deadline:
            return _ChildFailure(f"stopped after {self._time_limit:g} s")
        return None

    def stop(self) -> None:
        """Kill the child and anything that it started."""
        if pid := self._process.pid:
            self._process.kill()
            self._process.join()
            _kill_group(pid)
        self.pipe.close()


def default_jobs() -> int:
    """Return how many calls to place at once: one for each core, within a container's quota."""
    cores = get_cpu_monitor().cpu_count()
    if sys.platform == "linux":
        cores = min(cores, len(os.sched_getaffinity(0)))
    return max(1, min(_MAX_DEFAULT_JOBS, math.floor(cores)))


def run_calls(
    plans: Sequence[CallPlan], *, jobs: int, timeout: float | None, on_tick: Callable[[], None]
) -> Generator[CallResult, None, None]:
    """Place the calls, `jobs` at a time, and yield each result as it comes.

    `timeout` replaces each plan's own time limit. `on_tick` is called several times a second, so
    that a progress bar needs no thread, which would be unsafe in a process that forks.
    """
    recognition.prepare()  # Forked children inherit the decoded recordings.
    waiting = deque(plans)
    infos: dict[_ChildProcess[CallResult], CallInfo] = {}
    running: list[_ChildProcess[CallResult]] = []

    with _stopping_on_exit(running):
        while waiting or running:
            while waiting and len(running) < jobs:
                plan = waiting.popleft()
                child = _ChildProcess(partial(execute_plan, plan), timeout or plan.time_limit)
                infos[child] = plan.info
                running.append(child)
                child.start()

            wait([child.pipe for child in running], _POLL_SECONDS)
            for child in list(running):
                result = child.poll()
                if result is None:
                    continue
                child.stop()
                running.remove(child)
                if isinstance(result, _ChildFailure):
                    result = CallResult.from_failure(infos[child], result.reason)
                yield result
            on_tick()


def load_user_config(application: UserApplication) -> UserConfig:
    """Read the user's settings, and inspect their code and providers in a child if necessary."""
    settings = load_user_settings()
    if not needs_inspection(application):
        return UserConfig(settings=settings)

    work = partial(inspect_user_config, application, settings)
    child = _ChildProcess(work, _INSPECTION_TIMEOUT_SECONDS)
    with isolated(), _stopping_on_exit([child]):
        child.start()
        while (result := child.poll()) is None:
            wait([child.pipe], _POLL_SECONDS)

    if isinstance(result, _ChildFailure):
        raise DrillError(f"your providers and session options could not be read: {result.reason}")
    return result


@contextmanager
def _stopping_on_exit(children: list[_ChildProcess[T]]) -> Iterator[None]:
    """Prepare to fork, and stop whichever children are in the list when the block ends."""
    # FFmpeg's resamplers own threads, which a fork does not copy. A child that garbage-collected a
    # resampler would wait for those threads for ever.
    gc.collect()
    # SIGTERM, as when CI is cancelled, then unwinds the stack as Ctrl-C does.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        for child in children:
            child.stop()
        signal.signal(signal.SIGTERM, previous_handler)


def _run_child(work: Callable[[], object], pipe: Connection) -> None:
    """Do the work in the child process, and send the parent its result or its error."""
    if sys.platform != "win32":
        # A new session is out of reach of Ctrl-C, and makes one group of whatever a hook starts.
        os.setsid()
    # Whatever a hook prints must stay out of the JSON on stdout.
    os.dup2(_STDERR_FD, _STDOUT_FD)
    sys.stdout = sys.stderr
    threading.Thread(target=_exit_with_parent, daemon=True).start()

    try:
        result = work()
    except DrillError as error:
        result = error
    except Exception as error:
        result = _ChildFailure(describe_error(error))
    sys.stderr.flush()
    pipe.send(result)


def _exit_with_parent() -> None:
    """Kill this child's group when the parent dies, since a killed parent cannot clean up."""
    if parent := multiprocessing.parent_process():
        parent.join()
        _kill_group(os.getpid())
        os._exit(1)


def _kill_group(leader: int) -> None:
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)
