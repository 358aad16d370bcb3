"""Words that a voice's own timings show it has left out, and healthy timings that look like it."""

import pytest

from support.calls import calling, plain
from support.scripted_voice import ScriptedVoice
from support.virtual_time import virtual
from voice_supervisor.testing import FakeLLM, FakeTTS

REPLY = "Your order is placed. It can not be refunded in cash. The fee is 150 dollars. Thank you."
every_kind = pytest.mark.parametrize("streaming", [True, False], ids=["stream", "batch"])
OMITTED = ["not", "150", "It can not be refunded in cash.", "Your order is placed.", "Thank you."]


def timed(script, streaming=True):
    return ScriptedVoice(script, streaming=streaming, timed=True, sample_rate=8000)


def leaving_out(words, how, times=None):
    """A script that skips or mutes those words, every time or only the first few."""
    left_out = []

    async def script(mouth, text):
        before, found, after = text.partition(words)
        if not found or len(left_out) == times:
            await mouth.say(text)
            return
        left_out.append(text)
        await mouth.say(before)
        if how == "mutes":
            await mouth.say(found, gain=0)
        await mouth.say(after)

    return script


async def hear(reply, *voices, unsaid=""):
    async with calling(llm=[FakeLLM(reply=reply)], tts=list(voices)) as call:
        await call.session.generate_reply()
    assert call.history("assistant") == [reply.removesuffix(unsaid).rstrip()] and not call.lost
    return call


@pytest.mark.parametrize("how", ["skips", "mutes"])
@pytest.mark.parametrize("words", OMITTED[:4])
@virtual
async def test_the_same_voice_says_what_it_left_out_in_its_place(words, how):
    call = await hear(REPLY, timed(leaving_out(words, how, times=1)), backup := FakeTTS())
    assert call.caller.heard == plain(REPLY)
    assert not (backup.texts or call.errors or call.notices)


@pytest.mark.grid
@every_kind
@pytest.mark.parametrize("how", ["skips", "mutes"])
@pytest.mark.parametrize("words", OMITTED)
@virtual
async def test_a_backup_says_what_a_voice_always_leaves_out(words, how, streaming):
    call = await hear(REPLY, timed(leaving_out(words, how), streaming), FakeTTS())
    assert call.caller.heard == plain(REPLY) and len(call.swaps) == 1


@pytest.mark.grid
@pytest.mark.parametrize("voices", [1, 2])
@pytest.mark.parametrize("how", ["skips", "mutes"])
@pytest.mark.parametrize("words", OMITTED)
@virtual
async def test_if_every_voice_leaves_it_out_the_rest_is_heard_once(words, how, voices):
    chain = [timed(leaving_out(words, how)) for _ in range(voices)]
    call = await hear(REPLY, *chain, unsaid=words)
    assert call.caller.heard == plain(REPLY.replace(words, ""))
    assert "trouble" not in call.notices


@pytest.mark.parametrize("voices", [1, 2])
@every_kind
@virtual
async def test_a_reply_that_no_voice_says_is_not_in_the_history(streaming, voices):
    """The first request skips the opening words, and is withheld. The later ones are silent."""
    reply = "It can not be refunded in cash."
    asked = []

    async def script(mouth, text):
        asked.append(text)
        if len(asked) == 1:
            await mouth.say(text.removeprefix("It can not "))
        else:
            await mouth.say(text, gain=0)

    chain = [timed(script, streaming) for _ in range(voices)]
    async with calling(llm=[FakeLLM(reply=reply)], tts=chain) as call:
        await call.session.generate_reply()
        assert not call.caller.heard and call.history("assistant") == []


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ("Do not go.", "not"),
        ("Sorry, we cannot do so.", "not"),
        ("The total comes to 150.", "150."),
        ("Hello there. It is not open. It is shut today.", "It is not open."),
        (f"Hello there. {'Every word here matters a lot, ' * 6}truly. Bye now.", "Every"),
    ],
)
@virtual
async def test_an_omission_is_found_wherever_it_lies(reply, words):
    if words == "Every":
        words = reply[reply.index(words) : reply.index(" Bye")]
    call = await hear(reply, timed(leaving_out(words, "skips", times=1)), FakeTTS())
    assert call.caller.heard.replace(" ", "").startswith(plain(reply).replace(" ", ""))


@pytest.mark.parametrize("words_timed", [1, 2])
@virtual
async def test_a_short_text_whose_audio_ends_in_its_first_word_is_said(words_timed):
    async def script(mouth, text):
        for index, word in enumerate(text.split()[:words_timed]):
            mouth.time(word, shift=index * 0.25)
        await mouth.hiss(0.1, peak=5000)

    call = await hear("Good morning.", timed(script), FakeTTS())
    assert call.caller.heard == "good morning"


