"""A realtime model replies on time and with no error, but with nothing that the caller can use."""

import asyncio

import numpy as np
import pytest
from livekit.agents import utils

from support.calls import tool_call
from support.fake_realtime import both_styles
from support.realtime_calls import ANSWER, QUESTION, Desk, drop, model, ringing, route
from support.virtual_time import virtual
from voice_supervisor._base.audio import to_frame
from voice_supervisor.testing import Fault

RATE = 24000
SECOND = np.arange(RATE)
TONE = 6000 * np.sin(SECOND * np.pi / 80)
SOUNDS = {
    "tone": TONE,
    "hiss": np.random.default_rng(0).normal(0, 2000, RATE),
    "silence": 0 * TONE,
    "syllables": TONE * np.sin(SECOND * np.pi * 4 / RATE) ** 2,
}


def frame(samples):
    return to_frame(samples.astype(np.int16), RATE)


def session_of(faulty):
    return faulty.wrapped.sessions[-1]


def after_word(faulty, word, act):
    """Has the model's open session do `act` after it says this word."""
    session = session_of(faulty)
    say = session._say

    async def say_and_act(response, message, piece):
        await say(response, message, piece)
        if word in piece:
            await act(message)

    session._say = say_and_act


def playing(sound, seconds):
    async def play(message):
        for _ in range(seconds):
            message.audio.send_nowait(frame(SOUNDS[sound]))
            await asyncio.sleep(0.8)

    return play


def kinds(call):
    return [error.kind for error in call.errors]


# No sound


def write_only(faulty):
    session_of(faulty)._add_message = lambda generation, id: generation.add_message(id, ["text"])

    async def write(response, message, piece):
        message.text.send_nowait(piece)

    session_of(faulty)._say = write


