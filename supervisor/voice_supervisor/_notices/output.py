"""An audio output that can slip a recording in between the agent's own words.

`session.say()` would queue a notice behind the very reply that is late. This sits below the
session, its transcripts and its history, so a reply stays pending while a notice plays, and none
of them ever learns of the notice.
"""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress

from livekit import rtc
from livekit.agents.voice import io

from voice_supervisor._base.audio import excerpt, faded_out
from voice_supervisor._base.tasks import now
from voice_supervisor._livekit.required import is_playing

# paced, because inside a reply it cannot be taken back
_CHUNK = 0.05
_LEAD = 0.2
_PLAYOUT_DEADLINE = 2.0


class NoticeOutput(io.AudioOutput):
    def __init__(self, sink: io.AudioOutput, on_sound: Callable[[], None]) -> None:
        capabilities = io.AudioOutputCapabilities(pause=True)
        super().__init__(label="Notices", capabilities=capabilities, next_in_chain=sink)
        assert self.next_in_chain is not None
        # LiveKit may put a proxy between
        self._sink = self.next_in_chain
        self._speaker = sink
        self._on_sound = on_sound
        self._is_free = asyncio.Event()
        self._is_free.set()
        self._is_cut = self._is_reply_waiting = False
        self._may_be_cut = self._has_own_segment = self._is_flush_due = False
        self._is_capturing = self._is_reply_open = False
        self._inserted = 0.0  # seconds of notices inside the reply's segment
        self._reply_rate = 24000
        self._dry_at = self._reply_dry_at = -math.inf
        self._paused_at: float | None = None

    @property
    def sample_rate(self) -> int | None:
        return self._sink.sample_rate

    @property
    def quiet_since(self) -> float:
        """When the agent's side of the line falls silent. It may lie ahead."""
        is_finishing = is_playing(self._sink) and not self._is_reply_open
        has_more = self._paused_at is not None and self._dry_at > self._paused_at
        return math.inf if is_finishing or has_more or self.is_busy else self._dry_at

    @property
    def reply_ends_at(self) -> float:
        """When the caller runs out of the agent's own words. Infinite while they are paused."""
        if self._paused_at is not None and self._reply_dry_at > self._paused_at:
            return math.inf
        return min(self._reply_dry_at, self._dry_at)

    @property
    def is_busy(self) -> bool:
        return not self._is_free.is_set()

    async def play(
        self, clip: Callable[[int], rtc.AudioFrame], *, may_be_cut: bool, yields: bool
    ) -> None:
        """Call when the line is quiet. The agent's audio waits for it, unless it `yields`."""
        frame = clip(self.sample_rate or self._reply_rate)
        self._is_free.clear()
        self._is_cut = self._is_reply_waiting = False
        self._may_be_cut, self._has_own_segment = may_be_cut, not self._is_reply_open
        try:
            self._sink.resume()
            is_whole = await self._pace(frame, yields=yields)
            if self._has_own_segment:
                await self._end_own_segment(is_whole)
        except BaseException:
            if self._has_own_segment:
                self._drop_own_segment()
            raise
        finally:
            self._has_own_segment = False
            self._is_free.set()
            if self._is_flush_due:
                self.flush()
            if self._paused_at is not None:
                self._sink.pause()

    def cut(self, *, force: bool = False) -> None:
        if self._may_be_cut or force:
            self._is_cut = True

    async def _pace(self, clip: rtc.AudioFrame, *, yields: bool) -> bool:
        """False if what has been queued of it is to be dropped."""
        step = round(clip.sample_rate * _CHUNK)
        self._dry_at = max(self._dry_at, now())
        for start in range(0, clip.samples_per_channel, step):
            chunk = excerpt(clip, start, start + step)
            if is_last := yields and self._is_reply_waiting:
                chunk = faded_out(chunk)
            async with asyncio.timeout(_PLAYOUT_DEADLINE):  # nobody may be subscribed
                await self._sink.capture_frame(chunk)
            self._dry_at += chunk.duration
            self._inserted += 0 if self._has_own_segment else chunk.duration
            if is_last:
                break
            if self._dry_at - _LEAD > now():
                await asyncio.sleep(self._dry_at - _LEAD - now())
            if self._is_cut:
                return False
        return True

    async def _end_own_segment(self, is_whole: bool) -> None:
        self._sink.flush()
        if not is_whole:
            self._sink.clear_buffer()
        async with asyncio.timeout(_PLAYOUT_DEADLINE):
            await self._sink.wait_for_playout()
        self._dry_at = now()

    def _drop_own_segment(self) -> None:
        """One that was left open would take the next reply's end for its own."""
        for step in (self._sink.flush, self._sink.clear_buffer):
            with suppress(Exception):
                step()
        if is_playing(self._sink) and not is_playing(self._speaker):  # it never got a frame
            self._sink.on_playback_finished(playback_position=0.0, interrupted=True)
        self._dry_at = now()

    async def capture_frame(self, frame: rtc.AudioFrame) -> None:
        await super().capture_frame(frame)
        self._is_capturing = True
        self._reply_rate = frame.sample_rate
        while self.is_busy:
            self._is_reply_waiting = True
            await self._is_free.wait()
        if not self._is_reply_open:
            self._is_reply_open = True
            self._inserted = 0.0
            self._on_sound()
        playhead = now() if self._paused_at is None else self._paused_at
        self._dry_at = max(self._dry_at, playhead) + frame.duration
        self._reply_dry_at = self._dry_at
        await self._sink.capture_frame(frame)

    def flush(self) -> None:
        super().flush()
        was_capturing = self._is_capturing
        self._is_capturing = False
        self._is_flush_due = self._is_reply_open and self.is_busy and not self._is_cut
        if self._is_reply_open and not self._is_flush_due:
            self._is_reply_open = False
            self._sink.flush()
        elif was_capturing and not self._is_reply_open:  # it ended while it waited for a notice
            super().on_playback_finished(playback_position=0.0, interrupted=True)

    def clear_buffer(self) -> None:
        self.cut(force=not self._has_own_segment)
        if not self._has_own_segment:
            if self._is_flush_due:
                self.flush()
            self._dry_at = min(self._dry_at, now() if self._paused_at is None else self._paused_at)
            self._sink.clear_buffer()

    def pause(self) -> None:
        self._paused_at = now() if self._paused_at is None else self._paused_at
        self.cut()
        if not self._has_own_segment:
            self._sink.pause()

    def resume(self) -> None:
        if self._paused_at is not None and self._dry_at > self._paused_at and not self.is_busy:
            self._dry_at += now() - self._paused_at
            self._reply_dry_at += now() - self._paused_at
        self._paused_at = None
        self._sink.resume()

    def on_playback_started(self, *, created_at: float) -> None:
        if not self._has_own_segment:
            super().on_playback_started(created_at=created_at)

    def on_playback_progressed(self, *, started_at: float, offset: float, duration: float) -> None:
        if not self._has_own_segment:
            offset = max(0.0, offset - self._inserted)
            super().on_playback_progressed(started_at=started_at, offset=offset, duration=duration)

    def on_playback_finished(
        self,
        *,
        playback_position: float,
        interrupted: bool,
        synchronized_transcript: str | None = None,
    ) -> None:
        if not self._has_own_segment:
            super().on_playback_finished(
                playback_position=max(0.0, playback_position - self._inserted),
                interrupted=interrupted,
                synchronized_transcript=synchronized_transcript,
            )
