"""The real Groq and OpenAI plugins against loopback servers, where the wire matters."""

import asyncio
from contextlib import asynccontextmanager

import aiohttp
import psutil
import pytest
from livekit import rtc
from livekit.agents import APIError, function_tool
from livekit.agents.utils import http_context
from livekit.plugins import groq, openai
from yarl import URL

from support.calls import STORY, calling, chat, models, plain
from support.recorded import requests_to
from voice_supervisor import Decision, Provider
from voice_supervisor.testing import FakeLLM, Fault, _tones
from voice_supervisor_tools.rehearsal.simulator.script import SimulatedReply, ToolCall
from voice_supervisor_tools.rehearsal.simulator.vendor import SimulatedVendor
from voice_supervisor_tools.rehearsal.simulator.wire import INSTANT, HttpExchange, WireFault

KEY = "planted-key-0123456789"
PATIENT = {"hedge_after": 20, "swap_after": 20, "turn_deadline": 60}  # the machine may be busy


@pytest.fixture
def vendors():
    options = {
        "latency": INSTANT,
        "reply": lambda request: SimulatedReply(STORY),
        "speak": lambda text: _tones.encode(text, 24000),
        "transcribe": lambda pcm: _tones.text_of(_tones.decode(pcm, 24000)),
    }
    with SimulatedVendor(**options) as primary, SimulatedVendor(**options) as backup:
        yield primary, backup


def chain(modality, vendors):
    name = modality.upper()
    return [
        lambda: getattr(groq, name)(base_url=vendors[0].url, api_key=KEY),
        lambda: getattr(openai, name)(base_url=vendors[1].url, api_key=KEY),
    ]


@asynccontextmanager
async def wired(vendors, *modalities, **settings):
    chains = {modality: chain(modality, vendors) for modality in modalities}
    async with http_context.open(), models(**chains, **{**PATIENT, **settings}) as call:
        yield call


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)


async def test_groq_stt_is_allowed_three_lost_turns_and_the_hook_ends_before_the_close(vendors):
    vendors[0].set_faults("stt", Fault("403", requests=[1, 3]), Fault("401"))
    order = []

    async def hook(incident):
        await asyncio.sleep(0.1)
        order.append([attempt.cause.split()[1] for attempt in incident.attempts])
        return Decision.HANDED_OFF

    options = {"stt": chain("stt", vendors)[:1], "hooks": [hook], "notices_off": "all"}
    async with calling(**options, **PATIENT, max_outage_seconds=120) as call:
        call.session.on("close", lambda _: order.append("closed"))
        for turn in range(1, 5):
            assert not order
            await call.caller.say("hello")
            await asyncio.gather(until(lambda: len(call.lost) == turn), call.caller.wait(1.2))  # noqa: B023
        await until(lambda: call.closes)
    assert order == [["403", "401", "403", "401"], "closed"]


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (Fault("cut", after=4), "cut"),
        (Fault("drop", after=7), "connection"),
        (Fault("no-credit"), "credit"),
        (Fault("too-long"), "too_long"),
        (WireFault("error-event", after=2), "server"),
        (WireFault("html"), "empty"),
        (WireFault("tool-use-failed"), "bad_sample"),
        (WireFault("echo-key"), "auth"),
    ],
)
async def test_an_llms_failure_is_told_from_the_wire(vendors, fault, kind):
    vendors[0].set_faults("llm", fault)
    async with wired(vendors, "llm") as call:
        assert (await call.session.llm.chat(chat_ctx=chat()).collect()).text == STORY
    [failure] = call.errors
    assert (failure.provider, failure.kind) == ("groq/llama-3.3-70b-versatile", kind)
    assert KEY not in f"{failure} {failure.error} {failure.error!r}"


@pytest.mark.parametrize("kind", ["keepalive", "role-only"])
async def test_keep_alives_do_not_put_off_the_deadline(vendors, kind):
    vendors[0].set_faults("llm", WireFault(kind))
    async with wired(vendors, "llm", hedge_after=0.3) as call:
        assert (await call.session.llm.chat(chat_ctx=chat()).collect()).text == STORY


async def test_a_tool_call_is_passed_on_once_when_the_connection_breaks_after_it(vendors):
    @function_tool
    async def book() -> None:
        """Book a table."""

    vendors[0].reply = lambda request: SimulatedReply(tool_calls=[ToolCall("book", "{}")])
    vendors[0].set_faults("llm", WireFault("drop-after-tool"))
    async with wired(vendors, "llm") as call:
        reply = await call.session.llm.chat(chat_ctx=chat(), tools=[book]).collect()
    assert len(reply.tool_calls) == 1 and not requests_to(vendors[1], "llm")


