"""Finds the part of a transcribed utterance that surely holds words, to be the control phrase.

A noise beside the words must not be taken for them, or a healthy provider would fail on it.
"""

from itertools import pairwise

from livekit.agents import stt, utils

from voice_supervisor_policies.claims import count_words

_FEWEST_WORDS = 3  # a model may invent one or two for a noise
_ENOUGH = 0.7  # seconds
_LONGEST = 2.0  # seconds. In more, there is room for a noise as long as the phrase
_SLOWEST_SPEECH = 2.5  # words a second
_WIDEST_GAP = 0.3

Range = tuple[float, float]


def spoken_range(data: stt.SpeechData, offset: float, voiced: Range) -> Range | None:
    """`offset` is the audio's start on the clock of `data`, and `voiced` is the VAD's range."""
    times = [
        (word.start_time - offset, word.end_time - offset)
        for word in data.words or ()
        if utils.is_given(word.start_time) and utils.is_given(word.end_time)
    ]
    first = 0
    for last, (before, word) in enumerate(pairwise(times), 1):
        if word[0] - before[1] > _WIDEST_GAP:
            first = last
        elif last - first + 1 >= _FEWEST_WORDS and word[1] - times[first][0] >= _ENOUGH:
            start = times[first][0]
            if voiced[0] - _WIDEST_GAP <= start and word[1] <= voiced[1] + _WIDEST_GAP:
                return start, word[1]
            break
    return voiced if _is_full_of_words(data.text, voiced[1] - voiced[0]) else None


def _is_full_of_words(text: str, seconds: float) -> bool:
    if seconds > _LONGEST:
        return False
    return count_words(text) >= max(_FEWEST_WORDS, _SLOWEST_SPEECH * seconds)
