"""The LiveKit plugin: its options, its socket, and its way out on a server with no Realtime API."""

import asyncio
import os
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from livekit.agents import (
    DEFAULT_API_CONNECT_OPTIONS,
    NOT_GIVEN,
    APIConnectOptions,
    APIStatusError,
    NotGivenOr,
    tts,
    utils,
)
from livekit.plugins import openai

from voice_supervisor.plugin_api.vendor import is_proofreading, log

from ._errors import Refusal
from ._reading import passages, read_aloud
from ._requests import RATE, Options
from ._socket import Socket

_MODEL = "gpt-realtime-2.1-mini"
_SPEECH_MODEL = "gpt-4o-mini-tts"
_BASE_URL = "https://api.openai.com/v1"


class TTS(tts.TTS[Any]):
    """Takes the options of LiveKit's `openai.TTS`, whose place it has as the default.

    Settings that named no model may point at a server that has only the Speech API. So if a server
    other than OpenAI's has no Realtime API for the default model, it is asked as it was before.

    Args:
        instructions: How to speak, such as "Calm and unhurried".
        response_format: Only for such a server. The Realtime API sends PCM.
    """

    def __init__(
        self,
        *,
        model: str = _MODEL,
        voice: str = "ash",
        speed: float = 1.0,
        instructions: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        response_format: str | None = None,
    ) -> None:
        super().__init__(
            capabilities=tts.TTSCapabilities(streaming=False), sample_rate=RATE, num_channels=1
        )
        if not (api_key := api_key or os.getenv("OPENAI_API_KEY")):
            raise ValueError("OPENAI_API_KEY is not set")
        base_url = base_url or os.getenv("OPENAI_BASE_URL") or _BASE_URL
        self._opts = Options(model, voice, speed, instructions, response_format, base_url, api_key)
        self._socket: Socket | None = None
        self._sockets: set[Socket] = set()  # with those that are finishing a sentence
        self._speech: openai.TTS | None = None
        self._lacks_realtime = False
        self._adjusted: tuple[str, float] | None = None

    @property
    def model(self) -> str:
        return self._opts.model

    @property
    def provider(self) -> str:
        return "openai"

    def update_options(
        self,
        *,
        model: NotGivenOr[str] = NOT_GIVEN,
        voice: NotGivenOr[str] = NOT_GIVEN,
        speed: NotGivenOr[float] = NOT_GIVEN,
        instructions: NotGivenOr[str] = NOT_GIVEN,
    ) -> None:
        changes: dict[str, Any] = {
            "model": model, "voice": voice, "speed": speed, "instructions": instructions,
        }  # fmt: skip
        self._opts = replace(self._opts, **{k: v for k, v in changes.items() if utils.is_given(v)})

    def synthesize(
        self, text: str, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.ChunkedStream:
        return _Stream(self, text, conn_options)

    def prewarm(self) -> None:
        if self._uses_speech_api(self._opts):
            self._speech_api(self._opts).prewarm()
        else:
            with suppress(RuntimeError):  # there is no event loop yet
                self._socket_for(self._opts)

    async def aclose(self) -> None:
        sockets = list(self._sockets)
        speech = self._speech
        self._speech = None
        for socket in sockets:
            socket.close()
        if sockets:
            await asyncio.wait([socket.task for socket in sockets])
        if speech:
            await speech.aclose()

    def _socket_for(self, options: Options) -> Socket:
        if self._socket and not self._socket.task.done():
            if self._socket.suits(options):
                return self._socket
            self._socket.retire()
        self._socket = socket = Socket(options)
        self._sockets.add(socket)
        socket.task.add_done_callback(lambda _: self._sockets.discard(socket))
        return socket

    def _note_adjustments(self, options: Options) -> None:
        used = options.realtime_voice, options.realtime_speed
        if used not in ((options.voice, options.speed), self._adjusted):
            self._adjusted = used
            log.warning("voice_options_adjusted", model=options.model, voice=used[0], speed=used[1])

    def _uses_speech_api(self, options: Options) -> bool:
        if options.model == _MODEL:
            return self._lacks_realtime
        return not options.model.startswith("gpt-realtime")  # after `update_options`

    def _speech_api(self, options: Options) -> openai.TTS:
        self._speech = self._speech or openai.TTS(
            base_url=options.base_url,
            api_key=options.api_key,
            response_format=options.response_format or NOT_GIVEN,
        )
        self._speech.update_options(
            model=_SPEECH_MODEL if options.model == _MODEL else options.model,
            voice=options.voice,
            speed=options.speed,
            instructions=options.instructions or "",
        )
        return self._speech


class _Stream(tts.ChunkedStream):
    def __init__(self, voice: TTS, text: str, conn_options: APIConnectOptions) -> None:
        super().__init__(tts=voice, input_text=text, conn_options=conn_options)
        self._voice = voice
        self._options = voice._opts
        self._is_checked = is_proofreading()

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        output_emitter.initialize(
            request_id=utils.shortuuid(), sample_rate=RATE, num_channels=1, mime_type="audio/pcm"
        )
        if self._voice._uses_speech_api(self._options):
            await self._by_speech_api(output_emitter)
        else:
            try:
                await self._by_realtime_api(output_emitter)
            except Refusal as refusal:
                await self._after(refusal, output_emitter)
        output_emitter.flush()

    async def _by_realtime_api(self, emitter: tts.AudioEmitter) -> None:
        options = self._options
        timeout = self._conn_options.timeout
        tokens_in = 0
        tokens_out = 0
        for text in passages(self.input_text):
            socket = self._voice._socket_for(options)
            used = await read_aloud(
                socket, options, text, emitter.push, timeout, is_checked=self._is_checked
            )
            tokens_in = tokens_in + used[0]
            tokens_out = tokens_out + used[1]
        self._set_token_usage(input_tokens=tokens_in, output_tokens=tokens_out)
        self._voice._note_adjustments(options)

    async def _by_speech_api(self, emitter: tts.AudioEmitter) -> None:
        once = replace(self._conn_options, max_retry=0)
        speech = self._voice._speech_api(self._options)
        async with speech.synthesize(self.input_text, conn_options=once) as stream:
            async for audio in stream:
                emitter.push(audio.frame.data.tobytes())

    async def _after(self, refusal: Refusal, emitter: tts.AudioEmitter) -> None:
        host = urlsplit(self._options.base_url).hostname or ""
        is_openai = host.endswith(".openai.com")
        if is_openai or self._options.model != _MODEL or not refusal.may_lack_the_api:
            raise refusal
        try:
            await self._by_speech_api(emitter)
        except APIStatusError as error:
            if error.status_code == 404:  # it has neither, and the first was the one asked for
                raise refusal from None
            raise
        if not self._voice._lacks_realtime:
            self._voice._lacks_realtime = True
            log.warning("voice_uses_speech_api", host=host, model=_SPEECH_MODEL)
