"""What `doctor` proves of a provider that answers: tools, history, language and pace."""

import os
from datetime import date
from unittest.mock import AsyncMock

import pytest
from livekit.agents import llm as llm_base

from support.calls import calling, fake
from support.doctor import hearing_tones  # noqa: F401
from support.virtual_time import virtual
from support.wire.guard import loopback_only  # noqa: F401
from support.wire.mocks import llm, stt, tones, tts
from support.wire.mocks.llm import Reply, ToolCall, openai_error
from support.wire.mocks.server import serve, status
from support.wire.plugins import plugin
from support.wire.running import in_real_time
from voice_supervisor import Provider, Settings, Supervisor
from voice_supervisor._preflight import open_preflight
from voice_supervisor.testing import FakeLLM, FakeRealtime, FakeSTT, FakeTTS
from voice_supervisor_tools.doctor.chains import check_chains

pytestmark = pytest.mark.usefixtures("hearing_tones")
PATIENT = Settings(hedge_after=30, turn_deadline=60)
REFUSAL = openai_error(400, "unsupported_parameter")


def has_tool_result(body):
    return "Open from 9 to 5." in str(body)


async def examined(*, timeout=30, settings=PATIENT, **options):
    async with open_preflight(lambda: Supervisor(settings=settings, **options)) as inspection:
        findings = await check_chains(inspection, timeout=timeout, today=date(2026, 1, 1))
    return [f"{f.level} {f.subject}: {f.text}" for f in findings if "no chain" not in f.text]


async def verdict_on(reply, name="groq.llm", timeout=30, **options):
    server = await serve(llm.model(reply))
    model = Provider(plugin(name, server, **options), name="backup")
    lines = await examined(llm=[FakeLLM(latency=0), model], timeout=timeout)
    return lines[1], [request.body for request in server.requests]


@pytest.mark.parametrize(
    "reply", ["We are open.", Reply(tool=ToolCall("opening_hours", {"day": "Monday"}))]
)
@in_real_time
async def test_a_model_may_answer_in_text_or_call_the_tool(reply):
    verdict, (request,) = await verdict_on(reply)
    assert verdict.startswith("ok LLM backup: answered in ")
    assert [tool["function"]["name"] for tool in request["tools"]] == ["opening_hours"]
    assert [message["role"] for message in request["messages"]] == ["user", "assistant", "tool"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gemini.llm", {"model": "gemini-3.8-flash"}),
        ("inference.llm", {"model": "gemini-3.8-flash"}),
        ("anthropic.llm", {}),
    ],
)
@in_real_time
async def test_the_history_is_adapted_to_each_vendors_rules_as_in_a_call(name, options):
    verdict, (request,) = await verdict_on("We are open.", name, **options)
    assert verdict.startswith("ok ") and has_tool_result(request)


@pytest.mark.parametrize(
    ("refuses", "problem", "requests"),
    [
        (lambda body: body.get("tools"), "refuses tools (HTTP 400 unsupported_parameter)", 3),
        (has_tool_result, "cannot go on from another vendor's tool call (HTTP 400", 4),
        (lambda body: True, "request refused; check the options", 2),
    ],
    ids=["tools", "history", "everything"],
)
@in_real_time
async def test_the_part_that_a_model_refuses_is_named(refuses, problem, requests):
    verdict, asked = await verdict_on(lambda body: REFUSAL if refuses(body) else "Ready.")
    assert verdict.startswith(f"fail LLM backup: {problem}") and len(asked) == requests


@in_real_time
async def test_a_first_choice_that_refuses_only_anothers_history_can_serve_a_call():
    server = await serve(llm.model(lambda body: REFUSAL if has_tool_result(body) else "Ready."))
    lines = await examined(llm=[Provider(plugin("groq.llm", server), name="first")])
    assert lines[0].startswith("warn LLM first: answered in ")
    assert "but cannot go on from another vendor's tool call" in lines[0]
    assert not [line for line in lines if line.startswith("fail")]


@pytest.mark.parametrize("answered", [1, 2])
@in_real_time
async def test_a_rate_limit_among_the_further_requests_is_no_refusal(answered):
    replies = iter([openai_error(500, "server_error"), *["Ready."] * answered])
    verdict, _ = await verdict_on(lambda _: next(replies, openai_error(429, "rate_limit_exceeded")))
    assert verdict.startswith("fail LLM backup: rate limited")


@in_real_time
async def test_one_passing_error_is_not_blamed_on_tools():
    replies = iter([openai_error(500, "server_error")])
    verdict, _ = await verdict_on(lambda _: next(replies, "Ready."))
    assert verdict.startswith("ok ")


@pytest.mark.slow
@in_real_time
async def test_a_reasoning_model_outlasts_the_time_out_and_is_not_outrun():
    server = await serve(llm.model(Reply("We are open.", thinking=5)))
    lines = await examined(
        llm=[plugin("groq.llm", server), FakeLLM(latency=0)],
        timeout=3,
        settings=Settings(hedge_after=3, turn_deadline=3),
    )
    assert ", reasoning from " in lines[0]
    assert all(line.startswith("ok ") for line in lines)


