"""A live stream that fails without an error."""

import asyncio
from dataclasses import replace

import pytest
from livekit.agents import Agent, stt

from support.calls import ANSWER, QUESTION, calling, fake
from support.virtual_time import virtual
from voice_supervisor.testing import FakeLLM, FakeSTT, FakeVAD, Fault

START = stt.SpeechEventType.START_OF_SPEECH
END = stt.SpeechEventType.END_OF_SPEECH
FINAL = stt.SpeechEventType.FINAL_TRANSCRIPT
STT_TURNS = {"turn_handling": {"turn_detection": "stt", "interruption": {"mode": "vad"}}}


class Tampered(FakeSTT):
    """`tamper(event)` gives the events to send in place of each one."""

    def __init__(self, tamper, **options):
        super().__init__("tampered", streaming=True, **options)
        self.tamper = tamper

    def stream(self, **options):
        stream = super().stream(**options)
        send = stream._send
        stream._send = lambda event: [send(each) for each in self.tamper(event)]
        return stream


def only_streams(provider):
    provider.capabilities.offline_recognize = False
    return provider


BACKUPS = {
    "batch": lambda: [FakeSTT("b")],
    "stream": lambda: [only_streams(FakeSTT("b", streaming=True))],
    "none": list,
}


@pytest.mark.grid
@pytest.mark.parametrize("backup", BACKUPS)
@pytest.mark.parametrize(("timestamps", "pause"), [(True, 0.8), (False, 0.8), (True, 0.1)])
@virtual
async def test_words_that_a_briefly_deaf_stream_missed_come_first(backup, timestamps, pause):
    primary = fake("stt", "a", streaming=True, timestamps=timestamps)
    async with calling(stt=[primary, *BACKUPS[backup]()], llm=[FakeLLM(reply="Okay.")]) as call:
        primary.faults.append(Fault("stall"))
        await call.caller.say("whatever you do please do not")
        await call.caller.wait(pause)
        primary.faults.clear()
        await call.caller.say("cancel my order")
        await call.caller.wait(8)
    assert " ".join(call.history("user")) == "whatever you do please do not cancel my order"


@pytest.mark.parametrize("latency", [1.4, 2.6])
@virtual
async def test_those_words_come_late_rather_than_never(latency):
    primary = fake("stt", "a", Fault("stall"), streaming=True)
    async with calling(stt=[primary, FakeSTT("b", latency=latency)]) as call:
        await call.caller.say("whatever you do please do not")
        primary.faults.clear()
        await call.caller.say("cancel my order")
        await call.caller.wait(15)
    assert "please do not" in " ".join(call.history("user"))


@pytest.mark.parametrize(
    ("kinds", "lag", "parts"),
    [
        ([START, END], 0.5, ["four", "zero", "zero", "zero"]),
        ([START, END], 0.8, ["four", "four"]),
        ([], 0.8, ["zero zero zero", "zero zero zero"]),
    ],
)
@virtual
async def test_words_said_twice_are_no_copy_however_late_their_finals(kinds, lag, parts):
    class Lagging(FakeSTT):
        def stream(self, **options):
            stream = super().stream(**options)
            send = stream._send

            def send_finals_late(event):
                if event.type == FINAL:
                    asyncio.get_running_loop().call_later(lag, send, event)
                elif event.type in kinds:
                    send(event)

            stream._send = send_finals_late
            return stream

    async with calling(stt=[Lagging(streaming=True, timestamps=False, latency=0.05)]) as call:
        for part in parts:
            await call.caller.say(part)
            await call.caller.wait(0.4)
        await call.caller.wait(8)
    assert " ".join(call.history("user")) == " ".join(parts)


@pytest.mark.grid
@pytest.mark.parametrize("skew", [-1.0, 0.7])
@pytest.mark.parametrize("part", [None, 3])
@virtual
async def test_a_stream_whose_clock_is_off_is_not_corrected(skew, part):
    def skewed(event):
        for data in event.alternatives:
            data.start_time = data.start_time + skew
            data.end_time = data.end_time + skew
            data.words = None
        return [event]

    said = "please send ten dollars to my brother"
    async with calling(stt=[Tampered(skewed, finalize_every=part), FakeSTT("b")]) as call:
        await call.caller.wait(3)
        await call.ask(said)
    assert call.history("user") == [said] and not call.errors


