"""The private members of LiveKit that no other test would miss if they moved."""

import asyncio
from types import SimpleNamespace

import pytest
from livekit.agents import llm, room_io
from livekit.agents.telemetry import tracer
from livekit.plugins import groq, openai
from openai.types.chat.chat_completion_chunk import Choice
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from support.calls import calling, chat, pair
from support.virtual_time import virtual
from voice_supervisor._livekit import completions, plugins, session
from voice_supervisor.testing import Fault

URL = "http://127.0.0.1:9/v1"


@pytest.mark.parametrize("vendor", [groq, openai])
@pytest.mark.parametrize("kind", ["STT", "LLM", "TTS"])
async def test_a_plugins_vendor_endpoint_and_key_can_be_read(vendor, kind):
    plugin = getattr(vendor, kind)(base_url=URL, api_key="secret-key")
    assert plugins.vendor_of(plugin) == vendor.__name__.split(".")[-1]
    assert plugins.endpoint_of(plugin).rstrip("/") == URL
    assert "secret-key" in plugins.keys_of(plugin)
    await plugin.aclose()


async def test_a_completions_ending_can_be_read():
    call = {"index": 0, "id": "1", "function": {"name": "book", "arguments": "{"}}
    delta = {"refusal": "No.", "tool_calls": [call]}
    async with openai.LLM(base_url=URL, api_key="any") as model:
        stream = model.chat(chat_ctx=chat())
        progress = []
        ending = completions.Tap(stream, lambda: progress.append(True), lambda: None).ending
        await asyncio.sleep(0)  # the stream sets up its parser when it starts
        choice = Choice(index=0, delta=delta, finish_reason="length")
        stream._parse_choice("1", choice, llm.utils.ThinkingTokenFilter("<t>", "</t>"))
        await stream.aclose()
    assert ending == completions.Ending(True, "length", refused=True, tool_calls_begun=1)
    assert progress == [True]


@pytest.mark.parametrize(
    ("delta", "is_life"),
    [
        ({"reasoning": "hm"}, True),
        ({"reasoning_content": "hm"}, True),
        ({"content": "<t>hm"}, True),
        ({"role": "assistant", "content": ""}, False),
        ({"reasoning": "\n"}, False),
    ],
)
async def test_reasoning_is_a_sign_of_life_and_a_keep_alive_is_not(delta, is_life):
    async with openai.LLM(base_url=URL, api_key="any") as model:
        stream, signs = model.chat(chat_ctx=chat()), []
        completions.Tap(stream, lambda: signs.append(True), lambda: None)
        await asyncio.sleep(0)
        thinking = llm.utils.ThinkingTokenFilter("<t>", "</t>")
        stream._parse_choice("1", Choice(index=0, delta=delta), thinking)
        await stream.aclose()
    assert bool(signs) == is_life


@virtual
async def test_a_room_can_be_kept():
    async with calling() as call:
        options = room_io.RoomOptions(delete_room_on_close=True)
        io = room_io.RoomIO(call.session, room=SimpleNamespace(), options=options)
        session.keep_room(SimpleNamespace(_room_io=io))
    assert io._options.delete_room_on_close is False


@virtual
async def test_each_providers_request_keeps_its_own_span(monkeypatch):
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(tracer, "_tracer", provider.get_tracer("test"))
    async with calling(llm=pair("llm", Fault("500"))) as call:
        await call.ask()
    finished = spans.get_finished_spans()
    [outer] = [span for span in finished if span.name == "llm_supervisor"]
    children = [s for s in finished if s.parent and s.parent.span_id == outer.context.span_id]
    inner = [span for span in children if span.name == "llm_request"]
    assert [span.attributes["gen_ai.request.model"] for span in inner] == ["primary", "backup"]
    assert "gen_ai.usage.input_tokens" not in outer.attributes