REWRITES = {
    "$5,": "five dollars",
    "419.": "four one nine",
    "100": "one hundred",
    "5%": "five percent",
    "&": "and",
    "Dr.": "doctor",
    "St.": "street",
    "1,000,000": "a million",
    "9:30": "half past nine",
    "don't": "do not",
    "1.": "",
    "2.": "",
    "(roughly)": "",
    "[laughs]": "",
    "https://example.com/a": "",
    "🙂": "",
}
REWRITTEN = [
    "It costs $5, and we take dollars or euros. Five dollars it is.",
    "Your code is 419. That is four one nine. Keep it safe.",
    "That is 100 dollars today. Yes, one hundred dollars today.",
    "You save 5% of it now, and five percent of it later.",
    "Ask Smith & Sons for it, as Smith and Sons know Dr. Li, a doctor on Elm St. by the street.",
    "We don't open at 9:30 and we do not owe 1,000,000 to you.",
    "Do this:\n1. Open the lid.\n2. Pour it in (roughly) now [laughs] please 🙂 ok.",
    "See https://example.com/a for more.",
]


async def rewrites(mouth, text):
    for word in text.split():
        await mouth.say(REWRITES.get(word, word))


async def rewrites_untimed(mouth, text):
    for word in text.split():
        await mouth.say(REWRITES.get(word, word), timed=word not in REWRITES)


async def times_letters(mouth, text):
    for word in " ".join(REWRITES.get(word, word) for word in text.split()).split():
        for index, letter in enumerate(word):
            mouth.time(letter, seconds=0.25 / len(word), shift=index * 0.25 / len(word))
        await mouth.say(word, timed=False)


@pytest.mark.parametrize("manner", [rewrites, rewrites_untimed, times_letters])
@pytest.mark.parametrize("reply", REWRITTEN)
@virtual
async def test_a_voice_that_rewrites_its_text_is_left_alone(reply, manner, caplog):
    caplog.set_level("INFO", "voice_supervisor")
    call = await hear(reply, timed(manner), backup := FakeTTS())
    assert not (backup.texts or call.errors or "output_mended" in caplog.text)


def times_only(is_timed):
    async def script(mouth, text):
        for index, word in enumerate(text.split()):
            await mouth.say(word, timed=is_timed(index, text))

    return script


def times_with(*, pause=0.0, padding=0.0, **timing):
    """Its timings leave out the pause after each sentence, or the silence before the first."""

    async def script(mouth, text):
        await mouth.hiss(padding * text.startswith("Your"), peak=0)
        sentences = REPLY[: REPLY.index(text)].count(".")
        for word in text.split():
            mouth.time(word, **{"shift": -padding - pause * sentences, **timing})
            await mouth.say(word, timed=False)
        await mouth.hiss(pause, peak=0)

    return script


async def times_in_pairs(mouth, text):
    for index, word in enumerate(words := text.split()):
        if not index % 2:
            mouth.time(word, seconds=0.25 * len(words[index : index + 2]))
        await mouth.say(word, timed=False)


async def times_each_sentence_apart(mouth, text):
    mouth.restart_times()
    await mouth.say(text)
    await mouth.hiss(0.5, peak=0)


async def times_afterwards(mouth, text):
    await mouth.say(text, timed=False)
    for index, word in enumerate(words := text.split()):
        mouth.time(word, shift=(index - len(words)) * 0.25)


async def times_whole_sentences(mouth, text):
    mouth.time(text, seconds=0.25 * len(text.split()))
    await mouth.say(text, timed=False)


MANNERS = {
    "every other word": times_only(lambda index, text: index % 2),
    "first words": times_only(lambda index, text: not index),
    "first sentence": times_only(lambda index, text: "order" in text),
    "not the second sentence": times_only(lambda index, text: "cash" not in text),
    "no ends": times_with(seconds=None),
    "short pauses": times_with(pause=0.3),
    "long pauses": times_with(pause=1),
    "padding": times_with(padding=0.5),
    "late": times_with(shift=0.3),
    "pairs": times_in_pairs,
    "apart": times_each_sentence_apart,
    "afterwards": times_afterwards,
    "sentences": times_whole_sentences,
}


@pytest.mark.parametrize("manner", MANNERS.values(), ids=MANNERS)
@virtual
async def test_a_manner_of_timing_is_no_fault(manner):
    call = await hear(REPLY, own := timed(manner), backup := FakeTTS())
    assert call.caller.heard == plain(REPLY) and " ".join(own.texts) == REPLY
    assert not (backup.texts or call.errors)


@pytest.mark.parametrize("how", ["skips", "mutes"])
@virtual
async def test_the_order_is_kept_by_a_voice_that_is_barely_ahead_of_the_caller(how):
    async def script(mouth, text):
        for word in text.split():
            if word != "not" or text.startswith("not"):
                await mouth.say(word, speed=1.1)
            elif how == "mutes":
                await mouth.say(word, speed=1.1, gain=0)

    call = await hear(REPLY, timed(script), FakeTTS())
    assert call.caller.heard == plain(REPLY) and not call.swaps


@pytest.mark.parametrize("skipped", ["", "不"])
@virtual
async def test_a_script_without_spaces_is_checked_by_its_letters(skipped):
    reply = "您的订单不能退款。谢谢来电。"

    async def script(mouth, text):
        await mouth.say(" ".join(plain(text[0] + text[1:].replace(skipped, ""))))

    call = await hear(reply, own := timed(script), FakeTTS())
    assert call.caller.heard.replace(" ", "") == plain(reply).replace(" ", "")
    assert len(own.texts) == 1 + len(skipped)
