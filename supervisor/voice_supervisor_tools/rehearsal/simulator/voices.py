"""Speech put together from the shipped recordings."""

import json
import re
import tomllib
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from voice_supervisor._notices.clips import SHIPPED

from . import audio
from .audio import RATE, Pcm
from .script import SPEECH, words_of

Voice = Literal["caller", "primary", "backup"]

_SENTENCE_PAUSE = audio.silence(0.15)
_BEEP = (3000 * np.sin(2 * np.pi * 440 * np.arange(RATE // 4) / RATE)).astype(np.int16)


@dataclass(frozen=True, eq=False)
class Clip:
    """A recorded word, or a whole notice."""

    text: str
    source: str
    """A voice, or the name of a notice."""
    pcm: Pcm


@cache
def words(voice: Voice) -> tuple[Clip, ...]:
    """Every word that a voice has recorded, in the script's order."""
    recording = audio.decode((SPEECH / f"{voice}.opus").read_bytes())
    lines = json.loads((SPEECH / "words.json").read_bytes())[voice]
    return tuple(
        Clip(word, voice, recording[start:end])
        for line, spans in lines.items()
        for word, (start, end) in zip(line.split(), spans, strict=True)
    )


@cache
def notices() -> tuple[Clip, ...]:
    texts = tomllib.loads((SHIPPED / "notices.toml").read_text("utf-8"))
    return tuple(
        Clip(text, name, audio.decode((SHIPPED / f"{name}.wav").read_bytes()))
        for name, text in texts.items()
    )


def speak(text: str, voice: Voice) -> Pcm:
    """Say `text` in the longest recorded runs that fit. A word never recorded is a beep."""
    return audio.join([pcm for _, pcm in speak_words(text, voice)])


def speak_words(text: str, voice: Voice) -> list[tuple[str, Pcm]]:
    """The same, as each word with what follows it in `text`, and its audio."""
    clips = words(voice)
    wanted = words_of(text)
    parts: list[Pcm] = []
    while wanted:
        run = max((_run(clips[start:], wanted) for start in range(len(clips))), key=len)
        for clip in run:
            pause = [_SENTENCE_PAUSE] if clip.text.endswith(".") else []
            parts.append(audio.join([clip.pcm, *pause]))
        if not run:
            parts.append(_BEEP)
        del wanted[: len(run) or 1]
    return list(zip(re.findall(r"[\w']+[^\w']*", text), parts, strict=False))


def _run(clips: tuple[Clip, ...], wanted: list[str]) -> tuple[Clip, ...]:
    for count, (clip, word) in enumerate(zip(clips, wanted, strict=False)):
        if words_of(clip.text) != [word]:
            return clips[:count]
    return clips[: len(wanted)]
