import asyncio
import os
import re
import subprocess
import sys

import pytest

from support import ROOT
from support.doctor import PATIENT, doctor, hearing_tones, write_agent  # noqa: F401
from support.fake_livekit import OUR_START, FakeLiveKit, run_worker
from support.wire.guard import loopback_only  # noqa: F401
from support.wire.mocks import llm, stt, tts
from support.wire.mocks.server import serve, status
from support.wire.running import in_real_time

(SAMPLE,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)
AGENT = f"""
from livekit.agents import Agent, inference

class MyAgent(Agent):
    def __init__(self):
        # These would otherwise be hosted models, of which there are no mocks.
        handling = dict(turn_detection="stt", interruption=dict(mode="vad"))
        super().__init__(instructions="Take bookings.", turn_handling=handling)

    async def on_enter(self):
        self.session.generate_reply()

{SAMPLE}
"""


async def inference_gateway(model):
    handlers = {"stt": stt.Listener(), "completions": model, "tts": tts.inference}
    gateway = await serve(lambda request: handlers[request.path.rpartition("/")[2]](request))
    return gateway, {"LIVEKIT_INFERENCE_URL": f"{gateway.url}/v1", **PATIENT}


@pytest.mark.usefixtures("hearing_tones")
@in_real_time
async def test_the_readmes_agent_passes_doctor_with_only_livekits_key():
    gateway, env = await inference_gateway(llm.model("We are open."))
    os.environ |= env
    async with FakeLiveKit():
        code, output = await doctor(write_agent(AGENT))
    assert (code, output.count(" answered in "), "fail" in output.split()) == (0, 6, False)
    asked = {request.body["model"] for request in gateway.requests if request.body}
    assert asked == {"openai/gpt-4.1-mini", "google/gemini-3.5-flash"}


@pytest.mark.slow
@in_real_time
async def test_the_readmes_agent_hands_off_a_call(tmp_path):
    _, env = await inference_gateway(status(401))
    env["VOICE_SUPERVISOR_MAX_UNRECOVERABLE_ERRORS"] = "0"
    async with (
        FakeLiveKit() as livekit,
        run_worker(*OUR_START, write_agent(AGENT), cwd=tmp_path, env=livekit.env | env) as worker,
    ):
        call = asyncio.create_task(livekit.call("room"))
        await worker.logged("call_summary", reason="handed_off")
        call.cancel()
    assert [transfer.transfer_to for transfer in livekit.transfers] == ["tel:+15555550100"]


@pytest.mark.slow
def test_the_default_vendors_can_be_built_off_the_main_thread():
    program = (
        "from concurrent.futures import ThreadPoolExecutor\n"
        "from voice_supervisor import Supervisor\n"
        "print(type(ThreadPoolExecutor().submit(Supervisor.from_env).result()).__name__)"
    )
    environment = {**os.environ, "GROQ_API_KEY": "any"}  # building a provider sends nothing
    assert (
        subprocess.check_output([sys.executable, "-c", program], env=environment) == b"Supervisor\n"
    )


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
