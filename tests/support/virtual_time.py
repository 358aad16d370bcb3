"""Runs coroutines on a clock that jumps, so that a minute's call takes milliseconds.

LiveKit mixes `time.time()` with asyncio's sleeps, so importing this module makes the `time`
module's clocks follow the virtual loop while one runs. At all other times they are real.
The benchmark uses it too, which is why it is typed.
"""

import asyncio
import functools
import math
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import looptime

if "livekit.agents" in sys.modules:
    # Its records bind `time.time` on import, and a chat on two clocks would be out of order.
    raise ImportError("import virtual_time before livekit.agents")

T = TypeVar("T")

_real_time = time.time
_clocks: dict[object, dict[str, Callable[[], float]]] = {}


def _follow_virtual_loop(name: str) -> None:
    real: Callable[[], float] = getattr(time, name)

    def read() -> float:
        clocks = _clocks.get(asyncio._get_running_loop())
        return clocks[name]() if clocks else real()

    setattr(time, name, read)


for _name in ("time", "perf_counter", "monotonic"):
    _follow_virtual_loop(_name)


def _ticking(loop: asyncio.AbstractEventLoop, origin: float) -> Callable[[], float]:
    """A clock that never reads the same twice: LiveKit sorts by times and divides by durations."""
    last = origin

    def read() -> float:
        nonlocal last
        last = max(origin + loop.time(), math.nextafter(last, math.inf))
        return last

    return read


def _new_loop() -> asyncio.AbstractEventLoop:
    loop = looptime.new_event_loop(noop_cycles=0)
    # While callbacks are ready the clock stands still, so there is no need to ask looptime or poll.
    selector = loop._selector
    select = loop._selector.select
    selector.select = lambda timeout=None: [] if timeout == 0 else select(timeout)  # type: ignore[method-assign]
    return loop


async def _checked(coro: Awaitable[T], limit: float) -> T:
    deadline = asyncio.timeout(limit)
    try:
        async with deadline:
            result = await coro
    except TimeoutError as error:
        if deadline.expired():
            raise AssertionError(f"still running after {limit} virtual seconds") from error
        raise
    await asyncio.sleep(1e-6)  # tasks that are already ending may end
    if left := asyncio.all_tasks() - {asyncio.current_task()}:
        raise AssertionError("tasks left behind:\n" + "\n".join(sorted(map(repr, left))))
    return result


def run(coro: Awaitable[T], *, limit: float = 3600) -> T:
    """Run `coro` on a fresh loop whose time starts at 0, and return its result.

    Fails if it leaves a task behind, or takes more than `limit` virtual seconds.
    """
    with asyncio.Runner(loop_factory=_new_loop) as runner:
        loop = runner.get_loop()
        _clocks[loop] = {
            "time": _ticking(loop, math.ceil(_real_time())),  # whole, so that rounding repeats
            "perf_counter": _ticking(loop, 1.0),
            "monotonic": loop.time,
        }
        try:
            return runner.run(_checked(coro, limit))
        finally:
            del _clocks[loop]


def virtual(test: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
    """Make an async test run on virtual time. Put it below `@given` and `@parametrize`."""

    @functools.wraps(test)
    def sync_test(*args: Any, **kwargs: Any) -> None:
        run(test(*args, **kwargs))

    return sync_test
