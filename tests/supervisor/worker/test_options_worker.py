"""A real worker process, started from a file that uses `WorkerOptions`."""

import asyncio
import os
import signal
from pathlib import Path

import pytest

from support.fake_livekit import KEYS, OUR_START, run_worker

pytestmark = pytest.mark.slow
AGENT = str(Path(__file__).with_name("options_agent.py"))


async def test_it_keeps_its_options_and_hands_off_a_crash_and_a_drain(livekit, env, tmp_path):
    env |= {
        "VOICE_SUPERVISOR_TRANSFER_TO": "tel:+15555550100",
        "VOICE_SUPERVISOR_DRAIN_TIMEOUT": "2s",
    }
    async with run_worker(*OUR_START, AGENT, cwd=tmp_path, env=env) as worker:
        assert await worker.during(livekit.call("unwanted")) == "refused"

        killed = asyncio.create_task(livekit.call("killed"))
        os.kill((await worker.logged("greeted", room="killed"))["pid"], signal.SIGKILL)
        await worker.logged("crash_ended", room="killed", outcome="handed_off")
        assert await worker.during(killed) == "JS_FAILED"

        drained = asyncio.create_task(livekit.call("drained"))
        await worker.logged("greeted", room="drained")
        assert list(worker.temp.glob("voice-supervisor-*/health.db"))
        assert await worker.stop() == 0
        drained.cancel()

    await worker.logged("escalation_ended", limit="drain_timeout", outcome="handed_off")
    assert livekit.registration.agent_name == "bistro"
    assert [transfer.room_name for transfer in livekit.transfers] == ["killed", "drained"]


async def test_it_is_checked_before_it_registers(livekit, env, tmp_path):
    env |= dict.fromkeys(KEYS, "")
    async with run_worker(*OUR_START, AGENT, cwd=tmp_path, env=env) as worker:
        assert await worker.process.wait() == 1
    assert "OPENAI_API_KEY is not set" in worker.lines[-1]
    assert livekit.registration is None
