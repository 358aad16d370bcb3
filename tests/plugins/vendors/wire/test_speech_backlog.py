"""Speech that a failed STT left unanswered reaches the next one whole."""

import pytest

from support.wire.calls import calling
from support.wire.mocks import stt
from support.wire.mocks.server import serve
from support.wire.plugins import KEY, plugin
from support.wire.running import in_real_time, until

pytestmark = pytest.mark.slow

TWELVE_SECONDS = (
    "amber badgers circle granite hills ivory jackals nibble quince roots under polished spoons "
    "while seven quiet otters carry yellow lanterns over frozen rivers toward distant marble "
    "towers where eleven sleepy wardens count copper buttons before dawn breaks across windy "
    "northern meadows full of purple clover and thistle"
)


async def check_a_replay(name, listener, said):
    deaf = plugin("deepgram.stt", await serve(stt.Listener(deaf=True)), key=f"other-{KEY}")
    async with calling(stt=[deaf, plugin(name, await serve(listener))]) as call:
        await call.caller.say(said)
        await until(lambda: said.split()[-1] in " ".join(call.finals) or call.lost, 30)
        await call.caller.wait(1)
        assert " ".join(call.finals).split() == said.split(), call.story
        assert not call.lost
        assert len({attempt.provider for attempt in call.errors}) <= 1, call.story


@pytest.mark.parametrize(
    "name",
    [
        *("deepgram.stt", "deepgram-flux.stt", "assemblyai.stt", "cartesia.stt"),
        *("cartesia-whisper.stt", "elevenlabs-realtime.stt", "inference.stt"),
    ],
)
@in_real_time
async def test_a_backup_may_take_audio_little_faster_than_it_was_spoken(name):
    await check_a_replay(name, stt.Listener(top_speed=1.25), TWELVE_SECONDS)


@in_real_time
async def test_assemblyai_is_not_sent_audio_too_fast_or_in_too_short_a_chunk():
    strict = stt.Listener(most_ahead=2, turn_silence=lambda text: 5)
    await check_a_replay("assemblyai.stt", strict, TWELVE_SECONDS)


@in_real_time
async def test_flux_may_close_on_a_turn_that_it_thinks_unfinished():
    patient = stt.Listener(turn_silence=lambda text: 5)
    await check_a_replay("deepgram-flux.stt", patient, "my account number is")
