"""Keeps a VAD stream running on the caller's audio, and replaces one that raises or freezes.

It is the session's own while that hears the same audio, and otherwise one of ours.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from livekit import rtc
from livekit.agents import utils, vad

from voice_supervisor._base.log import log_own_failure
from voice_supervisor._providers.streams import StreamCloser

from .caller_audio import CallerAudio
from .session_vad import Loan, SessionVad

_LOOK_EVERY = 1.0
_BACKLOG = 0.5
_TRIES = 3
_PROVEN_AFTER = 5.0  # seconds of audio
_PAUSE = 0.25
_REST = 10.0


class VadRunner:
    def __init__(
        self,
        model: vad.VAD,
        audio: CallerAudio,
        streams: StreamCloser,
        find_shared: Callable[[], vad.VADStream | None],
        on_break: Callable[[], None],
    ) -> None:
        self.error: Exception | None = None
        """Set while rebuilding it has not helped."""
        self._model = model
        self._audio = audio
        self._streams = streams
        self._on_break = on_break
        self._find_shared = find_shared
        self._stream: vad.VADStream | None = None
        self._shared: SessionVad | None = None
        self._loan: Loan | None = None
        self._reports_progress = False  # only such a VAD can be seen to freeze
        self._failures = 0

    def push(self, frame: rtc.AudioFrame) -> None:
        if self._shared:
            self._shared.match(frame)
        self._feed(frame)

    def end_input(self) -> None:
        if self._shared:
            self._shared.part()
        if self._stream:
            with suppress(RuntimeError):
                self._stream.end_input()

    async def run(self) -> None:
        """Returns when the input has ended."""
        try:
            await self._keep_running()
        finally:
            if self._shared:  # it outlives our stream, which push-to-talk replaces at every turn
                self._shared.close()

    async def _keep_running(self) -> None:
        start = self._audio.replay_buffer.start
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

    def _feed(self, frame: rtc.AudioFrame) -> None:
        if self._stream:
            with suppress(RuntimeError):  # it has ended, which its reader will find
                self._stream.push_frame(frame)

    async def _examine(self, start: float) -> Exception | None:
        """Goes from our stream to the session's and back, and says what broke either."""
        try:
            while not (error := await self._run_own(start)) and self._loan:
                if error := await self._watch(self._loan):
                    break
                self._loan, start = None, self._audio.rewind()
            return error
        finally:
            if self._loan:
                self._loan.cancel()
                self._loan = None

    async def _run_own(self, start: float) -> Exception | None:
        audio = self._audio
        try:
            self._stream = stream = self._model.stream()
        except Exception as error:
            return error
        reading = asyncio.create_task(self._read(stream, start))
        try:
            for frame in audio.replay_buffer.between(start, audio.replay_buffer.end):
                self._feed(frame)
            if audio.is_input_over:
                self.end_input()
            return await self._watch(reading)
        finally:
            self._stream = None
            self._streams.close(stream)
            await utils.aio.cancel_and_wait(reading)

    async def _watch(self, reading: Loan) -> Exception | None:
        audio = self._audio
        stuck_at = None
        while not (await asyncio.wait([reading], timeout=_LOOK_EVERY))[0]:
            # Twice, since a busy event loop also leaves a backlog.
            if audio.examined == stuck_at:
                return TimeoutError("the VAD has stopped examining audio")
            # One that has never said a thing may only be terse, so it is not given up on.
            is_mute = audio.is_tracked is None and self._failures < _TRIES - 1
            may_be_frozen = self._is_behind and (self._reports_progress or is_mute)
            stuck_at = audio.examined if may_be_frozen else None
        return await reading

    @property
    def _is_behind(self) -> bool:
        return self._audio.replay_buffer.end - self._audio.examined > _BACKLOG

    def _borrow(self) -> None:
        """Only in a quiet moment, when neither stream is in the middle of a verdict."""
        audio = self._audio
        shared = self._shared
        stream = self._find_shared()
        if stream and not (shared and shared.stream is stream):
            if shared:
                shared.close()
            self._shared = SessionVad(stream)
        elif stream and shared and shared.is_settled and not audio.spans.speaking:
            audio.examined = audio.replay_buffer.end - shared.backlog
            self._loan = shared.lend(audio.hear)

    async def _read(self, stream: vad.VADStream, start: float) -> Exception | None:
        """Until the stream ends, or the session's can take its place."""
        while not self._loan:
            try:
                event = await anext(stream)
            except StopAsyncIteration:
                return None if self._audio.is_input_over else EOFError("the VAD's stream ended")
            except Exception as error:
                return error
            self._audio.hear(event)
            self._reports_progress |= self._audio.examined > start
            if self._failures and self._audio.position > start + _PROVEN_AFTER:
                self._failures = 0
                self.error = None
            if self._audio.is_tracked and not (self._failures or self._is_behind):
                self._borrow()
        return None
