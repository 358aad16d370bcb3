"""Audio that raises no error and is not the text, and the healthy audio that looks like it."""

import asyncio
import logging
from itertools import pairwise

import pytest

from support.calls import STORY, calling, fake, models, plain
from support.scripted_voice import ScriptedVoice
from support.virtual_time import virtual
from voice_supervisor.testing import FakeLLM, FakeTTS, Fault

LONG = "Your appointment is on Tuesday at nine in the morning with the dentist upstairs."
KINDS = {
    "batch": {},
    "streaming": {"streaming": True},
    "timed": {"streaming": True, "timed": True},
}
every_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def telling(reply, *voices, backups=1, **settings):
    chain = [*voices, *(FakeTTS("backup", sample_rate=8000) for _ in range(backups))]
    return calling(llm=[FakeLLM(reply=reply)], tts=chain, **settings)


async def hear_reply(call):
    await call.session.generate_reply()
    return call.caller.heard


def voice(script, **kind):
    return ScriptedVoice(script, sample_rate=8000, **kind)


def blamed(call):
    return [attempt.kind for attempt in call.errors]


def longest_gap(call):
    return max(after.start - before.end for before, after in pairwise(call.caller.sounds))


@pytest.fixture
def mended(caplog):
    caplog.set_level(logging.INFO, "voice_supervisor")
    return lambda: [(r.modality, r.kind) for r in caplog.records if r.msg == "output_mended"]


async def whispers(mouth, text):
    await mouth.hiss(2, peak=30)


@every_kind
@virtual
async def test_faint_audio_goes_to_the_next_voice(kind):
    async with telling(LONG, voice(whispers, **kind)) as call:
        assert await hear_reply(call) == plain(LONG)
    assert blamed(call) == ["faint"]


@pytest.mark.parametrize("voices", [1, 2])
@pytest.mark.parametrize("is_strict", [False, True])
@virtual
async def test_faint_audio_that_nobody_betters_is_as_silence_is(voices, is_strict):
    chain = [voice(whispers) for _ in range(voices)]
    async with telling(LONG, *chain, backups=0, tts_silence_is_failure=is_strict) as call:
        await call.ask(patience=6)
        await call.caller.wait(3)
        assert bool(call.lost) == bool(call.errors) == is_strict


@pytest.mark.parametrize("rest", ["Otters polish spoons.", f"{LONG} {LONG}"], ids=["short", "long"])
@virtual
async def test_timed_words_that_never_sound_are_said_again(rest):
    async def script(mouth, text):
        await mouth.say(text, gain=1 if "Amber" in text else 0.001)

    reply = f"Amber badgers circle granite hills. {rest}"
    async with telling(reply, voice(script, **KINDS["timed"])) as call:
        assert await hear_reply(call) == plain(reply)
    assert set(blamed(call)) == {"faint"} and call.history("assistant") == [reply]


async def stutters(mouth, text):
    await mouth.say(text, speed=0.7)


@every_kind
@virtual
async def test_a_voice_that_stutters_is_gone_by_the_next_reply(kind):
    async with telling(STORY, voice(stutters, **kind)) as call:
        await hear_reply(call)
        assert (await hear_reply(call)).endswith(plain(STORY))
        words = call.caller.sounds[-len(STORY.split()) :]
    assert words[-1].end - words[0].start < 3.5
    assert blamed(call) == ["stutter"]


@virtual
async def test_a_lone_voice_may_stutter():
    async with telling(LONG, voice(stutters), backups=0) as call:
        await hear_reply(call)
    assert call.history("assistant") == [LONG] and not call.errors


@pytest.mark.grid
@every_kind
@pytest.mark.parametrize(
    ("peak", "after", "backups"), [(0, "hills", 1), (300, "hills", 0), (0, "spoons", 0)]
)
@virtual
async def test_audio_that_runs_on_is_cut_and_the_reply_goes_on(kind, backups, peak, after, mended):
    async def script(mouth, text):
        await mouth.say(text)
        await mouth.hiss(60 * (after in text), peak=peak)

    async with telling(STORY, voice(script, **kind), backups=backups) as call:
        started = call.caller.now
        await call.session.generate_reply()
        assert call.caller.now - started < (13 if peak else 6)
        assert [word for word in call.caller.heard.split() if word in plain(STORY).split()] == (
            plain(STORY).split()
        )
    assert mended() == [("tts", "runs_on")]
    assert call.history("assistant") == [STORY] and not call.errors