@both_styles
@pytest.mark.parametrize("audio", ["text only", "none", "silent"])
@virtual
async def test_words_with_no_sound_are_said_by_the_next_model(like, audio):
    async def mime(response, message, piece):
        message.text.send_nowait(piece)
        if audio == "silent":
            message.audio.send_nowait(frame(SOUNDS["silence"][: RATE // 5]))

    first = model("first", like=like)
    async with ringing(first, model("backup")) as call:
        session_of(first)._say = mime
        if audio == "text only":
            write_only(first)
        await call.caller.say(QUESTION)
        await call.caller.wait(10)
        assert (call.caller.heard, call.history("user")) == (ANSWER, [QUESTION])
    assert (kinds(call), route(call)) == (["empty"], ["backup"])


@virtual
async def test_text_is_a_good_reply_where_the_session_has_a_voice():
    first = model("first")
    async with ringing(first, model("backup"), tts=None) as call:
        write_only(first)
        assert await call.ask(QUESTION) == ANSWER
    assert (call.errors, call.swaps) == ([], [])


# Running on


@pytest.mark.parametrize("sound", ["tone", "hiss", "silence"])
@virtual
async def test_a_drone_is_cut_and_the_reply_is_finished(sound):
    first = model("first")
    async with ringing(first, model("backup")) as call:
        after_word(first, "one", playing(sound, 60))
        await call.caller.say(QUESTION)
        await call.caller.wait(27 if sound == "silence" else 22)
        assert call.caller.heard == ANSWER
    assert (kinds(call), route(call)) == (["runs_on"], ["backup"])


@pytest.mark.parametrize(
    ("sound", "seconds", "checks_off"),
    [("syllables", 20, []), ("silence", 6, []), ("tone", 20, ["runs_on"])],
)
@virtual
async def test_a_lagging_transcript_or_a_pause_is_not_cut(sound, seconds, checks_off):
    first = model("first")
    async with ringing(first, model("backup"), checks_off=checks_off) as call:
        after_word(first, "one", playing(sound, seconds))
        await call.caller.say(QUESTION)
        await call.caller.wait(seconds + 6)
        assert call.caller.heard.endswith("five six")
    assert (call.errors, call.swaps) == ([], [])


@virtual
async def test_a_long_pause_is_not_cut_while_the_transcript_is_behind():
    async def sing_and_pause(message):
        await playing("syllables", 10)(message)
        await playing("silence", 8)(message)

    first = model("first")
    async with ringing(first, model("backup")) as call:
        after_word(first, "one", sing_and_pause)
        await call.caller.say(QUESTION)
        await call.caller.wait(25)
        assert call.caller.heard.endswith("five six")
    assert (call.errors, call.swaps) == ([], [])


# Halting speech


@both_styles
@pytest.mark.parametrize("has_backup", [True, False])
@virtual
async def test_a_model_that_stutters_is_left_between_turns_if_there_is_another(like, has_backup):
    backups = [model("backup")] if has_backup else []
    async with ringing(model("first", like=like, speed=0.4), *backups) as call:
        for _ in range(2):
            assert await call.ask(QUESTION, quiet=3) == ANSWER
    assert (kinds(call), route(call)) == ((["stutter"], ["backup"]) if has_backup else ([], []))


@virtual
async def test_waits_between_sentences_are_no_stutter():
    first = model("first", reply="One two. Three four. Five six. Seven eight. Nine ten.")
    async with ringing(first, model("backup")) as call:
        after_word(first, ".", lambda _: asyncio.sleep(1))
        for _ in range(2):
            await call.ask(QUESTION, quiet=3)
    assert (call.errors, call.swaps) == ([], [])


@pytest.mark.parametrize("is_late", [True, False], ids=["late", "absent"])
@virtual
async def test_nor_are_they_when_the_transcript_cannot_place_them(is_late):
    script = "One two. Three four. Five six. Seven eight. Nine ten."

    async def say(response, message, piece):
        message.audio.send_nowait(frame(SOUNDS["syllables"][: RATE // 4]))
        if is_late and "ten" in piece:
            await asyncio.sleep(0.1)
            message.text.send_nowait(script)
        await asyncio.sleep(1 if "." in piece else 0.05)

    first = model("first", reply=script)
    async with ringing(first, model("backup")) as call:
        session_of(first)._say = say
        for _ in range(2):
            await call.caller.say(QUESTION)
            await call.caller.wait(8)
    assert (call.errors, call.swaps) == ([], [])


# Loops of tool calls


def booking_until(times, desk, arguments=lambda: "{}"):
    def reply(chat):
        if desk.bookings >= times:
            return "It is booked."
        return [tool_call("book", arguments(), utils.shortuuid("call_"))]

    return reply


@virtual
async def test_a_model_that_repeats_a_call_for_ever_is_replaced():
    desk = Desk()
    first = model("first", like="gemini", reply=booking_until(1000, desk))
    async with ringing(first, model("backup"), agent=desk) as call:
        assert await call.ask("book a table", patience=20) == "it is booked"
    assert (desk.bookings, kinds(call), route(call)) == (11, ["loop"], ["backup"])


@pytest.mark.parametrize(("times", "varies"), [(8, False), (15, True)])
@virtual
async def test_polling_and_a_long_chain_of_calls_are_no_loop(times, varies):
    desk = Desk()
    reply = booking_until(times, desk, lambda: f'{{"page": {desk.bookings if varies else 0}}}')
    first = model("first", like="gemini", reply=reply)
    async with ringing(first, model("backup"), agent=desk) as call:
        assert await call.ask("book a table", patience=20) == "it is booked"
    assert (desk.bookings, call.errors) == (times, [])


@pytest.mark.parametrize(("times", "bookings", "errors"), [(15, 15, []), (1000, 49, ["loop"])])
@virtual
async def test_a_tool_that_waits_may_be_polled_for_two_minutes(times, bookings, errors):
    desk = Desk(takes=2.48)
    first = model("first", like="gemini", reply=booking_until(times, desk))
    async with ringing(first, model("backup"), agent=desk) as call:
        assert await call.ask("book a table", patience=180) == "it is booked"
    assert (desk.bookings, kinds(call)) == (bookings, errors)


# Transcripts that never come


@pytest.mark.parametrize("is_only_late", [False, True])
@virtual
async def test_a_successor_is_told_once_of_a_turn_whose_transcript_failed(is_only_late):
    first = model("first", transcript_latency=14 if is_only_late else 1000)
    backup = model("backup")
    async with ringing(first, backup) as call:
        await call.ask("my name is ada")
        first.wrapped.transcript_latency = 0.2
        await call.ask("hello there")
        await call.caller.wait(40)
        first.faults.append(Fault("refused"))
        drop(first)
        assert await call.ask(QUESTION) == ANSWER
    told = session_of(backup).chats[-1].messages()
    said = [message.text_content for message in told if message.role == "user"]
    assert said == ["my name is ada", "hello there", QUESTION]
