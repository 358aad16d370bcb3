"""Runs the survey and each call in a process of its own, and leaves none behind.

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
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any

from livekit.agents.utils.hw import get_cpu_monitor

from voice_supervisor_tools.rehearsal.simulator import hearing
from voice_supervisor_tools.rehearsal.simulator.isolation import isolated

from . import DrillError, survey
from .own_code import Application, summary
from .own_settings import own_settings
from .placing import CallPlan, place
from .result import Result
from .survey import Survey

_MOST_DEFAULT_JOBS = 8
_LONGEST_SURVEY = 120.0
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
    waiting = deque(plans)
    with _children() as running:
        subjects = {}
        while waiting or running:
            while waiting and len(running) < jobs:
                plan = waiting.popleft()
                running.append(child := _Child(partial(place, plan), timeout or plan.time_limit))
                subjects[child] = plan.subject
                child.start()
            wait([child.pipe for child in running], _TICK)
            for child in list(running):
                if answer := child.poll():
                    child.stop()
                    running.remove(child)
                    is_problem = isinstance(answer, str)
                    yield Result.broken(subjects[child], answer) if is_problem else answer
            tick()


def take_survey(application: Application) -> Survey:
    settings = own_settings()
    if not survey.is_needed(application):
        return Survey(settings=settings)
    with isolated(), _children() as running:
        running.append(
            child := _Child(partial(survey.survey, application, settings), _LONGEST_SURVEY)
        )
        child.start()
        while not (answer := child.poll()):
            wait([child.pipe], _TICK)
    if not isinstance(answer, Survey):
        raise DrillError(f"your providers and session options could not be read: {answer}")
    return answer


@contextmanager
def _children() -> Iterator[list["_Child"]]:
    """Whichever are in the list at the end are stopped."""
    # FFmpeg's resamplers own threads, and a fork that collected one would wait for them for ever.
    gc.collect()
    running: list[_Child] = []
    on_term = signal.signal(signal.SIGTERM, signal.default_int_handler)  # as when CI is cancelled
    try:
        yield running
    finally:
        for child in running:
            child.stop()
        signal.signal(signal.SIGTERM, on_term)


class _Child:
    def __init__(self, work: Callable[[], object], limit: float) -> None:
        self._limit = limit
        self._deadline = time.monotonic() + limit
        self.pipe, self._far_end = multiprocessing.Pipe(duplex=False)
        self._process = _Process(target=_serve, args=(work, self._far_end))

    def start(self) -> None:
        self._process.start()
        self._far_end.close()

    def poll(self) -> Any:
        """What the work returned, or text that says why it did not. None while it goes on."""
        has_ended = not self._process.is_alive()
        with suppress(EOFError, OSError):  # it died with nothing to say, or half-way
            if self.pipe.poll():
                answer = self.pipe.recv()
                if isinstance(answer, DrillError):
                    raise answer
                return answer
        if has_ended:
            return f"its process ended with status {self._process.exitcode}"
        return f"stopped after {self._limit:g} s" if time.monotonic() > self._deadline else None

    def stop(self) -> None:
        if pid := self._process.pid:
            self._process.kill()
            self._process.join()
            _kill_group(pid)
        self.pipe.close()


def _serve(work: Callable[[], object], pipe: Connection) -> None:
    if sys.platform != "win32":
        os.setsid()  # away from Ctrl-C, and in one group with whatever a hook starts
    os.dup2(2, 1)  # what a hook prints must not reach the JSON
    sys.stdout = sys.stderr
    threading.Thread(target=_follow_parent, daemon=True).start()
    try:
        answer = work()
    except DrillError as error:
        answer = error
    except Exception as error:
        answer = summary(error)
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
