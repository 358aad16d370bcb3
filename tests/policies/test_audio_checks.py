import math

import numpy as np
import pytest

from voice_supervisor_policies.sound import is_not_audio
from voice_supervisor_policies.speech_rate import SpeechRate, measure
from voice_supervisor_policies.stutter import PlaybackLag

PROSE = measure("I have moved your appointment to Tuesday morning.")
CHINESE = measure("我已经把您的预约改到星期二上午了")


@pytest.mark.parametrize(
    "body",
    [
        b'{"error": "no credit"}',
        b"<html>\r\n<title>502 Bad Gateway</title>",
        ("服务暂时不可用请稍后再试" * 9).encode(),
        b"OggS\x00\x02\xff",
    ],
)
def test_text_and_compressed_files_are_not_audio(body):
    assert is_not_audio(body)


def test_no_tone_or_steady_level_is_taken_for_text():
    time = np.arange(480) / 24000
    waves = [np.cos(2 * np.pi * hertz * time) for hertz in (0, 5, 50, 440, 1000, 6000, 12000)]
    sounds = [(peak * wave).astype(np.int16) for wave in waves for peak in range(0, 32768, 97)]
    assert not any(is_not_audio(sound.tobytes()) for sound in sounds)


def having_heard(seconds):
    rate = SpeechRate()
    rate.learn(PROSE, sounding=seconds, seconds=seconds)
    return rate


@pytest.mark.parametrize("seconds", [2.5, 6])
def test_the_bounds_close_in_on_the_voices_own_rate(seconds):
    rate = having_heard(seconds)
    unknown = SpeechRate()
    assert unknown.min_seconds(PROSE) < rate.min_seconds(PROSE) < seconds / 2
    assert unknown.max_seconds(PROSE) != rate.max_seconds(PROSE) > seconds * 3
    rate.forget()
    assert rate.max_seconds(PROSE) == unknown.max_seconds(PROSE)


def test_one_writing_system_says_nothing_about_another():
    assert having_heard(6).min_seconds(CHINESE) == SpeechRate().min_seconds(CHINESE) > 0


def test_digits_teach_no_rate_and_may_take_long():
    digits = measure("7777977797 7777977797 7777977797 7777977797")
    rate = SpeechRate()
    rate.learn(digits, sounding=20, seconds=20)
    assert rate.min_seconds(PROSE) == SpeechRate().min_seconds(PROSE)
    assert having_heard(2).max_seconds(digits) > 40


@pytest.mark.parametrize("text", ["Yes.", "Sure (and this is an aside that a voice may skip)."])
def test_little_text_is_never_too_short(text):
    assert having_heard(6).min_seconds(measure(text)) == 0


def test_a_tag_may_take_any_time():
    assert having_heard(2).max_seconds(measure("Well [sings] then.")) == math.inf


@pytest.mark.parametrize(
    ("requests", "is_stutter"),
    [
        ([PlaybackLag(gaps=5, audio_seconds=2, elapsed_seconds=3)], True),
        ([PlaybackLag(gaps=1, audio_seconds=2, elapsed_seconds=5)], False),
        ([PlaybackLag(gaps=9, audio_seconds=20, elapsed_seconds=21)], False),
        ([PlaybackLag(gaps=1, audio_seconds=0.3, elapsed_seconds=0.5)] * 3, True),
        (
            [
                PlaybackLag(gaps=2, audio_seconds=1, elapsed_seconds=2),
                PlaybackLag(),
                PlaybackLag(gaps=2, audio_seconds=1, elapsed_seconds=2),
            ],
            False,
        ),
    ],
    ids=["gap_after_gap", "one_hiccup", "drift", "short_requests", "keeps_pace_between"],
)
def test_a_stutter_is_gap_after_gap(requests, is_stutter):
    lag = PlaybackLag()
    for request in requests:
        lag = lag.followed_by(request)
    assert lag.is_stutter == is_stutter
