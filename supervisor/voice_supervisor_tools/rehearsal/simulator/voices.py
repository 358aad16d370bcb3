"""The simulator's speech synthesis, which joins recorded words together.

There are three recorded voices: the caller's, and one for each simulated vendor. Each has recorded
only its own lines of the script. A word that it has not recorded comes out as a beep.

A *notice* is a recording that the supervisor plays when providers fail.
"""

import json
import re
import tomllib
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from voice_supervisor._notices.clips import SHIPPED_FOLDER

from . import audio
from .audio import RATE, Pcm
from .script import SPEECH, words_of

Voice = Literal["caller", "primary", "backup"]

_SENTENCE_PAUSE = audio.silence(0.15)
# A quarter of a second at 440 Hz.
_BEEP = (3000 * np.sin(2 * np.pi * 440 * np.arange(RATE // 4) / RATE)).astype(np.int16)
_WORD_AND_SEPARATOR = re.compile(r"[\w']+[^\w']*")


@dataclass(frozen=True, eq=False)
class Clip:
    """A recorded word, or a whole notice."""

    text: str
    source: str
    """The voice that spoke the word, or the name of the notice."""
    pcm: Pcm


@cache
def words(voice: Voice) -> tuple[Clip, ...]:
    """Return every word that a voice has recorded, in the script's order."""
    recording = audio.decode((SPEECH / f"{voice}.opus").read_bytes())
    spans_by_line = json.loads((SPEECH / "words.json").read_bytes())[voice]

    clips = []
    for line, spans in spans_by_line.items():
        for word, (start, end) in zip(line.split(), spans, strict=True):
            clips.append(Clip(word, voice, recording[start:end]))
    return tuple(clips)


@cache
def notices() -> tuple[Clip, ...]:
    """Return the notices that the supervisor ships with."""
    texts = tomllib.loads((SHIPPED_FOLDER / "notices.toml").read_text("utf-8"))
    return tuple(
        Clip(text, name, audio.decode((SHIPPED_FOLDER / f"{name}.wav").read_bytes()))
        for name, text in texts.items()
    )


def speak(text: str, voice: Voice) -> Pcm:
    """Return the audio of `text` in a voice."""
    return audio.join([pcm for _, pcm in speak_words(text, voice)])


def speak_words(text: str, voice: Voice) -> list[tuple[str, Pcm]]:
    """Return each word of `text`, with the punctuation and space after it, and its audio.

    Words are taken in the longest recorded runs that fit, so a scripted line sounds as recorded.
    """
    clips = words(voice)
    remaining = words_of(text)
    word_audio: list[Pcm] = []

    while remaining:
        runs = (_matching_prefix(clips[start:], remaining) for start in range(len(clips)))
        longest_run = max(runs, key=len)
        if longest_run:
            word_audio += [_with_pause(clip) for clip in longest_run]
            del remaining[: len(longest_run)]
        else:
            word_audio.append(_BEEP)
            del remaining[0]

    return list(zip(_WORD_AND_SEPARATOR.findall(text), word_audio, strict=False))


def _matching_prefix(clips: tuple[Clip, ...], wanted: list[str]) -> tuple[Clip, ...]:
    """Return the leading clips, for as long as they say the wanted words in order."""
    for count, (clip, word) in enumerate(zip(clips, wanted, strict=False)):
        if words_of(clip.text) != [word]:
            return clips[:count]
    return clips[: len(wanted)]


def _with_pause(clip: Clip) -> Pcm:
    """Return a copy of a word's audio, followed by a pause if the word ends a sentence."""
    pause = [_SENTENCE_PAUSE] if clip.text.endswith(".") else []
    return audio.join([clip.pcm, *pause])
