"""`local/whisper`, on faster-whisper."""

import asyncio
import re
from typing import Any

from livekit import rtc
from livekit.agents import NOT_GIVEN, APIConnectOptions, LanguageCode, NotGivenOr, stt, utils

from voice_supervisor.plugin_api.vendor import MisnamedProvider, resample

from ._child import LANGUAGE
from ._engine import ADDRESS, DEFAULT_MAX_CALLS, DEFAULT_THREADS, Engine, OnDevice
from ._files import InFolder, OnHub, model_name, require_extra, user_folder

DEFAULT_LANGUAGE = "en"

_SAMPLE_RATE = 16000
_SIZE = re.compile(r"(tiny|base|small|medium)(\.en)?|large-v[123]")
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_NEEDED = ("model.bin", "config.json", "tokenizer.json", "vocabulary.*")


def files_for(model: str, folder: str | None, language: str) -> InFolder | OnHub:
    name = model_name(model, "whisper")
    if folder:
        return InFolder(user_folder(folder), _NEEDED)
    is_english = LanguageCode(language).language == "en"
    name = name or ("base.en" if is_english else "base")
    if not (_SIZE.fullmatch(name) or _REPOSITORY.fullmatch(name)):
        raise MisnamedProvider(
            "name a size such as local/whisper/small.en, a repository as "
            "local/whisper/owner/name, or add folder="
        )
    if name.endswith(".en") and not is_english:
        raise MisnamedProvider(f"{name} knows only English; remove .en from its name")
    return OnHub(
        engine="whisper",
        name=name,
        repository=name if "/" in name else f"Systran/faster-whisper-{name}",
        needed=_NEEDED,
        optional=("preprocessor_config.json",),
    )


class STT(OnDevice, stt.STT[Any]):
    base_url = ADDRESS

    def __init__(
        self,
        *,
        model: str = "whisper",
        folder: str | None = None,
        language: str = DEFAULT_LANGUAGE,
        threads: int = DEFAULT_THREADS,
        max_calls: int = DEFAULT_MAX_CALLS,
    ) -> None:
        self.language = LanguageCode(language)
        if not re.fullmatch("[a-z]{2,3}", self.language.language):
            raise MisnamedProvider("option language must be a code such as en or pt-BR")
        files = files_for(model, folder, language)
        path = files.find()
        self._engine = Engine("whisper", max_calls=max_calls, threads=threads, path=str(path))
        require_extra("whisper")
        self._model = f"whisper/{files.name if isinstance(files, OnHub) else path.name}"
        self.only_language = "en" if self._model.endswith(".en") else None
        super().__init__(capabilities=stt.STTCapabilities(streaming=False, interim_results=False))

    def update_options(self, *, language: str) -> None:
        self.language = LanguageCode(language)

    async def _recognize_impl(
        self,
        buffer: utils.AudioBuffer,
        *,
        language: NotGivenOr[str] = NOT_GIVEN,
        conn_options: APIConnectOptions,
    ) -> stt.SpeechEvent:
        spoken = LanguageCode(language) if language else self.language
        audio = await asyncio.to_thread(resample, rtc.combine_audio_frames(buffer), _SAMPLE_RATE)
        request = LANGUAGE.pack(spoken.language.encode()) + audio.data.tobytes()
        text = await self._engine.ask(request, conn_options.timeout)
        return stt.SpeechEvent(
            stt.SpeechEventType.FINAL_TRANSCRIPT,
            request_id=utils.shortuuid(),
            alternatives=[stt.SpeechData(spoken, text.decode())],
        )
