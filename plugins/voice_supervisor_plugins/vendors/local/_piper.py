"""`local/piper`. Piper's code is GPL, and only the child process imports it."""

import glob
import json
import re
from pathlib import Path
from typing import Any

from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, APIConnectOptions, tts, utils

from voice_supervisor.plugin_api.vendor import MisnamedProvider, UnavailableProvider

from ._engine import ADDRESS, DEFAULT_MAX_CALLS, DEFAULT_THREADS, Engine, OnDevice
from ._files import InFolder, OnHub, model_name, require_extra, user_folder

_DEFAULT_VOICE = "en_US-ljspeech-medium"
_VOICE = re.compile(r"(([a-z]{2,3})_[A-Z]{2})-(\w+)-(x_low|low|medium|high)")


def files_for(model: str, folder: str | None) -> InFolder | OnHub:
    name = model_name(model, "piper").removesuffix(".onnx")
    if folder:
        path = user_folder(folder)
        voices = [name] if name else sorted(file.stem for file in path.glob("*.onnx"))
        if len(voices) > 1:
            raise MisnamedProvider(f"{path} has several voices; write local/piper/{voices[0]}")
        stem = glob.escape(voices[0]) if voices else "*"
        return InFolder(path, (f"{stem}.onnx", f"{stem}.onnx.json"))
    name = name or _DEFAULT_VOICE
    if not (parts := _VOICE.fullmatch(name)):
        raise MisnamedProvider(f"name a voice such as local/piper/{_DEFAULT_VOICE}, or add folder=")
    locale, language, speaker, quality = parts.groups()
    return OnHub(
        engine="piper",
        name=name,
        repository="rhasspy/piper-voices",
        subfolder=f"{language}/{locale}/{speaker}/{quality}",
        needed=(f"{name}.onnx", f"{name}.onnx.json"),
    )


class TTS(OnDevice, tts.TTS[Any]):
    base_url = ADDRESS

    def __init__(
        self,
        *,
        model: str = "piper",
        folder: str | None = None,
        speaker: int | None = None,
        speed: float = 1.0,
        threads: int = DEFAULT_THREADS,
        max_calls: int = DEFAULT_MAX_CALLS,
    ) -> None:
        if not 0.25 <= speed <= 4:
            raise MisnamedProvider("option speed must be from 0.25 to 4")
        files = files_for(model, folder)
        voice = next(files.find().glob(files.needed[0]))
        sample_rate, speakers = _read_config(Path(f"{voice}.json"))
        if speaker is not None and not 0 <= speaker < speakers:
            raise MisnamedProvider(f"option speaker must be from 0 to {speakers - 1}")
        self._engine = Engine(
            "piper",
            max_calls=max_calls,
            threads=threads,
            path=str(voice),
            speaker=speaker if speakers > 1 else None,
            speed=speed,
        )
        require_extra("piper")
        self._model = f"piper/{voice.stem}"
        named = _VOICE.fullmatch(voice.stem)
        self.language = self.only_language = named[2] if named else None
        super().__init__(
            capabilities=tts.TTSCapabilities(streaming=False),
            sample_rate=sample_rate,
            num_channels=1,
        )

    def synthesize(
        self, text: str, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.ChunkedStream:
        return _Speech(tts=self, input_text=text, conn_options=conn_options)


class _Speech(tts.ChunkedStream):
    _tts: TTS

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        text = self.input_text.encode(errors="ignore")
        audio = await self._tts._engine.ask(text, self._conn_options.timeout)
        output_emitter.initialize(
            request_id=utils.shortuuid(),
            sample_rate=self._tts.sample_rate,
            num_channels=1,
            mime_type="audio/pcm",
        )
        output_emitter.push(audio)


def _read_config(path: Path) -> tuple[int, int]:
    """The sample rate, and the number of speakers."""
    try:
        config = json.loads(path.read_bytes())
        sample_rate = int(config["audio"]["sample_rate"])
        speakers = int(config["num_speakers"])
    except (OSError, ValueError, LookupError, TypeError):
        raise UnavailableProvider(f"{path} is not a Piper voice's file; fetch it again") from None
    if config.get("phoneme_type", "espeak") not in ("espeak", "text"):
        # These need further packages, and some download a model at their first word.
        raise UnavailableProvider("this voice needs a phonemizer of its own; name an espeak voice")
    return sample_rate, speakers
