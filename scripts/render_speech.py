"""Render the shipped recordings again: the notices, and the simulator's speech.

Run it in an environment of its own, since Piper is not a dependency of the package:

    python -m venv /tmp/piper
    /tmp/piper/bin/pip install piper-tts==1.8.0 onnx huggingface_hub av
    /tmp/piper/bin/python scripts/render_speech.py
"""

import json
import tomllib
import wave
from itertools import accumulate, pairwise
from pathlib import Path

import av
import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

PACKAGES = Path(__file__).parent.parent / "supervisor"
NOTICES = PACKAGES / "voice_supervisor" / "_notices" / "audio"
SPEECH = PACKAGES / "voice_supervisor_tools" / "rehearsal" / "simulator" / "speech"

RATE = 24_000
LEVEL = 10 ** (-20 / 20)  # RMS, in the range of the vendors' voices
PEAK = 10 ** (-2 / 20)
SILENCE = 10 ** (-45 / 20)
FADE = RATE // 100
PAUSE = np.zeros(RATE // 5, np.float32)
REPEATABLE = SynthesisConfig(noise_scale=0, noise_w_scale=0)


def load(name):
    locale, speaker, quality = name.split("-")
    path = f"en/{locale}/{speaker}/{quality}/{name}.onnx"
    model, config = (hf_hub_download("rhasspy/piper-voices", path + end) for end in ("", ".json"))
    return PiperVoice.load(model, config, include_alignments=True)


def sentences(voice, text):
    """Yield each sentence's samples, and the offsets at which its second and later words begin."""
    for chunk in voice.synthesize(text, REPEATABLE, include_alignments=True):
        samples = resample(chunk.audio_float_array, chunk.sample_rate)
        loud = np.flatnonzero(np.abs(samples) > SILENCE)
        start = max(0, loud[0] - FADE)
        samples = samples[start : loud[-1] + FADE]
        samples *= min(LEVEL / np.sqrt(np.mean(samples**2)), PEAK / np.abs(samples).max())
        samples[:FADE] *= np.linspace(0, 1, FADE)
        samples[-FADE:] *= np.linspace(1, 0, FADE)

        phonemes = chunk.phoneme_alignments
        ends = accumulate(phoneme.num_samples for phoneme in phonemes)
        breaks = [end for each, end in zip(phonemes, ends, strict=True) if each.phoneme == " "]
        yield samples, [int(end * RATE / chunk.sample_rate - start) for end in breaks]


def resample(samples, rate):
    size = round(len(samples) * RATE / rate)
    return np.fft.irfft(np.fft.rfft(samples), size).astype(np.float32)


def to_pcm(parts):
    return (np.concatenate(parts) * 32767).astype("<i2")


def render_notice(voice, text, path):
    parts = [part for samples, _ in sentences(voice, text) for part in (samples, PAUSE)]
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(to_pcm(parts[:-1]).tobytes())


def render_lines(voice, lines, path):
    """Write the lines to one Opus file, and return the span of samples that each word has."""
    parts = [PAUSE]
    index = {}
    offset = len(PAUSE)
    for line in lines:
        index[line] = []
        for samples, breaks in sentences(voice, line):
            edges = [offset + edge for edge in (0, *breaks, len(samples))]
            index[line] += pairwise(edges)
            parts += [samples, PAUSE]
            offset += len(samples) + len(PAUSE)
        if len(index[line]) != len(line.split()):
            raise SystemExit(f"Piper runs some words together in {line!r}. Reword it.")

    with av.open(str(path), "w", format="ogg", options={"fflags": "+bitexact"}) as container:
        stream = container.add_stream("libopus", rate=RATE, layout="mono")
        stream.bit_rate = 32_000
        frame = av.AudioFrame.from_ndarray(to_pcm(parts)[None], format="s16", layout="mono")
        frame.sample_rate = RATE
        frame.pts = 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return index


def main():
    agent = load("en_US-ljspeech-medium")
    for name, text in tomllib.loads((NOTICES / "notices.toml").read_text()).items():
        render_notice(agent, text, NOTICES / f"{name}.wav")

    script = tomllib.loads((SPEECH / "script.toml").read_text())
    questions = [turn["question"] for turn in script["turns"]]
    answers = [*(turn["answer"] for turn in script["turns"]), script["handoff"]]
    parts = {
        "caller": (load("en_US-john-medium"), questions),
        "primary": (agent, answers),
        "backup": (load("en_GB-cori-high"), answers),
    }
    index = {name: render_lines(*part, SPEECH / f"{name}.opus") for name, part in parts.items()}
    (SPEECH / "words.json").write_text(json.dumps(index, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