@pytest.mark.parametrize("after", ["hills", "spoons"])
@virtual
async def test_a_stream_without_its_timings_is_cut_only_at_its_end(after, mended):
    async def script(mouth, text):
        await mouth.say(text, timed=False)
        await mouth.hiss(12 * (after in text), peak=0)

    async with telling(STORY, voice(script, streaming=True, timed=True)) as call:
        await call.session.generate_reply()
        assert call.caller.heard == plain(STORY)
    assert bool(mended()) == (after == "spoons")


@virtual
async def test_noise_is_cut_sooner_once_the_voices_rate_is_known():
    async def seconds_of_noisy_reply(earlier_replies):
        async def script(mouth, text):
            await mouth.say(text)
            await mouth.hiss(60 * (text == LONG), peak=300)

        async with telling("", voice(script)) as call:
            for _ in range(earlier_replies):
                await call.session.say(STORY)
            started = call.caller.now
            await call.session.say(LONG)
            return call.caller.now - started

    assert await seconds_of_noisy_reply(1) < 0.7 * await seconds_of_noisy_reply(0)


async def gives_up(mouth, text):
    await mouth.say(" ".join(text.split()[:2]), timed=False)


@every_kind
@virtual
async def test_the_next_voice_says_a_sentence_that_was_far_too_short(kind):
    async with telling(LONG, voice(gives_up, **kind)) as call:
        assert (await hear_reply(call)).endswith(plain(LONG))
    assert blamed(call) == ["too_short"] and call.history("assistant") == [LONG]


@every_kind
@virtual
async def test_a_lone_voice_is_asked_again_for_a_sentence_that_was_far_too_short(kind):
    async def script(mouth, text):
        await (mouth.say(text) if lone.texts[1:] else gives_up(mouth, text))

    async with telling(LONG, lone := voice(script, **kind), backups=0) as call:
        assert (await hear_reply(call)).endswith(plain(LONG))


@pytest.mark.parametrize(("kind", "voices"), [({}, 1), (KINDS["timed"], 2)])
@virtual
async def test_short_audio_that_nobody_betters_is_heard_once(kind, voices):
    chain = [voice(gives_up, **kind) for _ in range(voices)]
    async with telling(LONG, *chain, backups=0) as call:
        assert await hear_reply(call) == "your appointment"
    assert sum(len(each.texts) for each in chain) == 2 and not call.errors


@virtual
async def test_audio_too_short_even_to_resample_is_not_asked_for_without_end():
    async def clicks(mouth, text):
        await mouth.hiss(0.002, peak=9000)

    chain = [fake("tts", "down", Fault("401")), backup := voice(clicks)]
    async with models(tts=chain) as call, call.session.tts.synthesize(LONG) as stream:
        await asyncio.wait_for(stream.collect(), 5)
    assert len(backup.texts) <= 2


async def apologises(mouth, text):
    await mouth.play(b'{"error": {"message": "%s"}}' % (b"No credit. " * 300))


@every_kind
@virtual
async def test_an_errors_body_is_never_played(kind):
    async with telling(LONG, voice(apologises, **kind)) as call:
        assert await hear_reply(call) == plain(LONG)
    assert blamed(call) == ["not_audio"]


@pytest.mark.parametrize("voices", [1, 2])
@pytest.mark.parametrize("is_strict", [False, True])
@virtual
async def test_what_seems_not_to_be_audio_is_played_if_nobody_betters_it(voices, is_strict):
    chain = [voice(apologises) for _ in range(voices)]
    async with telling(LONG, *chain, backups=0, tts_silence_is_failure=is_strict) as call:
        await call.ask(patience=6)
        await call.caller.wait(3)
        assert bool(call.lost) == is_strict
        assert call.history("assistant") == ([] if is_strict else [LONG])


