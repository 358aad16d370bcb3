"""Runs each call in a process of its own, a few at a time, and leaves none behind.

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
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait

from livekit.agents.utils.hw import get_cpu_monitor

from voice_supervisor._tools.simulator import hearing

from . import DrillError
from .hooks import summary
from .placing import CallPlan, place
from .result import Result

_MOST_DEFAULT_JOBS = 8
_TICK = 0.25

# A fork shares the imports, which take seconds of CPU that would disturb the running calls.
if sys.platform == "linux":
    _Process = multiprocessing.get_context("fork").Process
else:
    _Process = multiprocessing.get_context("spawn").Process


def default_jobs() -> int:
    """One call for each core, within a container's quota."""
    cores = get_cpu_monitor().cpu_count()
    if sys.platform == "linux":
        cores = min(cores, len(os.sched_getaffinity(0)))
    return max(1, min(_MOST_DEFAULT_JOBS, math.floor(cores)))


def run(
    plans: Sequence[CallPlan], *, jobs: int, timeout: float | None, tick: Callable[[], None]
) -> Generator[Result, None, None]:
    """Results as they come. `tick` is called often, since a process that forks has no threads."""
    hearing.prepare()
    # FFmpeg's resamplers own threads, and a fork that collected one would wait for them for ever.
    gc.collect()
    waiting = deque(plans)
    running: list[_Call] = []
    on_term = signal.signal(signal.SIGTERM, signal.default_int_handler)  # as when CI is cancelled
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                running.append(call := _Call(waiting.popleft(), timeout))
                call.start()
            wait([call.pipe for call in running], _TICK)
            for call in list(running):
                if result := call.poll():
                    call.stop()
                    running.remove(call)
                    yield result
            tick()
    finally:
        for call in running:
            call.stop()
        signal.signal(signal.SIGTERM, on_term)


class _Call:
    def __init__(self, plan: CallPlan, timeout: float | None) -> None:
        self._plan, self._limit = plan, timeout or plan.time_limit
        self._deadline = time.monotonic() + self._limit
        self.pipe, self._far_end = multiprocessing.Pipe(duplex=False)
        self._process = _Process(target=_serve, args=(plan, self._far_end))

    def start(self) -> None:
        self._process.start()
        self._far_end.close()

    def poll(self) -> Result | None:
        has_ended = not self._process.is_alive()
        with suppress(EOFError, OSError):  # it died with nothing to say, or half-way
            if self.pipe.poll():
                answer: Result | DrillError = self.pipe.recv()
                if isinstance(answer, DrillError):
                    raise answer
                return answer
        if has_ended:
            problem = f"its process ended with status {self._process.exitcode}"
        elif time.monotonic() > self._deadline:
            problem = f"stopped after {self._limit:g} s"
        else:
            return None
        return Result.broken(self._plan.subject, problem)

    def stop(self) -> None:
        if pid := self._process.pid:
            self._process.kill()
            self._process.join()
            _kill_group(pid)
        self.pipe.close()


def _serve(plan: CallPlan, pipe: Connection) -> None:
    if sys.platform != "win32":
        os.setsid()  # away from Ctrl-C, and in one group with whatever a hook starts
    os.dup2(2, 1)  # what a hook prints must not reach the JSON
    sys.stdout = sys.stderr
    threading.Thread(target=_follow_parent, daemon=True).start()
    answer: Result | DrillError
    try:
        answer = place(plan)
    except DrillError as error:
        answer = error
    except Exception as error:
        answer = Result.broken(plan.subject, summary(error))
    sys.stderr.flush()
    pipe.send(answer)


def _follow_parent() -> None:
    """A parent that is killed outright cannot clean up."""
    if parent := multiprocessing.parent_process():
        parent.join()
        _kill_group(os.getpid())
        os._exit(1)


def _kill_group(leader: int) -> None:
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)
