"""Renders the recordings that the project ships: the notices, and the simulator's speech.

Run it after changing `notices.toml` or the simulator's `script.toml`. It uses the Piper TTS, which
is not a dependency of the package, so give it an environment of its own:

    python -m venv ~/piper
    ~/piper/bin/pip install piper-tts==1.8.0 onnx huggingface_hub av
    ~/piper/bin/python scripts/render_speech.py
"""

import json
import tomllib
import wave
from itertools import pairwise
from pathlib import Path

import av
import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

PACKAGES = Path(__file__).parent.parent / "supervisor"
NOTICES = PACKAGES / "voice_supervisor" / "_notices" / "audio"
SPEECH = PACKAGES / "voice_supervisor_tools" / "rehearsal" / "simulator" / "speech"
VOICE_REPOSITORY = "rhasspy/piper-voices"

RATE = 24_000
OPUS_BIT_RATE = 32_000

# These are amplitudes, converted from dBFS. The target is in the range of the vendors' voices.
TARGET_RMS = 10 ** (-20 / 20)
MAX_PEAK = 10 ** (-2 / 20)
SILENCE_THRESHOLD = 10 ** (-45 / 20)

FADE_SAMPLES = RATE // 100
SENTENCE_PAUSE = np.zeros(RATE // 5, np.float32)
# Without noise, Piper renders the same audio each time.
DETERMINISTIC = SynthesisConfig(noise_scale=0, noise_w_scale=0)


def load_voice(name):
    """Download and load a Piper voice, such as `en_US-john-medium`."""
    locale, speaker, quality = name.split("-")
    path = f"en/{locale}/{speaker}/{quality}/{name}.onnx"
    model = hf_hub_download(VOICE_REPOSITORY, path)
    config = hf_hub_download(VOICE_REPOSITORY, f"{path}.json")
    return PiperVoice.load(model, config, include_alignments=True)


def render_sentences(voice, text):
    """Yield each sentence's samples, and the offsets at which its second and later words begin."""
    for chunk in voice.synthesize(text, DETERMINISTIC, include_alignments=True):
        samples = resample(chunk.audio_float_array, chunk.sample_rate)

        loud = np.flatnonzero(np.abs(samples) > SILENCE_THRESHOLD)
        start = max(0, loud[0] - FADE_SAMPLES)
        samples = samples[start : loud[-1] + FADE_SAMPLES]
        normalise_and_fade(samples)

        word_starts = []
        position = 0
        for alignment in chunk.phoneme_alignments:
            position += alignment.num_samples
            if alignment.phoneme == " ":
                word_starts.append(int(position * RATE / chunk.sample_rate - start))
        yield samples, word_starts


def normalise_and_fade(samples):
    """Bring the samples to the target level without clipping, and fade both ends, in place."""
    rms = np.sqrt(np.mean(samples**2))
    samples *= min(TARGET_RMS / rms, MAX_PEAK / np.abs(samples).max())
    samples[:FADE_SAMPLES] *= np.linspace(0, 1, FADE_SAMPLES)
    samples[-FADE_SAMPLES:] *= np.linspace(1, 0, FADE_SAMPLES)


def resample(samples, rate):
    """Resample from `rate` to `RATE`. The level changes too, so it must be normalised after."""
    size = round(len(samples) * RATE / rate)
    return np.fft.irfft(np.fft.rfft(samples), size).astype(np.float32)


def to_pcm(parts):
    """Join float samples into little-endian 16-bit PCM."""
    return (np.concatenate(parts) * np.iinfo(np.int16).max).astype("<i2")


def render_notice(voice, text, path):
    """Write one notice as a WAV file, with a pause between its sentences."""
    parts = []
    for samples, _ in render_sentences(voice, text):
        parts += [samples, SENTENCE_PAUSE]

    with wave.open(str(path), "wb") as file:
        file.setnchannels(1)
        file.setsampwidth(2)
        file.setframerate(RATE)
        file.writeframes(to_pcm(parts[:-1]).tobytes())


def render_lines(voice, lines, path):
    """Write the lines to one Opus file, and return each line's words as spans of samples."""
    parts = [SENTENCE_PAUSE]
    offset = len(SENTENCE_PAUSE)
    spans = {}
    for line in lines:
        spans[line] = []
        for samples, word_starts in render_sentences(voice, line):
            edges = [offset + edge for edge in (0, *word_starts, len(samples))]
            spans[line] += pairwise(edges)
            parts += [samples, SENTENCE_PAUSE]
            offset += len(samples) + len(SENTENCE_PAUSE)
        if len(spans[line]) != len(line.split()):
            raise SystemExit(f"Piper runs some words together in {line!r}. Reword it.")

    write_opus(to_pcm(parts), path)
    return spans


def write_opus(pcm, path):
    # `bitexact` keeps random serial numbers out of the file, so that renders are reproducible.
    with av.open(str(path), "w", format="ogg", options={"fflags": "+bitexact"}) as container:
        stream = container.add_stream("libopus", rate=RATE, layout="mono")
        stream.bit_rate = OPUS_BIT_RATE
        frame = av.AudioFrame.from_ndarray(pcm[np.newaxis], format="s16", layout="mono")
        frame.sample_rate = RATE
        frame.pts = 0
        container.mux([*stream.encode(frame), *stream.encode(None)])


def main():
    agent_voice = load_voice("en_US-ljspeech-medium")
    notices = tomllib.loads((NOTICES / "notices.toml").read_text())
    for name, text in notices.items():
        render_notice(agent_voice, text, NOTICES / f"{name}.wav")

    script = tomllib.loads((SPEECH / "script.toml").read_text())
    questions = [turn["question"] for turn in script["turns"]]
    answers = [turn["answer"] for turn in script["turns"]]
    answers.append(script["handoff"])

    spans = {
        "caller": render_lines(load_voice("en_US-john-medium"), questions, SPEECH / "caller.opus"),
        "primary": render_lines(agent_voice, answers, SPEECH / "primary.opus"),
        "backup": render_lines(load_voice("en_GB-cori-high"), answers, SPEECH / "backup.opus"),
    }
    (SPEECH / "words.json").write_text(json.dumps(spans, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
