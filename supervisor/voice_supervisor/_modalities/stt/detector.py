"""Keeps a VAD stream running on the caller's audio, and replaces one that raises or freezes."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from livekit import rtc
from livekit.agents import utils, vad

from voice_supervisor._base.log import log_own_failure
from voice_supervisor._providers.streams import Streams

from .caller_audio import CallerAudio

_LOOK_EVERY = 1.0
_BACKLOG = 0.5
_TRIES = 3
_PROVEN_AFTER = 5.0  # seconds of audio
_PAUSE, _REST = 0.25, 10.0


class Detector:
    def __init__(
        self, model: vad.VAD, audio: CallerAudio, streams: Streams, on_break: Callable[[], None]
    ) -> None:
        self.error: Exception | None = None
        """Set while rebuilding it has not helped."""
        self._model, self._audio, self._streams, self._on_break = model, audio, streams, on_break
        self._stream: vad.VADStream | None = None
        self._reports_progress = False  # only such a VAD can be seen to freeze
        self._failures = 0

    def push(self, frame: rtc.AudioFrame) -> None:
        if self._stream:
            with suppress(RuntimeError):  # it has ended, which its reader will find
                self._stream.push_frame(frame)

    def end_input(self) -> None:
        if self._stream:
            with suppress(RuntimeError):
                self._stream.end_input()

    async def run(self) -> None:
        """Returns when the input has ended."""
        start = self._audio.tape.start
        while error := await self._examine(start):
            log_own_failure("vad", error)
            self._failures += 1
            self.error = error if self._failures >= _TRIES else None
            if self._audio.is_input_over:
                break
            if self.error:
                self._audio.lose_track()
                self._on_break()
            await asyncio.sleep(_REST if self.error else _PAUSE * self._failures)
            self._on_break()  # the tape has kept what was said meanwhile
            start = self._audio.rewind()
        self._audio.end()

    async def _examine(self, start: float) -> Exception | None:
        """Runs one stream, and says what broke it."""
        audio = self._audio
        try:
            self._stream = stream = self._model.stream()
        except Exception as error:
            return error
        reading = asyncio.create_task(self._read(stream, start))
        try:
            for frame in audio.tape.between(start, audio.tape.end):
                self.push(frame)
            if audio.is_input_over:
                self.end_input()
            stuck_at = None
            while not (await asyncio.wait([reading], timeout=_LOOK_EVERY))[0]:
                # Twice, since a busy event loop also leaves a backlog.
                if audio.examined == stuck_at:
                    return TimeoutError("the VAD has stopped examining audio")
                # One that has never said a thing may only be terse, so it is not given up on.
                is_mute = audio.is_tracked is None and self._failures < _TRIES - 1
                is_behind = audio.tape.end - audio.examined > _BACKLOG
                may_be_frozen = is_behind and (self._reports_progress or is_mute)
                stuck_at = audio.examined if may_be_frozen else None
            return await reading
        finally:
            self._stream = None
            self._streams.close(stream)
            await utils.aio.cancel_and_wait(reading)

    async def _read(self, stream: vad.VADStream, start: float) -> Exception | None:
        while True:
            try:
                event = await anext(stream)
            except StopAsyncIteration:
                return None if self._audio.is_input_over else EOFError("the VAD's stream ended")
            except Exception as error:
                return error
            self._audio.hear(event)
            self._reports_progress |= self._audio.examined > start
            if self._failures and self._audio.position > start + _PROVEN_AFTER:
                self._failures, self.error = 0, None
