"""Finds the part of a transcribed utterance that surely holds words, to keep as a control phrase.

The phrase may later be played to a provider to test whether it can hear. A noise beside the words
must not be taken for them, or a healthy provider would fail that test.
"""

from itertools import pairwise

from livekit.agents import stt, utils

from voice_supervisor_policies.spans.transcript import count_words

_MIN_WORDS = 3  # a model may invent one or two for a noise
_MIN_RUN = 0.7  # seconds of timed words that make a phrase
_MAX_WORD_GAP = 0.3  # seconds between the words of a phrase, or by which they may overhang the VAD
_MAX_UNTIMED = 2.0  # seconds. In a longer utterance there is room for a noise as long as the phrase
_SLOWEST_SPEECH = 2.5  # words a second

AudioRange = tuple[float, float]
"""A start and an end, as positions in the audio."""


def spoken_range(data: stt.SpeechData, offset: float, voiced: AudioRange) -> AudioRange | None:
    """Return a range of the audio that is sure to be words, or None if there is none.

    `offset` is the audio's start on the clock of `data`, and `voiced` is where the VAD found voice.
    """
    voice_start, voice_end = voiced
    if run := _first_run_of_words(data, offset):
        start, end = run
        if voice_start - _MAX_WORD_GAP <= start and end <= voice_end + _MAX_WORD_GAP:
            return run

    # With no word times to trust, the whole utterance will do if it is short and full of words.
    seconds = voice_end - voice_start
    if seconds > _MAX_UNTIMED:
        return None
    is_full_of_words = count_words(data.text) >= max(_MIN_WORDS, _SLOWEST_SPEECH * seconds)
    return voiced if is_full_of_words else None


def _first_run_of_words(data: stt.SpeechData, offset: float) -> AudioRange | None:
    """Return the first run of timed words, with no pause in it, that makes a phrase."""
    times = [
        (word.start_time - offset, word.end_time - offset)
        for word in data.words or ()
        if utils.is_given(word.start_time) and utils.is_given(word.end_time)
    ]
    if not times:
        return None

    run_start, _ = times[0]
    count = 1
    for (_, previous_end), (start, end) in pairwise(times):
        if start - previous_end > _MAX_WORD_GAP:
            run_start = start
            count = 1
            continue
        count += 1
        if count >= _MIN_WORDS and end - run_start >= _MIN_RUN:
            return run_start, end
    return None
