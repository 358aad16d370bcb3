"""The LiveKit plugin: its options and its socket."""

import asyncio
import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

from livekit.agents import (
    DEFAULT_API_CONNECT_OPTIONS,
    NOT_GIVEN,
    APIConnectOptions,
    NotGivenOr,
    tts,
    utils,
)

from voice_supervisor.plugin_api.vendor import is_proofreading, log

from ._reading import passages, read_aloud
from ._requests import RATE, Options
from ._socket import Socket

_MODEL = "gpt-realtime-2.1-mini"
_BASE_URL = "https://api.openai.com/v1"


class TTS(tts.TTS[Any]):
    """Takes the options of LiveKit's `openai.TTS`, whose place it has as the default.

    Args:
        instructions: How to speak, such as "Calm and unhurried".
        response_format: Ignored, since the Realtime API is always asked for PCM.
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
        self._opts = Options(model, voice, speed, instructions, base_url, api_key)
        self._socket: Socket | None = None
        self._sockets: set[Socket] = set()  # with those that are finishing a sentence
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
        with suppress(RuntimeError):  # there is no event loop yet
            self._socket_for(self._opts)

    async def aclose(self) -> None:
        sockets = list(self._sockets)
        for socket in sockets:
            socket.close()
        if sockets:
            await asyncio.wait([socket.task for socket in sockets])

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
        options = self._options
        timeout = self._conn_options.timeout
        tokens_in = 0
        tokens_out = 0
        for text in passages(self.input_text):
            socket = self._voice._socket_for(options)
            used = await read_aloud(
                socket, options, text, output_emitter.push, timeout, is_checked=self._is_checked
            )
            tokens_in = tokens_in + used[0]
            tokens_out = tokens_out + used[1]
        self._set_token_usage(input_tokens=tokens_in, output_tokens=tokens_out)
        self._voice._note_adjustments(options)
        output_emitter.flush()
