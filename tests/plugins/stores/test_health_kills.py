"""Whole calls in real time, while a process that they share health with is killed."""

import asyncio
import logging
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from support import ROOT, redis_server
from support.calls import ANSWER, calling, fake, pair
from voice_supervisor._config.store_url import StoreURL
from voice_supervisor._health.admin import read_status
from voice_supervisor._health.store import open_store
from voice_supervisor._health.stored import PROVIDER_PREFIX, HealthRecord
from voice_supervisor.testing import Fault

pytestmark = pytest.mark.slow

PATIENT = {"hedge_after": 20, "swap_after": 20, "turn_deadline": 60, "notices_off": "all"}

# Benches the primary for a moment, and then holds the lease to test it.
_HOLDER = """
import asyncio, sys
from support.calls import chat, models, pair
from voice_supervisor.testing import Fault

async def main():
    async with models(llm=pair("llm", Fault("401")), health_url=sys.argv[1], cool_down=0.1) as call:
        await call.session.llm.chat(chat_ctx=chat()).collect()
        await asyncio.sleep(300)

asyncio.run(main())
"""


@pytest.fixture
def redis():
    if not redis_server.IS_INSTALLED:
        pytest.skip("redis-server is not on PATH; install Debian's redis-server package")
    with redis_server.RedisServer() as server:
        yield server


@pytest.fixture(params=["sqlite", "redis"])
def url(request, tmp_path):
    if request.param == "redis":
        return StoreURL(request.getfixturevalue("redis").url)
    return StoreURL(f"sqlite://{tmp_path}/health.db")


@contextmanager
def lease_holder(url):
    command = [sys.executable, "-c", _HOLDER, url.get_secret_value()]
    with subprocess.Popen(command, cwd=ROOT / "tests") as process:
        try:
            yield process
        finally:
            process.kill()


async def until(condition):
    async with asyncio.timeout(120):
        while not (found := condition()):
            await asyncio.sleep(0.05)
    return found


def lease_in(url):
    with open_store(url) as store:
        if not (keys := store.keys(PROVIDER_PREFIX)):
            return None
        now, values = store.read(keys)
    reports = (HealthRecord.load(value, now) for value in values.values())
    return next((r.lease for r in reports if r.lease and r.health.benched_until), None)


def state_of(provider, url):
    with open_store(url) as store:
        states = {each.name: each.state for each in read_status(store).providers}
    return states.get(f"{provider.provider}/{provider.model}")


async def test_a_process_killed_with_a_lease_costs_no_turn_and_the_lease_passes_on(url):
    tested_at = []

    def reply(chat):
        tested_at.append(time.time())
        return ANSWER

    primary = fake("llm", "primary", reply=reply, latency=0)
    with lease_holder(url) as process:
        holder = (await until(lambda: lease_in(url))).holder

        def contested_lease():
            lease = lease_in(url)
            return lease if lease and lease.holder == holder and lease.is_wanted else None

        async with calling(llm=[primary, fake("llm", "backup")], health_url=url, **PATIENT) as call:
            lease = await until(contested_lease)
            process.kill()
            for _ in range(8):
                assert await call.ask(patience=60) == ANSWER
                if tested_at:
                    break
            assert tested_at and tested_at[0] >= lease.until
            await until(lambda: state_of(primary, url) == "healthy")
    assert not call.lost and not call.errors


async def test_killing_redis_in_a_turn_costs_no_turn_and_one_warning(redis, caplog):
    def logged(event):
        return [record.message for record in caplog.records].count(f"health_store_{event}")

    caplog.set_level(logging.INFO, "voice_supervisor")
    url = StoreURL(redis.url)
    chain = pair("llm", Fault("401"))
    async with calling(llm=chain, health_url=url, cool_down=200, **PATIENT) as call:
        await until(lambda: state_of(chain[0], url))
        call.supervisor.on_error(lambda _: redis.kill())  # as the call has news to write
        assert await call.ask(patience=60) == ANSWER
        await until(lambda: logged("unavailable"))
        assert await call.ask(patience=60) == ANSWER
        redis.start()
        await until(lambda: logged("recovered") and state_of(chain[0], url) == "benched")
    assert [provider.requests for provider in chain] == [1, 2]
    assert not call.lost and logged("unavailable") == 1
