import asyncio
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
from livekit.agents import NOT_GIVEN, Agent
from livekit.agents.utils import http_context
from livekit.plugins import groq

from support import ROOT
from voice_supervisor._tools.simulator.vendor import Vendor
from voice_supervisor._tools.simulator.wire import INSTANT
from voice_supervisor.testing import TURN_HANDLING, Fault

FIRST, SECOND = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)


async def test_the_readmes_code_hands_off_a_call():
    transferred, closes = [], asyncio.Queue()

    class MyAgent(Agent):
        def __init__(self):
            super().__init__(instructions="", turn_handling=TURN_HANDLING)

        async def on_enter(self):
            self.session.on("close", lambda event: closes.put_nowait(event))
            self.session.generate_reply()

    async def transfer(session):
        transferred.append(session)

    with Vendor(latency=INSTANT) as vendor:
        vendor.set_faults("llm", Fault("401"))
        chain = f"groq?base_url={vendor.url},openai?base_url={vendor.url}"
        os.environ |= {f"VOICE_SUPERVISOR_{m}_PROVIDERS": chain for m in ("STT", "LLM", "TTS")}
        os.environ |= {"GROQ_API_KEY": "any", "OPENAI_API_KEY": "any"}
        os.environ["VOICE_SUPERVISOR_MAX_UNRECOVERABLE_ERRORS"] = "0"
        names = {"transfer": transfer, "groq": groq, "MyAgent": MyAgent}
        async with http_context.open():
            exec(FIRST, names)
            await names["entrypoint"](SimpleNamespace(room=NOT_GIVEN))
            close = await asyncio.wait_for(closes.get(), 30)
    assert len(transferred) == 1 and close.error is None

    exec(SECOND, names)  # builds its chain, and sends nothing
    await names["supervisor"].aclose()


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