@pytest.mark.parametrize(
    ("modality", "waits", "settings", "advice"),
    [
        ("llm", (0.9, 0.1), {}, None),
        ("llm", (1.5, 0.8), {}, None),
        ("llm", (0.3, 3.0), {}, None),
        ("llm", (1.9, 0.3), {}, "LLM_HEDGE_AFTER to 3s"),
        ("llm", (1.9, 0.3), {"llm_hedge_after": 3}, None),
        ("llm", (1.9, 0.3), {"hedge_after": "off"}, None),
        ("llm", (1.9, 0.3), {"hedge_ratio": 0}, None),
        ("llm", (3.9, 0.3), {"hedge_after": "off"}, "LLM_SWAP_AFTER to 6s"),
        ("llm", (3.9, 0.3), {"hedge_after": "off", "llm_swap_after": 6}, None),
        ("tts", (1.2, 0.1), {}, None),
        ("tts", (1.9, 0.2), {}, "TTS_HEDGE_AFTER to 3s"),
        ("tts", (1.9, 0.2), {"tts_hedge_after": 3}, None),
        ("stt", (0.9, 0.2), {}, None),
        ("stt", (1.9, 0.2), {}, "STT_HEDGE_AFTER to 3s"),
        ("stt", (1.9, 0.2), {"stt_hedge_after": 3}, None),
    ],
)
@virtual
async def test_the_setting_is_named_just_when_a_call_would_outrun_the_first_choice(
    modality, waits, settings, advice
):
    def chain():
        names = zip(("first", "backup"), waits, strict=True)
        return {modality: [fake(modality, name, latency=wait) for name, wait in names]}

    lines = await examined(settings=Settings(**settings), **chain())
    measured = [float(line.split()[-2]) for line in lines if "answered in" in line]
    assert measured == pytest.approx(waits, abs=0.06)
    warnings = [line.rpartition("VOICE_SUPERVISOR_")[2] for line in lines if "outrun" in line]
    assert warnings == ([advice] if advice else [])

    async with calling(**chain(), **settings) as call:
        await call.ask()
    assert bool(call.swaps) == bool(advice)


@pytest.mark.parametrize(("repeatable", "warnings"), [(None, 1), (True, 0), (False, 0)])
@virtual
async def test_an_llm_that_may_act_is_named_until_the_user_has_said_which(repeatable, warnings):
    class Own(llm_base.LLM):
        def chat(self, **request):
            return FakeLLM().chat(**request)

    lines = await examined(llm=[Provider(Own(), repeatable=repeatable), FakeLLM()])
    assert sum("repeatable=True" in line for line in lines) == warnings


@virtual
async def test_a_slow_first_connection_is_not_the_usual_wait():
    waits = iter([3.0])
    chain = [FakeLLM("first", latency=lambda: next(waits, 0.3)), FakeLLM("backup")]
    assert not [line for line in await examined(llm=chain, settings=Settings()) if "outrun" in line]


@virtual
async def test_a_providers_own_limit_is_named_in_place_of_the_setting():
    chain = [Provider(FakeLLM("first", latency=1.9), hedge_after=0.5), FakeLLM("backup")]
    assert any(line.endswith("set its hedge_after to 3s") for line in await examined(llm=chain))


@pytest.mark.parametrize(("wait", "is_dropped"), [(3.0, False), (5.0, True)])
@virtual
async def test_a_late_realtime_model_is_dropped_however_slow_its_backup(wait, is_dropped):
    chain = [FakeRealtime(name, latency=wait) for name in ("first", "backup")]
    lines = await examined(realtime=chain, settings=Settings())
    assert any("REALTIME_SWAP_AFTER to 8s" in line for line in lines) == is_dropped


@virtual
async def test_a_streams_wait_is_from_the_end_of_speech_to_its_final():
    quick, slow = [FakeSTT(str(wait), streaming=True, latency=wait) for wait in (0.1, 0.6)]
    lines = await examined(stt=[quick, slow])
    first, second = [float(line.split()[-2]) for line in lines if "answered in" in line]
    assert second - first == pytest.approx(0.5, abs=0.11) and first < 1


@in_real_time
async def test_backups_are_checked_in_the_first_providers_language():
    ears = await serve(stt.Listener())
    voice = await serve(tts.Cartesia())
    os.environ |= {"DEEPGRAM_API_KEY": "any"}

    lines = await examined(
        stt=[
            plugin("deepgram.stt", ears, language="es"),
            f"deepgram/nova-2?base_url={ears.url}/v1/listen",
            Provider(plugin("deepgram.stt", ears), name="forgotten"),
        ],
        tts=[
            plugin("cartesia.tts", voice, language="es"),
            Provider(plugin("cartesia.tts", voice, model="sonic-english"), name="english"),
        ],
    )
    assert sorted(request.query["language"] for request in ears.requests) == ["en-US", "es", "es"]
    assert [line for line in lines if "answered" not in line and "one vendor" not in line] == [
        "warn STT forgotten: is set to en-US, but the call is in es; set its own language",
        "warn TTS english: cannot speak es, so it is tried last",
        "warn TTS: no backup speaks the language; add one to Supervisor(tts=...)",
        "ok Language: es, taken from the first providers",
    ]


@pytest.mark.parametrize(("language", "level"), [("ja", "ok"), ("en", "fail")])
@in_real_time
async def test_only_an_stt_that_is_set_to_english_must_find_words_in_the_clip(language, level):
    server = await serve(status(200, {"text": ""}))
    lines = await examined(stt=[plugin("groq.stt", server, language=language)], tts=[FakeTTS()])
    assert lines[0].startswith(f"{level} STT")


@pytest.mark.slow
@pytest.mark.parametrize(("language", "level"), [("ja", "ok"), ("en", "fail")])
@in_real_time
async def test_a_stream_that_rightly_hears_no_words_is_neither_late_nor_hung(
    language, level, monkeypatch
):
    monkeypatch.setattr(tones, "hear", AsyncMock(return_value=[]))
    server = await serve(stt.Listener())
    chain = [
        plugin("cartesia-whisper.stt", server, language=language),
        plugin("elevenlabs-realtime.stt", server, language_code=language),  # it never ends
    ]
    lines = await examined(stt=chain, timeout=4, settings=Settings(stt_hedge_after=0.2))
    assert {line.split()[0] for line in lines if " STT" in line} == {level}
