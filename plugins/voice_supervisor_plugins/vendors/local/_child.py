"""The program that holds one model. It imports nothing of ours, so that it starts quickly.

A message is a header and then its bytes. The program answers once when the model has loaded, and
once for each request. It ends when its input does, so it cannot outlive its call.
"""

# mypy: disable-error-code="import-not-found, import-untyped"

import json
import os
import signal
import struct
import sys
from collections.abc import Callable
from pathlib import Path

HEADER = struct.Struct("<?I")
"""Whether all is well, and the length of what follows."""
LANGUAGE = struct.Struct("8s")
"""Comes before the audio in a request to Whisper."""

Model = Callable[[bytes], bytes]

_SURELY_NO_SPEECH = 0.8


def piper(*, path: str, threads: int, speaker: int | None, speed: float) -> Model:
    """From text to 16-bit audio."""
    import onnxruntime
    from piper import PiperConfig, PiperVoice, SynthesisConfig

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_cpu_mem_arena = False  # it would keep the memory of the longest sentence
    config = PiperConfig.from_dict(json.loads(Path(f"{path}.json").read_bytes()))
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    voice = PiperVoice(session=session, config=config)
    style = SynthesisConfig(speaker_id=speaker, length_scale=config.length_scale / speed)

    def speak(request: bytes) -> bytes:
        text = request.decode().replace("[", "(").replace("]", ")")  # [[these]] would be phonemes
        return b"".join(chunk.audio_int16_bytes for chunk in voice.synthesize(text, style))

    return speak


def whisper(*, path: str, threads: int) -> Model:
    """From a language and 16-bit audio at 16 kHz, to text."""
    import numpy as np
    from faster_whisper import WhisperModel

    model = WhisperModel(path, device="cpu", compute_type="int8", cpu_threads=threads)

    def transcribe(request: bytes) -> bytes:
        samples = np.frombuffer(request, np.int16, offset=LANGUAGE.size)
        segments, _ = model.transcribe(
            samples.astype(np.float32) / 32768,
            language=request[: LANGUAGE.size].rstrip(b"\0").decode(),
            vad_filter=True,  # Whisper finds words in noise, so it is given only speech
            beam_size=1,
            temperature=0,  # a second pass would take too long
            without_timestamps=True,
            condition_on_previous_text=False,
        )
        heard = (segment.text for segment in segments if segment.no_speech_prob < _SURELY_NO_SPEECH)
        return "".join(heard).strip().encode()

    return transcribe


def main(engine: str, options: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # a worker that is draining still has calls
        signal.signal(number, signal.SIG_IGN)
    requests = sys.stdin.buffer
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not pass for an answer

    def answer(is_well: bool, data: bytes) -> None:
        answers.write(HEADER.pack(is_well, len(data)) + data)
        answers.flush()

    loaders: dict[str, Callable[..., Model]] = {"piper": piper, "whisper": whisper}
    try:
        model = loaders[engine](**json.loads(options))
    except Exception as error:
        answer(False, " ".join(f"{type(error).__name__}: {error}".split())[:300].encode())
        return
    answer(True, b"")
    while header := requests.read(HEADER.size):
        request = requests.read(HEADER.unpack(header)[1])
        try:
            answer(True, model(request))
        except Exception as error:
            answer(False, type(error).__name__.encode())  # its message may quote the caller


if __name__ == "__main__":
    main(*sys.argv[1:])