@pytest.mark.parametrize("modality", ["stt", "llm", "tts"])
async def test_retry_after_is_honoured(vendors, modality):
    vendors[0].set_faults(modality, Fault("429", seconds=600))
    async with wired(vendors, modality, cool_down=0.001) as call:
        for _ in range(3):
            await REQUESTS[modality](call.session)
    assert len(requests_to(vendors[0], modality)) == 1


async def transcribe(session):
    pcm = _tones.encode(STORY, 24000)
    event = await session.stt.recognize(rtc.AudioFrame(pcm.tobytes(), 24000, 1, len(pcm)))
    return event.alternatives[0].text


async def speak(session, text=STORY):
    async with session.tts.synthesize(text) as stream:
        frame = await stream.collect()
    return _tones.text_of(_tones.decode(_tones.mono(frame), frame.sample_rate))


async def complete(session):
    return plain((await session.llm.chat(chat_ctx=chat()).collect()).text)


REQUESTS = {"stt": transcribe, "llm": complete, "tts": speak}


@pytest.mark.parametrize(
    ("modality", "fault"),
    [
        ("stt", WireFault("html")),
        ("stt", WireFault("reset")),
        ("tts", WireFault("html")),
        ("tts", WireFault("reset")),
        ("tts", Fault("empty")),
    ],
)
async def test_a_page_a_reset_or_nothing_is_swapped(vendors, modality, fault):
    vendors[0].set_faults(modality, fault)
    async with wired(vendors, modality) as call:
        assert await REQUESTS[modality](call.session) == plain(STORY)


async def test_an_stt_that_no_longer_hears_known_words_is_swapped(vendors):
    async with wired(vendors, "stt") as call:
        await transcribe(call.session)
        vendors[0].set_faults("stt", Fault("empty"))
        assert await transcribe(call.session) == plain(STORY)


async def test_a_key_with_no_credit_is_benched_in_every_modality(vendors):
    vendors[0].set_faults("llm", Fault("no-credit"))
    async with wired(vendors, "stt", "llm", cool_down=600) as call:
        await complete(call.session), await transcribe(call.session)
    assert not requests_to(vendors[0], "stt")


async def test_groq_is_never_sent_more_than_200_characters(vendors):
    text = STORY.replace(".", "") * 3
    async with wired(vendors, "tts") as call:
        await speak(call.session, text)
    sent = [request.body["input"] for request in requests_to(vendors[0], "tts")]
    assert " ".join(sent) == text and max(map(len, sent)) <= 200


async def test_a_total_failure_names_every_cause_and_chains_the_first(vendors):
    vendors[0].set_faults("llm", WireFault("echo-key"))
    vendors[1].set_faults("llm", Fault("model-gone"))
    async with wired(vendors, "llm") as call:
        with pytest.raises(APIError, match=r"401 invalid_api_key.*404 model_not_found") as raised:
            await complete(call.session)
    assert raised.value.__cause__.status_code == 401


async def test_backups_are_warmed_without_a_billable_request(vendors):
    chains = {modality: chain(modality, vendors) for modality in ("stt", "llm")}
    async with http_context.open(), calling(**chains, tts=chain("tts", vendors)[::-1]):
        await until(lambda: sum(len(vendor.requests) for vendor in vendors) >= 5)
    assert {request.modality for vendor in vendors for request in vendor.requests} == {None}


async def test_a_key_in_a_failed_requests_address_or_headers_is_masked(vendors):
    def refuse(context):
        url = URL(f"ws://127.0.0.1/listen?key={KEY}")
        request = aiohttp.RequestInfo(url, "GET", {"Authorization": f"Token {KEY}"})
        raise aiohttp.WSServerHandshakeError(request, (), status=401)

    async with models(llm=[FakeLLM(reply=refuse), *chain("llm", vendors)], **PATIENT) as call:
        await complete(call.session)
    error = call.errors[0].error
    assert "listen?key=" in str(error) and KEY not in f"{error} {error!r} {error.args}"


async def test_a_provider_given_by_name_leaves_no_connection_open(vendors, monkeypatch):
    def connections():
        port = URL(vendors[0].url).port
        return [c for c in psutil.Process().net_connections() if c.raddr and c.raddr.port == port]

    monkeypatch.setenv("GROQ_API_KEY", KEY)
    async with models(stt=[f"groq?base_url={vendors[0].url}"], **PATIENT) as call:
        await transcribe(call.session)
        assert connections()
    await until(lambda: not connections())


async def test_a_reply_whose_usage_is_slow_is_not_continued(vendors, monkeypatch):
    send = HttpExchange.send

    async def usage_late(exchange, data):
        await asyncio.sleep(1.6 * (b'"usage"' in data))
        await send(exchange, data)

    monkeypatch.setattr(HttpExchange, "send", usage_late)
    providers = [Provider(chain("llm", vendors)[0], hedge_after=1.2), FakeLLM("b", "More?")]
    async with models(llm=providers) as call:
        assert (await call.session.llm.chat(chat_ctx=chat()).collect()).text == STORY
