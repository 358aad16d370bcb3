"""What differs between the supported releases of LiveKit. Most of it is checked on all of them."""

import asyncio
import time
from dataclasses import replace

import pytest
from livekit import rtc
from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, Agent, UserStateChangedEvent, llm
from livekit.agents.voice.run_result import RunResult

from support.calls import ANSWER, calling, fake, models, pair
from support.virtual_time import virtual
from voice_supervisor import Decision
from voice_supervisor._livekit import timeline
from voice_supervisor._livekit.optional import route_reprompts
from voice_supervisor.testing import FakeSTT, FakeTTS, Fault, _fake_stt, _tones, with_faults
from voice_supervisor_policies.notices import NoticeTiming

WORDS = ["one two three", "four five six seven"]


def speech():
    """Frames of 50 ms, with words from 1 s to 1.75 s and from 5 s to 6 s."""
    first, second = (_tones.encode(text, 24000).tobytes() for text in WORDS)
    pcm = bytes(48000) + first + bytes(156000) + second + bytes(96000)
    return [rtc.AudioFrame(pcm[n : n + 2400], 24000, 1, 1200) for n in range(0, len(pcm), 2400)]


@pytest.mark.grid
@pytest.mark.parametrize("offset", [0, 100])
@pytest.mark.parametrize("backup", ["stream", "deaf to offsets", "untimed stream", "batch"])
@pytest.mark.parametrize("arrival", ["live", "late", "buffered", "paused"])
@virtual
async def test_times_are_positions_in_the_audio_however_it_arrives(
    arrival, backup, offset, monkeypatch
):
    if backup == "deaf to offsets":
        plain = _fake_stt._transcript
        monkeypatch.setattr(_fake_stt, "_transcript", lambda *parts: plain(*parts[:4], 0.0))
    second = FakeSTT("b", streaming=backup != "batch", timestamps=backup != "untimed stream")
    chain = [fake("stt", "a", Fault("drop", after=5.5), streaming=True), second]
    async with models(stt=chain) as call, call.session.stt.stream() as stream:
        stream.start_time_offset = offset
        await asyncio.sleep(3 if arrival == "late" else 0)
        for number, frame in enumerate(speech()):
            stream.push_frame(frame)
            if arrival != "buffered" or number > 60:
                await asyncio.sleep(4 if arrival == "paused" and number == 80 else 0.05)
        stream.end_input()
        finals = [e.alternatives[0] async for e in stream if e.type == "final_transcript"]
    assert [final.text for final in finals] == WORDS
    origin = stream.start_time_offset
    times = [at - origin for final in finals for at in (final.start_time, final.end_time)]
    timed = 2 if backup == "untimed stream" else 4
    assert times[:timed] == pytest.approx([1, 1.75, 5, 6][:timed], abs=0.11)


@virtual
async def test_a_replay_is_not_dated_back():
    async with with_faults(FakeSTT(streaming=True)).stream() as stream:
        timeline.start_at(stream, 20, backlog=8)
        for frame in speech():
            stream.push_frame(frame)
        await asyncio.sleep(0.01)
        stream.end_input()
        finals = [e.alternatives[0] async for e in stream if e.type == "final_transcript"]
    assert [final.start_time for final in finals] == pytest.approx([21, 25], abs=0.05)


@virtual
async def test_a_run_still_reads_all_else_from_its_session():
    async with calling() as call:
        run = RunResult(output_type=None, session=call.session)
        route_reprompts(run, print)
        assert run._session.generate_reply is print
        assert run._session._activity is call.session._activity


@virtual
async def test_the_callers_wait_counts_from_their_last_sound(monkeypatch):
    stops = []
    monkeypatch.setattr(NoticeTiming, "on_caller_stopped", lambda _, at: stops.append(at))
    async with calling() as call:
        is_apart = "speech_timestamp" in UserStateChangedEvent.model_fields
        date = {"speech_timestamp" if is_apart else "created_at": time.time() - 0.6}
        event = UserStateChangedEvent(old_state="speaking", new_state="listening", **date)
        call.session.emit("user_state_changed", event)
        assert stops == pytest.approx([time.monotonic() - 0.6], abs=0.01)


@pytest.mark.parametrize("needs_flush", [False, True])
@virtual
async def test_the_live_stream_says_whether_it_needs_flushing(needs_flush, monkeypatch):
    monkeypatch.setattr(_fake_stt.FakeSTTStream, "manual_flush", needs_flush, raising=False)
    only = fake("stt", "only", streaming=True)
    only.capabilities.manual_flush = not needs_flush
    async with models(stt=[only]) as call, call.session.stt.stream() as stream:
        await asyncio.sleep(0.1)
        assert stream.manual_flush is needs_flush


@pytest.mark.parametrize("wrap", [lambda voice: voice, with_faults], ids=["bare", "with faults"])
@virtual
async def test_a_gateways_own_fallback_is_reported_once(wrap):
    voice = FakeTTS()
    seen = []
    async with calling(tts=[wrap(voice)]) as call:
        call.session.tts.on("fallback_activated", seen.append)
        voice.emit("fallback_activated", "event")
    assert seen == ["event"]


@virtual
async def test_a_call_resumes_though_replies_are_refused(monkeypatch, caplog):
    """They are during answering-machine detection."""
    only = fake("llm", "only", Fault("401"))
    refused = []

    def refuse(**_):
        refused.append(True)
        raise RuntimeError("generate_reply() is not supported while AMD is running")

    async def resume(_):
        only.faults.clear()
        return Decision.RESUME

    async with calling(llm=[only], hooks=[resume], max_unrecoverable_errors=0) as call:
        monkeypatch.setattr(call.session, "generate_reply", refuse)
        await call.caller.say("hello there")
        await asyncio.sleep(40)
        await call.ask()
        assert refused and call.caller.heard.endswith(ANSWER) and not call.closes
    assert not [r for r in caplog.records if "AMD" in str(vars(r))]


@pytest.mark.skipif(not hasattr(llm, "ToolsetError"), reason="new in LiveKit 1.9")
@virtual
async def test_a_toolsets_error_reaches_the_application_and_blames_no_provider():
    class Broken(llm.Toolset):
        async def setup(self):
            raise ConnectionError("no server")

    agent = Agent(instructions="Be brief.", tools=[Broken(id="broken")])
    async with calling(agent=agent, max_unrecoverable_errors=0) as call:
        await call.ask()
        assert call.caller.heard == ANSWER and not (call.errors or call.lost or call.closes)
        assert [type(event.error) for event in call.session_errors] == [llm.ToolsetError]


@pytest.mark.skipif(
    not hasattr(DEFAULT_API_CONNECT_OPTIONS, "liveness_timeout"), reason="new in LiveKit 1.8.10"
)
@virtual
async def test_every_stream_gets_the_liveness_timeout(monkeypatch):
    seen = []
    open_stream = FakeSTT.stream

    def record(self, **options):
        seen.append(options["conn_options"].liveness_timeout)
        return open_stream(self, **options)

    monkeypatch.setattr(FakeSTT, "stream", record)
    chain = pair("stt", Fault("drop", after=0.5), streaming=True)
    options = replace(DEFAULT_API_CONNECT_OPTIONS, liveness_timeout=42)
    async with models(stt=chain) as call, call.session.stt.stream(conn_options=options) as stream:
        for frame in speech()[:40]:
            stream.push_frame(frame)
            await asyncio.sleep(0.05)
    assert len(seen) >= 2 and set(seen) == {42}