@pytest.mark.parametrize("timestamps", [False, True])
@pytest.mark.parametrize("part", [None, 3])
@virtual
async def test_a_final_that_comes_twice_is_passed_on_once(timestamps, part):
    def twice(event):
        return [event] * (1 + (event.type == FINAL))

    async with calling(stt=[Tampered(twice, timestamps=timestamps, finalize_every=part)]) as call:
        assert await call.ask("my pin is four two one") == "you said my pin is four two one"


@pytest.mark.parametrize("kinds", [[START], [START, END], []], ids=["opens", "closes", "deaf"])
@virtual
async def test_a_stream_that_gives_no_words_for_short_answers_is_replaced(kinds):
    primary = Tampered(lambda event: [event] * (event.type in kinds))
    async with calling(stt=[primary, FakeSTT("b", streaming=True)]) as call:
        heard = [await call.ask("yes", patience=5) for _ in range(4)]
    assert heard == ["you said yes"] * 4
    assert call.swaps[0].to_provider == "fake/b"


@pytest.mark.parametrize("timestamps", [False, True])
@virtual
async def test_turns_are_ended_for_a_stream_that_never_ends_them(timestamps):
    primary = Tampered(lambda event: [event] * (event.type != END), timestamps=timestamps)
    async with calling(stt=[primary, FakeSTT("b")], session=STT_TURNS) as call:
        assert [await call.ask() for _ in range(3)] == [ANSWER] * 3
    assert call.history("user") == [QUESTION] * 3 and not call.notices


@virtual
async def test_a_deaf_stream_that_takes_the_turns_does_not_leave_the_call_silent():
    chain = [fake("stt", "a", Fault("hang"), streaming=True), FakeSTT("b", streaming=True)]
    async with calling(stt=chain, session=STT_TURNS) as call:
        assert [await call.ask() for _ in range(3)] == [ANSWER] * 3


@virtual
async def test_push_to_talk_gets_its_words_from_the_backup_of_a_deaf_stream():
    primary = fake("stt", "a", Fault("hang"), streaming=True)
    primary.capabilities.manual_flush = True
    session = {"turn_handling": {"turn_detection": "manual"}}
    async with calling(stt=[primary, FakeSTT("b")], session=session) as call:
        await call.caller.say(f"{QUESTION} in tokyo")
        await asyncio.sleep(0.05)
        call.session.input.set_audio_enabled(False)
        assert await call.session.commit_user_turn() == f"{QUESTION} in tokyo"
        await call.caller.wait(3)
    assert "repeat" not in call.notices


@pytest.mark.parametrize(("faults", "notices"), [([Fault("hang")], ["repeat"]), ([], [])])
@virtual
async def test_push_to_talk_asks_again_for_words_that_a_failure_made_too_late(faults, notices):
    chain = [fake("stt", "a", *faults, latency=2.5), FakeSTT("b", latency=2)]
    session = {"turn_handling": {"turn_detection": "manual"}}
    async with calling(stt=chain, session=session, notices_off={"hold"}) as call:
        await call.caller.say(QUESTION)
        call.session.input.set_audio_enabled(False)
        await call.session.commit_user_turn()
        await call.caller.wait(10)
    assert call.notices == notices


@virtual
async def test_push_to_talk_escalates_when_every_stt_is_down():
    primary = fake("stt", "a", Fault("401"), streaming=True)
    incidents = []
    primary.capabilities.manual_flush = True
    options = {"hooks": [incidents.append], "max_unrecoverable_errors": 0}
    session = {"turn_handling": {"turn_detection": "manual"}}
    async with calling(stt=[primary], session=session, **options) as call:
        await call.caller.say(QUESTION)
        call.session.input.set_audio_enabled(False)
        call.session.commit_user_turn()
        await call.caller.wait(15)
    assert len(incidents) == 1


