"""When the worker gives up on a job that has no process. Real ones are in worker/test_deaths.py."""

import asyncio
from contextlib import suppress

import pytest

from support.virtual_time import virtual
from voice_supervisor._jobs.launches import LaunchMonitor


@pytest.mark.parametrize(
    ("takes", "raises", "losses", "given_up_at"),
    [
        (45, False, [], None),
        (19, False, [10], None),
        (5, False, [1, 20], None),
        (2, True, [1], 2),
        (999, False, [10, 20, 20], 20),
        (999, False, [], 60),
    ],
    ids=[
        "a slow cold start",
        "one process hangs",
        "a process is lost later",
        "LiveKit gives up",
        "every process hangs",
        "no process starts",
    ],
)
@virtual
async def test_a_launch_is_abandoned_only_on_evidence(takes, raises, losses, given_up_at):
    loop = asyncio.get_running_loop()
    exits = []
    launched = []
    monitor = LaunchMonitor(lambda job, code: exits.append((job, code, round(loop.time()))), 10)

    async def launch_job(job):
        await asyncio.sleep(takes)
        if raises:
            raise RuntimeError("no process became available")
        launched.append(job)

    for at in losses:
        loop.call_later(at, monitor.on_spare_process_lost)
    with suppress(RuntimeError, TimeoutError):
        await monitor.launch(launch_job, "job")
    await asyncio.sleep(2000)
    assert (exits, launched) == (([("job", 1, given_up_at)], []) if given_up_at else ([], ["job"]))


async def given_up_on(takes, *, loss_at=None, warm_up_seconds=10):
    """Each job is named by the seconds that it must wait for a process."""
    exits = []
    monitor = LaunchMonitor(lambda job, _: exits.append(job), warm_up_seconds)
    if loss_at:
        asyncio.get_running_loop().call_later(loss_at, monitor.on_spare_process_lost)
    launches = [monitor.launch(asyncio.sleep, job) for job in takes]
    await asyncio.gather(*launches, return_exceptions=True)
    return exits


@pytest.mark.parametrize(("takes", "exits"), [([6, 12, 18, 24], []), ([1, 999], [999])])
@virtual
async def test_a_lost_process_costs_no_job_while_others_are_coming_up(takes, exits):
    assert await given_up_on(takes, loss_at=17) == exits


@virtual
async def test_a_warm_up_may_take_as_long_as_the_application_allows():
    assert await given_up_on([110, 999], warm_up_seconds=120) == [999]