@pytest.mark.parametrize("voices", [1, 2])
@pytest.mark.parametrize("before", ["", "Your appointment is"])
@virtual
async def test_words_after_a_very_long_silence_are_not_lost(voices, before):
    async def script(mouth, text):
        await mouth.say(before)
        await mouth.hiss(12, peak=0)
        await mouth.say(text.removeprefix(before))

    async with telling(LONG, *(voice(script) for _ in range(voices)), backups=0) as call:
        assert (await hear_reply(call)).endswith(plain(LONG))
    assert not call.lost


async def trails_off(mouth, text):
    await mouth.say(text)
    await mouth.hiss(20, peak=0)


@pytest.mark.parametrize(
    ("check", "script"),
    [
        ("faint", whispers),
        ("stutter", stutters),
        ("runs_on", trails_off),
        ("too_short", gives_up),
        ("not_audio too_short", apologises),
    ],
)
@virtual
async def test_a_check_can_be_turned_off(check, script, mended):
    async with telling(LONG, voice(script), checks_off=check.split()) as call:
        for _ in range(2):
            await call.session.generate_reply()
    assert not (call.errors or call.swaps or mended())


async def is_quiet(mouth, text):
    await mouth.say(text, gain=0.13)


async def drawls(mouth, text):
    await mouth.say(text, gap=0.6)


async def breathes_first(mouth, text):
    await mouth.hiss(0.5, peak=10, speed=1)
    await mouth.say(text)


async def pauses(mouth, text):
    first, rest = text.split(maxsplit=1)
    await mouth.say(first, gap=4)
    await mouth.say(rest)


async def is_paced_to_play(mouth, text):
    await mouth.say(text, speed=0.98)


async def hiccups(mouth, text):
    first, rest = text.split(maxsplit=1)
    await mouth.say(first)
    await asyncio.sleep(0.6)
    await mouth.say(rest)


@pytest.mark.grid
@pytest.mark.parametrize("kind", [{}, KINDS["timed"]], ids=["batch", "timed"])
@pytest.mark.parametrize(
    "manner", [is_quiet, drawls, breathes_first, pauses, is_paced_to_play, hiccups]
)
@virtual
async def test_a_manner_of_speaking_is_no_fault(kind, manner, mended):
    async with telling(LONG, own := voice(manner, **kind)) as call:
        for _ in range(2):
            await call.session.generate_reply()
    assert own.texts == [LONG] * 2 and not (call.errors or call.swaps or mended())


@pytest.mark.grid
@every_kind
@pytest.mark.parametrize(("before", "after"), [("", "Yes sir."), (LONG[:-10], "upstairs.")])
@virtual
async def test_words_after_a_long_silence_are_heard(kind, before, after):
    async def script(mouth, text):
        await mouth.say(text.removesuffix(after))
        await mouth.hiss(8, peak=0)
        await mouth.say(after)

    reply = f"{before} {after}".strip()
    async with telling(reply, voice(script, **kind)) as call:
        assert await hear_reply(call) == plain(reply)
    assert not call.errors


@virtual
async def test_letters_may_be_spelled_slowly():
    async def script(mouth, text):
        await mouth.say(text, gap=0.75 * (text == letters))

    letters = ", ".join("BCDEFGHJKLMNPQRSTUVW")
    async with telling(letters, voice(script)) as call:
        await call.session.say(STORY)
        assert (await hear_reply(call)).endswith(plain(letters))


@virtual
async def test_a_blocked_event_loop_is_no_stutter(monkeypatch):
    loop = asyncio.get_running_loop()
    blocked = []
    monkeypatch.setattr(loop, "time", lambda time=loop.time: time() + sum(blocked))

    async def script(mouth, text):
        for word in text.split():
            await mouth.say(word)
            blocked.append(0.4)

    async with telling(LONG, voice(script)) as call:
        await call.session.generate_reply()
    assert not call.errors


@virtual
async def test_a_pause_that_the_text_asks_for_is_kept():
    async def script(mouth, text):
        await mouth.say("wait", gap=9)
        await mouth.say("done")

    async with telling("", voice(script)) as call:
        await call.session.say('Wait <break time="9s"/> done.')
        assert longest_gap(call) > 8.9


@virtual
async def test_a_stutter_is_no_fault_where_nobody_is_listening():
    chain = [voice(stutters), FakeTTS()]
    async with models(tts=chain) as call, call.session.tts.synthesize(STORY) as stream:
        await stream.collect()
    assert not call.errors