@pytest.mark.parametrize("interims", [False, True])
@pytest.mark.parametrize("rest", ["it", "my order of the ninth of june please"])
@virtual
async def test_words_missing_from_the_middle_are_put_back(interims, rest):
    def skips(event):
        if not event.alternatives or stream_count() > 1:
            return [event]
        data = event.alternatives[0]
        words = [word for word in data.words if word not in ("do", "not", "ever")]
        data = replace(data, text=" ".join(words), words=words)
        return [replace(event, alternatives=[data])] * (interims or event.type == FINAL)

    said = f"yes please do not ever cancel {rest}"
    primary = fake("stt", "a", streaming=True)
    primary.wrapped.stream = Tampered(skips).stream

    def stream_count():
        return primary.open

    async with calling(stt=[primary, FakeSTT("b")]) as call:
        await call.ask(said)
    assert call.history("user") == [said] and not (call.errors or call.swaps)


@pytest.mark.parametrize("seconds", [0.3, 1])
@virtual
async def test_a_cough_in_mid_sentence_changes_nothing(seconds):
    async with calling(stt=[FakeSTT("a", streaming=True), FakeSTT("b")]) as call:
        finals = []
        call.session.on("user_input_transcribed", lambda e: e.is_final and finals.append(e))
        await call.caller.say("please send")
        await call.caller.noise(seconds)
        await call.ask("ten dollars")
    assert [final.transcript for final in finals] == ["please send ten dollars"]
    assert not (call.errors or call.swaps or call.notices)


@pytest.mark.parametrize("late", [1, 3])
@virtual
async def test_a_late_copy_of_a_short_final_is_dropped_if_the_line_was_silent(late):
    class Repeating(FakeSTT):
        def stream(self, **options):
            stream = super().stream(**options)
            send = stream._send

            def send_finals_twice(event):
                if event.type == FINAL:
                    send(event)
                    asyncio.get_running_loop().call_later(late, send, event)

            stream._send = send_finals_twice
            return stream

    async with calling(stt=[Repeating(streaming=True, timestamps=False)]) as call:
        for _ in range(2):
            await call.caller.say("pay it")
            await call.caller.wait(9)
    assert call.history("user") == ["pay it"] * 2


@pytest.mark.parametrize("backup", ["batch", "none"])
@virtual
async def test_a_final_with_more_words_than_the_speech_could_hold_is_asked_for_again(backup):
    def thrice(event):
        if event.type == FINAL:
            event.alternatives[0].text = " ".join([event.alternatives[0].text] * 3)
        return [event]

    async with calling(stt=[Tampered(thrice, timestamps=False), *BACKUPS[backup]()]) as call:
        await call.ask("four two nine one")
    assert call.history("user") == ["four two nine one"]


@pytest.mark.parametrize("fault", [None, "drop", "stall"])
@virtual
async def test_speech_that_outlasts_the_replay_buffer_is_passed_on_whole_or_not_at_all(fault):
    said = " ".join(f"w{n}" for n in range(48))
    primary = fake("stt", "a", *[Fault(fault, after=9) for _ in [fault] if fault], streaming=True)
    chain = [primary, FakeSTT("b", streaming=True)]
    async with calling(stt=chain, llm=[FakeLLM(reply="Okay.")], stt_replay_seconds=6) as call:
        await call.caller.say(said)
        await call.caller.wait(20)
        assert (call.history("user"), call.notices) == (([], ["repeat"]) if fault else ([said], []))
        await call.ask()
    assert call.history("user")[-1] == QUESTION


@virtual
async def test_agents_that_share_an_stt_keep_its_stream():
    shared = fake("stt", "shared", streaming=True)
    said = "please move my visit to friday the ninth at noon"
    async with calling(agent=Agent(instructions="", stt=shared)) as call:
        speaking = asyncio.create_task(call.caller.say(said))
        await call.caller.wait(1.5)
        call.session.update_agent(Agent(instructions="", stt=shared))
        await speaking
        await call.caller.wait(5)
    assert (call.history("user"), shared.requests) == ([said], 1)


@virtual
async def test_a_batch_stts_late_transcript_waits_for_the_next_phrase_as_in_livekit():
    chain = [FakeSTT(latency=0.42, timestamps=False)]
    async with calling(stt=chain, session={"vad": FakeVAD(min_silence=0.25)}) as call:
        for text, pause in [("good morning", 0.55), ("my parcel has not come", 0.9)]:
            await call.caller.say(text)
            await call.caller.wait(pause)
        await call.caller.say("and it is urgent")
        await call.caller.wait(0.42)
        await call.ask("please help")
    assert "my parcel has not come and it is urgent" in call.history("user")
