"""Only an STT's own failure lets a backup answer for a sound in which it found no words."""

import asyncio

import pytest
from livekit import rtc
from livekit.agents import stt

from support.calls import ANSWER, QUESTION, calling, fake, models
from support.virtual_time import virtual
from voice_supervisor.testing import TURN_HANDLING, FakeSTT, FakeTTS, Fault, _tones, with_faults

Type = stt.SpeechEventType
START = Type.START_OF_SPEECH
END = Type.END_OF_SPEECH
INTERIM = Type.INTERIM_TRANSCRIPT
FINAL = Type.FINAL_TRANSCRIPT
PUSH_TO_TALK = {"turn_handling": TURN_HANDLING | {"turn_detection": "manual"}}
LONG = "one two three four five six seven eight nine ten eleven twelve"


def transcript(text, kind=FINAL):
    return stt.SpeechEvent(kind, alternatives=[stt.SpeechData("en", text)])


class Inventive(FakeSTT):
    """Like Whisper, its `recognize` finds words in any sound."""

    async def _recognize_impl(self, buffer, **options):
        event = await super()._recognize_impl(buffer, **options)
        return event if event.alternatives[0].text else transcript("yes please")


class Scripted(Inventive):
    """For each stream, `script(send)` makes a function that is given a healthy one's events."""

    def __init__(self, script, *, interims=True, **options):
        super().__init__("a", streaming=True, **options)
        self.script = script
        self.streams = []
        self.capabilities.interim_results = interims

    def stream(self, **options):
        stream = super().stream(**options)
        self.streams.append(stream)
        events = stream._events
        put = stream._events.put
        handle = self.script(lambda event, late=0: put(event, self.latency + late))

        def on_event(event, _):
            if event.type != INTERIM or self.capabilities.interim_results:
                handle(event)

        events.put = on_event
        return stream


def relays(send):
    return send


def marks_no_turns(send):
    return lambda event: event.type in (START, END) or send(event)


def on_noise(*events):
    """It sends these when a sound begins, and never ends a turn that had no words."""

    def script(send):
        words = []

        def handle(event):
            if event.type == START:
                words.clear()
                for each in (event, *events):
                    send(each)
            elif event.type != END or words:
                words.extend(event.alternatives)
                send(event)

        return handle

    return script


def shows_a_word_for_any_sound(send):
    def handle(event):
        send(event)
        if event.type == START:
            send(transcript("yes", INTERIM))

    return handle


def finals_late_by(seconds):
    def script(send):
        return lambda event: send(event, seconds() if event.type == FINAL else 0)

    return script


HEALTHY = {
    "batch": lambda: FakeSTT("a"),
    "slow batch": lambda: FakeSTT("a", latency=0.9),
    "stream": lambda: Scripted(relays),
    "no times": lambda: Scripted(relays, timestamps=False),
    "no interims": lambda: Scripted(marks_no_turns, interims=False),
    "opens a turn": lambda: Scripted(on_noise()),
    "one interim": lambda: Scripted(on_noise(transcript("yes", INTERIM))),
    "one interim, and an end": lambda: Scripted(shows_a_word_for_any_sound),
    "two interims": lambda: Scripted(
        on_noise(transcript("uh", INTERIM), transcript("uh huh", INTERIM))
    ),
}


def trouble(call):
    return [*call.errors, *call.swaps, *call.lost, *call.notices]


async def wait_for_reply(call, text=QUESTION):
    """The seconds from the caller's last word to the agent's first."""
    await call.caller.say(text)
    said_at = call.caller.now
    await call.caller.wait(10)
    return next(s.start for s in call.caller.sounds if s.word and s.start > said_at) - said_at


@pytest.mark.grid
@pytest.mark.parametrize("kind", HEALTHY)
@pytest.mark.parametrize("seconds", [0.15, 0.7, 3])
@pytest.mark.parametrize("backups", [0, 1, 2])
@virtual
async def test_a_noise_is_never_a_turn(kind, seconds, backups):
    primary = HEALTHY[kind]()
    chain = [primary, Inventive("b"), Inventive("c")][: 1 + backups]
    async with calling(stt=chain) as call:
        for _ in range(2):  # before and after there is a phrase of the caller's
            await call.caller.noise(seconds)
            await call.caller.wait(7)
            assert await call.ask() == ANSWER
        if isinstance(primary, Scripted):
            assert not primary.streams[0]._task.done()
    if kind == "two interims" and not backups:  # it looks late until it is asked again
        call.notices[:] = [notice for notice in call.notices if notice != "hold"]
    assert (call.history("user"), trouble(call)) == ([QUESTION] * 2, [])


