"""Providers echo their keys back, and nothing that leaves a real worker holds one."""

from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from support.fake_livekit import OUR_START, free_port, run_worker, scrape
from voice_supervisor_tools.rehearsal.simulator.script import TURNS
from voice_supervisor_tools.rehearsal.simulator.wire import WireFault

AGENT = str(Path(__file__).with_name("watched_agent.py"))


@pytest.mark.slow
async def test_an_echoed_key_goes_nowhere(groq, openai, livekit, env, tmp_path):
    webhooks = []

    async def take_webhook(request):
        webhooks.append(f"{request.headers} {await request.text()}")
        return web.Response()

    async def refuse_to_transcribe(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        key = request.headers["Authorization"].removeprefix("Bearer ")
        error = {"type": "invalid_request_error", "message": f"Unknown realtime key {key}."}
        await socket.send_json({"type": "error", "error": error})
        async for _ in socket:
            pass
        return socket

    app = web.Application()
    app.add_routes([web.post("/hook", take_webhook), web.get("/v1/realtime", refuse_to_transcribe)])
    for modality in ("stt", "llm", "tts"):
        groq.set_faults(modality, WireFault("echo-key"))
    openai.set_faults("llm", WireFault("echo-key"))

    async with TestServer(app, host="127.0.0.1") as other:
        realtime = f"openai?base_url={other.make_url('/v1')}&use_realtime=true&api_key_env=TENANT"
        env |= {
            "TENANT": "planted-tenant-key",
            "VOICE_SUPERVISOR_STT_PROVIDERS": f"{realtime},{env['VOICE_SUPERVISOR_STT_PROVIDERS']}",
            "VOICE_SUPERVISOR_MAX_UNRECOVERABLE_ERRORS": "0",
            "VOICE_SUPERVISOR_LOG_TRANSCRIPTS": "true",
            "VOICE_SUPERVISOR_METRICS_PORT": str(port := free_port()),
            "VOICE_SUPERVISOR_WEBHOOK_URL": str(other.make_url("/hook")),
            "VOICE_SUPERVISOR_WEBHOOK_SECRET": "whsec_" + "abcd" * 10,
            "VOICE_SUPERVISOR_WEBHOOK_TRANSCRIPT": "true",
            "VOICE_SUPERVISOR_TRANSFER_TO": "tel:+15555550100",
        }
        command = (*OUR_START, AGENT, "--log-level", "DEBUG")
        async with run_worker(*command, cwd=tmp_path, env=env) as worker:
            await worker.during(livekit.call("room", says=[TURNS[0].question]))
            await worker.logged("call_summary", reason="handed_off")
            metrics = await scrape(port)
            assert await worker.stop() == 0
            store = b"".join(file.read_bytes() for file in worker.temp.glob("*/health.db*"))

    plugins_log = [r for r in worker.records if r["name"].startswith("livekit")]
    # Beside each is a sign that the failure did get that far.
    for text, sign in [
        (worker.log.read_text(), "Incorrect API key provided: ***"),
        (str(plugins_log), "Unknown realtime key ***"),
        ((tmp_path / "spans.txt").read_text(), "Incorrect API key provided: ***"),
        ((tmp_path / "errors.txt").read_text(), "Incorrect API key provided: ***"),
        (metrics.text, 'kind="auth"'),
        ("".join(webhooks), "invalid_api_key"),
        (store.decode("latin-1"), ":provider:"),
    ]:
        assert sign in text
        assert [line for line in text.splitlines() if "planted-" in line] == []
