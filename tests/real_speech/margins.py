"""Plays recordings through a supervised voice, and notes how near each check came to tripping."""

import math
from itertools import groupby
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from support.calls import models
from support.scripted_voice import ScriptedVoice
from voice_supervisor._modalities.tts.audio_validator import AudioValidator
from voice_supervisor.testing import FakeTTS
from voice_supervisor_policies.sound import FAINT_LEVEL
from voice_supervisor_policies.speech_rate import MAX_PAUSE_SECONDS

from .voices import RATE

_WINDOW = 0.02


class Margins(NamedTuple):
    """Each is a ratio, and its check trips at 1."""

    faint: float
    too_short: float
    too_long: float
    pause: float


async def play(recordings):
    """One call. Gives each text's margins, or None if a check tripped."""

    async def script(mouth, text):
        await mouth.play(recordings[text])

    def note(audio, learn=AudioValidator.learn_rate):
        passed.append(_margins(audio, recordings[text]))
        learn(audio)

    voices = [ScriptedVoice(script, sample_rate=RATE), backup := FakeTTS()]
    results = {}
    with patch.object(AudioValidator, "learn_rate", note):
        async with models(tts=voices) as call:
            for text, pcm in recordings.items():
                passed = []
                async with call.session.tts.synthesize(text) as stream:
                    heard = (await stream.collect()).data.tobytes()
                is_untouched = heard.startswith(pcm) and not (backup.texts or call.errors)
                results[text] = passed[0] if is_untouched else None
    return results


def _margins(audio, pcm):
    length = audio._length(audio._request.start, audio._request.end)
    shortest = audio._rate.min_seconds(length)
    return Margins(
        faint=audio._peak_level / FAINT_LEVEL,
        too_short=audio.sound_end / shortest if shortest else math.inf,
        too_long=audio._rate.max_seconds(length) / audio.seconds,
        pause=MAX_PAUSE_SECONDS / _longest_pause(pcm),
    )


def _longest_pause(pcm):
    samples = np.frombuffer(pcm, np.int16).astype(float)
    size = round(_WINDOW * RATE)
    windows = samples[: len(samples) // size * size].reshape(-1, size)
    runs = groupby(np.sqrt((windows**2).mean(axis=1)) <= FAINT_LEVEL)
    return _WINDOW * max((len(list(run)) for is_quiet, run in runs if is_quiet), default=1)