@pytest.mark.parametrize("streaming", [False, True])
@virtual
async def test_a_deaf_first_choice_does_not_let_the_third_overrule_the_second(streaming):
    chain = [fake("stt", "a", Fault("empty"), streaming=streaming), FakeSTT("b"), Inventive("c")]
    async with calling(stt=chain) as call:
        await call.caller.noise(0.7)
        await call.caller.wait(8)
        assert await call.ask() == ANSWER
    assert call.history("user") == [QUESTION]


@pytest.mark.parametrize("streaming", [False, True])
@virtual
async def test_a_check_adds_no_metrics(streaming):
    async with calling(stt=[FakeSTT("a", streaming=streaming), Inventive("b")]) as call:
        measured = []
        call.session.stt.on("metrics_collected", measured.append)
        call.session.tts.on("metrics_collected", measured.append)
        await call.caller.noise(0.7)
        await call.caller.wait(8)
    assert [each.type for each in measured] == ["stt_metrics"]


@pytest.mark.parametrize("interims", [False, True])
@virtual
async def test_a_call_with_no_noise_asks_no_question(interims):
    # A vendor's first interim word may take a little over a second.
    primary = Scripted(relays, interims=interims, latency=1.1 if interims else 0.2)
    voice = with_faults(FakeTTS())
    async with calling(stt=[primary, FakeSTT("b")], tts=[voice]) as call:
        for text in (LONG, "yes", LONG):
            await call.ask(text)
    assert (len(primary.streams), voice.requests) == (1, 3)


@pytest.mark.parametrize("pause", [0.6, 0.9, 1.3])
@virtual
async def test_the_check_of_a_noise_does_not_delay_the_next_words(pause):
    async def wait(seconds):
        async with calling(stt=[FakeSTT("a", latency=0.8), Inventive("b")]) as call:
            await call.caller.noise(seconds)
            await call.caller.wait(pause)
            return await wait_for_reply(call, "yes")

    assert await wait(0.3) == pytest.approx(await wait(0), abs=0.06)


@pytest.mark.parametrize(
    ("fault", "streaming"), [("empty", False), ("empty", True), ("hang", True)]
)
@virtual
async def test_a_conviction_holds_until_the_provider_hears_again(fault, streaming):
    primary = fake("stt", "a", Fault(fault), streaming=streaming)
    async with calling(stt=[primary, FakeSTT("b", streaming=streaming)]) as call:
        first, *later = [await wait_for_reply(call, "yes") for _ in range(4)]
        primary.faults.clear()
        later += [await wait_for_reply(call, "yes") for _ in range(7)]
    assert call.history("user") == ["yes"] * 11
    assert first < 5.5 and max(later) < 1.5
    assert [swap.to_provider for swap in call.swaps] == ["fake/b", "fake/a"]


@virtual
async def test_a_stream_that_goes_deaf_is_settled_by_the_time_that_the_caller_is_done():
    primary = fake("stt", "a", streaming=True)
    async with calling(stt=[primary, FakeSTT("b")]) as call:
        healthy = await wait_for_reply(call, LONG)
        primary.faults.append(Fault("stall"))
        assert await wait_for_reply(call, LONG) < healthy + 0.4
    assert call.history("user") == [LONG] * 2


@virtual
async def test_a_control_passed_during_a_noise_does_not_excuse_deafness_to_the_next_words():
    primary = fake("stt", "a", streaming=True)
    async with calling(stt=[primary, FakeSTT("b")]) as call:
        await call.caller.noise(4)
        await call.caller.wait(0.8)
        primary.faults.append(Fault("empty"))
        await call.caller.say("yes")
        await call.caller.wait(10)
    assert call.history("user") == ["yes"]


@virtual
async def test_a_dead_socket_of_a_healthy_provider_is_replaced_without_blame():
    primary = fake("stt", "a", Fault("stall", requests=[1]), streaming=True)
    async with calling(stt=[primary, Inventive("b")]) as call:
        assert [await call.ask(), await call.ask()] == [ANSWER] * 2
        await call.caller.wait(15)
    assert trouble(call) == []


@virtual
async def test_streams_that_all_stall_after_a_few_seconds_do_not_pass_for_healthy():
    primary = fake("stt", "a", Fault("stall", after=3.5), streaming=True)
    async with calling(stt=[primary, FakeSTT("b")]) as call:
        await call.caller.wait(5)
        await call.caller.say("one two three four five six seven eight")
        await call.caller.wait(12)
    assert call.history("user") == ["one two three four five six seven eight"]


