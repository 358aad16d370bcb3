"""Runs every Python example in the README and the manual, whole, as a reader would paste it.

The tests of drills, of faults and of vendors also use `hooks.py`, `test_hook.py` and `acme.py`.
"""

import asyncio
import builtins
import json
import os
import re
import runpy
import subprocess
import symtable
import sys
from pathlib import Path
from unittest import mock

import pytest

from support import ROOT
from support.doctor import PATIENT, doctor, hearing_tones, write_agent  # noqa: F401
from support.fake_livekit import OUR_START, FakeLiveKit, run_worker
from support.manual import python_examples
from support.wire.guard import loopback_only  # noqa: F401
from support.wire.mocks import llm, realtime, stt, tts
from support.wire.mocks.server import serve, status
from support.wire.running import in_real_time
from voice_supervisor._providers import profile

EXAMPLES = python_examples()
WORKERS = [name for name, code in EXAMPLES.items() if "entrypoint" in code]


def pasted(name):
    Path(name).write_text(EXAMPLES[name])
    return name


async def vendors(model=None):
    """One server for LiveKit Inference and OpenAI, and the environment that points at it."""
    handlers = {
        "stt": stt.Listener(),
        "completions": model or llm.model("We are open."),
        "tts": tts.inference,
        "realtime": realtime.Model(),
    }
    server = await serve(
        lambda request: handlers.get(request.path.rpartition("/")[2], status(404))(request)
    )
    env = {
        "LIVEKIT_INFERENCE_URL": f"{server.url}/v1",
        "OPENAI_BASE_URL": f"{server.url}/v1",
        "OPENAI_API_KEY": "planted-openai-key",
    }
    return server, env | PATIENT


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs_and_uses_no_name_that_it_lacks(name):
    profile.profiles()
    with mock.patch.dict(profile._registered):  # one example registers a vendor
        namespace = runpy.run_path(pasted(name))
    # Its functions have not run yet, so look at the names that they will need.
    functions = symtable.symtable(EXAMPLES[name], name, "exec").get_children()
    needed = {each.get_name() for f in functions for each in f.get_symbols() if each.is_global()}
    assert needed <= {*namespace, *vars(builtins)}


@pytest.mark.slow
@pytest.mark.parametrize("name", WORKERS)
@in_real_time
async def test_a_worker_greets_its_caller(name, tmp_path):
    _, env = await vendors()
    command = (*OUR_START, pasted(name), "--log-level", "DEBUG")
    async with (
        FakeLiveKit() as livekit,
        run_worker(*command, cwd=tmp_path, env=livekit.env | env) as worker,
    ):
        # This caller hangs up once the agent has spoken.
        call = asyncio.create_task(livekit.call("room", hangs_up=True))
        await worker.logged("session closed", reason="participant_disconnected")
        call.cancel()
    assert [record for record in worker.records if record["level"] == "ERROR"] == []
    assert "attempt_failed" not in [record["message"] for record in worker.records]


@pytest.mark.usefixtures("hearing_tones")
@in_real_time
async def test_the_readmes_agent_passes_doctor_with_only_livekits_key():
    server, env = await vendors()
    del env["OPENAI_API_KEY"]
    os.environ |= env
    async with FakeLiveKit():
        code, output = await doctor(write_agent(EXAMPLES["my_agent.py"]))
    assert (code, output.count(" answered in "), "fail" in output.split()) == (0, 6, False)
    asked = {request.body["model"] for request in server.requests if request.body}
    assert asked == {"openai/gpt-5.6-luna", "moonshotai/kimi-k2.6"}


@in_real_time
async def test_every_provider_of_the_example_chains_can_be_built(caplog):
    _, env = await vendors()
    os.environ |= env
    async with FakeLiveKit():
        supervisor = runpy.run_path(pasted("chains.py"))["make_supervisor"]()
        session = supervisor.session()
        await supervisor.aclose()
    assert session.llm.model == "gpt-5.6-luna"
    assert "provider_skipped" not in caplog.messages


@pytest.mark.slow
@in_real_time
async def test_the_handoff_example_transfers_its_caller(tmp_path):
    _, env = await vendors(status(401))
    env["VOICE_SUPERVISOR_MAX_UNRECOVERABLE_ERRORS"] = "0"
    agent = pasted("handoff.py")
    async with (
        FakeLiveKit() as livekit,
        run_worker(*OUR_START, agent, cwd=tmp_path, env=livekit.env | env) as worker,
    ):
        call = asyncio.create_task(livekit.call("room"))
        await worker.logged("call_summary", reason="handed_off")
        call.cancel()
    assert [transfer.transfer_to for transfer in livekit.transfers] == ["tel:+15555550100"]


@pytest.mark.slow
def test_the_handoff_example_can_be_drilled():
    command = [OUR_START[0], "drill", "llm-down", "--agent", pasted("handoff.py"), "--json"]
    env = os.environ | {"VOICE_SUPERVISOR_MAX_UNRECOVERABLE_ERRORS": "0"}
    drill = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    [call] = json.loads(drill.stdout)["calls"]
    assert call["ending"] == "handed_off"
    assert "lost its llm" in drill.stderr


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


def test_the_code_names_only_pages_that_exist():
    packages = [ROOT / name for name in ("bench", "plugins", "policies", "supervisor")]
    files = [file for each in packages for kind in ("*.py", "*.toml") for file in each.rglob(kind)]
    files += [ROOT / name for name in (".env.example", "Dockerfile", "pyproject.toml")]
    named = {name for file in files for name in re.findall(r"docs/[\w-]+\.md", file.read_text())}
    assert [name for name in named if not (ROOT / name).exists()] == []