@pytest.mark.parametrize("seconds", [0.3, 2.5])
@virtual
async def test_a_noise_is_no_turn_to_a_stream_that_outlives_its_input(seconds):
    class StaysOpen(Scripted):
        def stream(self, **options):
            stream = super().stream(**options)
            stream.end_input = stream.flush
            return stream

    async with calling(stt=[StaysOpen(marks_no_turns), Inventive("b")]) as call:
        await call.caller.noise(seconds)
        await call.caller.wait(15)
        assert await call.ask() == ANSWER
    assert (call.history("user"), trouble(call)) == ([QUESTION], [])


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("has_heard", [False, True])
@virtual
async def test_a_lone_stt_is_convicted_only_on_the_callers_own_words(streaming, has_heard):
    only = fake("stt", "a", streaming=streaming)
    async with calling(stt=[only]) as call:
        if has_heard:
            await call.ask()
        only.faults.append(Fault("empty"))
        await call.caller.say("yes")
        await call.caller.wait(15)
    assert (len(call.lost), call.notices[-1:]) == ((1, ["repeat"]) if has_heard else (0, []))


@virtual
async def test_a_noise_beside_the_words_is_not_taken_for_the_control_phrase():
    async with calling(stt=[FakeSTT("a", timestamps=False), Inventive("b")]) as call:
        await call.caller.noise(1.5)
        await call.ask()
        await call.caller.noise(0.7)
        await call.caller.wait(8)
    assert (call.history("user"), trouble(call)) == ([QUESTION], [])


@pytest.mark.parametrize(("faults", "text"), [([], ""), ([Fault("empty")], "yes please")])
@virtual
async def test_a_direct_request_is_checked_too(faults, text):
    noise = rtc.AudioFrame(_tones.hum(0.3, 24000).tobytes(), 24000, 1, 7200)
    async with models(stt=[fake("stt", "a", *faults), Inventive("b")]) as call:
        assert (await call.session.stt.recognize(noise)).alternatives[0].text == text


@pytest.mark.parametrize("is_pace_known", [False, True])
@pytest.mark.parametrize("interims", ["given", "none", "late"])
@pytest.mark.parametrize("text", [QUESTION, LONG])
@virtual
async def test_a_very_late_final_is_answered_from_the_backup(is_pace_known, interims, text):
    late = 0
    primary = Scripted(finals_late_by(lambda: late), interims=interims != "none")
    async with calling(stt=[primary, FakeSTT("b")]) as call:
        for _ in range(3 * is_pace_known):
            await call.ask()
        late = 12
        if interims == "late":
            primary.latency += 12
        # With no interims to miss, the control question is asked only once the final is late.
        limit = 3 if interims != "none" else 4 if is_pace_known else 5.2
        assert await wait_for_reply(call, text) < limit
        await call.caller.wait(20)
    assert call.history("user")[3 * is_pace_known :] == [text]
    assert call.swaps[0].to_provider == "fake/b"


@pytest.mark.parametrize("text", ["yes", QUESTION])
@virtual
async def test_a_turn_that_is_ended_on_time_still_owes_the_final_of_its_interim_words(text):
    primary = Scripted(lambda send: lambda event: event.type == FINAL or send(event))
    async with calling(stt=[primary, FakeSTT("b")]) as call:
        assert await wait_for_reply(call, text) < 3.5
    assert call.history("user") == [text]


@virtual
async def test_a_stream_that_is_too_slow_for_its_first_control_question_comes_back():
    async with calling(stt=[FakeSTT("a", streaming=True, latency=4.5), FakeSTT("b")]) as call:
        for _ in range(3):
            await call.ask()
    assert call.history("user") == [QUESTION] * 3
    assert [swap.to_provider for swap in call.swaps] == ["fake/b", "fake/a"]


@pytest.mark.parametrize("kind", ["batch", "interims", "finals"])
@pytest.mark.parametrize("has_heard", [False, True])
@pytest.mark.parametrize("seconds", [0.4, 6])
@virtual
async def test_a_noise_is_no_turn_to_a_provider_that_is_slow_by_nature(kind, has_heard, seconds):
    primary = FakeSTT("a", latency=2)
    if kind != "batch":
        primary = Scripted(relays, interims=kind == "interims", latency=2)
    async with calling(stt=[primary, Inventive("b")]) as call:
        for _ in range(2 * has_heard):
            await call.ask(LONG)
        await call.caller.noise(seconds)
        await call.caller.wait(10)
    assert (call.history("user"), call.errors, call.notices) == ([LONG] * 2 * has_heard, [], [])


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("is_understood", [False, True])
@virtual
async def test_a_call_with_no_voice_uses_a_recording_that_a_backup_understands(
    streaming, is_understood
):
    class KnowsEnglish(FakeSTT):
        async def _recognize_impl(self, buffer, **options):
            event = await super()._recognize_impl(buffer, **options)
            return event if event.alternatives[0].text == QUESTION else transcript("One moment.")

    backup = KnowsEnglish("b") if is_understood else Inventive("b")
    primary = fake("stt", "a", Fault("empty"), streaming=streaming)
    async with calling(stt=[primary, backup], tts=[]) as call:
        await call.caller.say(QUESTION)
        await call.caller.wait(10)
    assert call.history("user") == [QUESTION] * is_understood


@virtual
async def test_a_voice_that_sends_an_error_as_audio_does_not_convict_the_stt():
    voices = [fake("tts", "a", Fault("not-audio")), FakeTTS("b")]
    async with calling(stt=[FakeSTT("a"), Inventive("b")], tts=voices) as call:
        await call.caller.noise(0.7)
        await call.caller.wait(10)
    assert call.history("user") == []


@virtual
async def test_words_that_follow_a_used_end_of_speech_get_an_end_of_their_own():
    session = {"turn_handling": TURN_HANDLING | {"turn_detection": "stt"}}
    primary = Scripted(relays, interims=False, latency=5)
    async with calling(stt=[primary, Inventive("b")], session=session) as call:
        await call.caller.noise(0.7)
        await call.caller.wait(1.5)
        await call.caller.say("book it")
        await call.caller.wait(12)
        assert call.history("user")[-1].endswith("book it")


@virtual
async def test_a_short_answer_to_a_request_that_hangs_is_not_held_for_long():
    async with calling(stt=[fake("stt", "a", Fault("hang")), FakeSTT("b")]) as call:
        assert await wait_for_reply(call, "yes") < 4
    assert (call.history("user"), call.notices) == (["yes"], [])


@virtual
async def test_a_withdrawn_hedge_does_not_make_the_next_words_wait_for_a_check():
    async with calling(stt=[FakeSTT("a", latency=1.4), Inventive("b")]) as call:
        await call.caller.noise(0.2)
        await call.caller.wait(1.5)
        assert await wait_for_reply(call, "yes") < 2.9
    assert call.history("user") == ["yes"]


@virtual
async def test_words_after_a_noise_wait_only_for_its_second_try():
    async def wait(seconds):
        async with calling(stt=[Scripted(relays, interims=False), Inventive("b")]) as call:
            await call.caller.noise(seconds)
            await call.caller.wait(0.8)
            return await wait_for_reply(call, "yes")

    assert await wait(1.2) < await wait(0) + 0.3


@virtual
async def test_a_noise_does_not_make_push_to_talk_miss_the_words_after_it():
    primary = Scripted(marks_no_turns, interims=False, latency=1.4)
    async with calling(stt=[primary, Inventive("b")], session=PUSH_TO_TALK) as call:
        await call.caller.noise(0.7)
        await call.caller.wait(1.5)
        await call.caller.say("yes")
        assert await call.session.commit_user_turn() == "yes"


@virtual
async def test_a_hedge_does_not_cost_push_to_talk_the_words_of_a_slow_first_request():
    async with calling(stt=[FakeSTT("a", latency=3)], session=PUSH_TO_TALK) as call:
        await call.caller.say(LONG)
        await call.session.commit_user_turn()
        await call.caller.wait(8)
        assert await call.session.commit_user_turn() == LONG
    assert "repeat" not in call.notices


@pytest.mark.parametrize("interims", [False, True])
@pytest.mark.parametrize("late", [1.5, 2.5])
@virtual
async def test_a_stream_that_is_slow_by_nature_is_not_blamed_and_is_then_waited_for(interims, late):
    primary = Scripted(finals_late_by(lambda: late), interims=interims)
    backup = fake("stt", "b")
    async with calling(stt=[primary, backup]) as call:
        await call.ask()
        asked = backup.requests
        for _ in range(4):
            await call.ask()
        await asyncio.sleep(15)
    assert (call.history("user"), call.errors, backup.requests) == ([QUESTION] * 5, [], asked)
