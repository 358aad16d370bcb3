"""A session's audio input and output with no room, paced by the event loop's clock.

It runs no task, so there is nothing to close. Audio is 16-bit mono at one rate.
"""

import asyncio
import time
from bisect import bisect_right
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from livekit import rtc
from livekit.agents import AgentSession
from livekit.agents.voice import io

from voice_supervisor._base.audio import Pcm, to_frame

_FRAME_SECONDS = 0.05  # as in a room's audio input


class Track:
    """One direction of a call, indexed by samples since its start. Silence takes no memory."""

    def __init__(self, sample_rate: int, started_at: float) -> None:
        self.sample_rate = sample_rate
        self.started_at = started_at
        self.end = 0
        self._loop = asyncio.get_running_loop()
        self._starts: list[int] = []
        self._clips: list[bytearray] = []

    @property
    def position(self) -> int:
        """The sample that is passing now."""
        return round((self._loop.time() - self.started_at) * self.sample_rate)

    def time_of(self, position: int) -> float:
        return self.started_at + position / self.sample_rate

    def record(self, start: int, data: bytes | bytearray) -> None:
        """Add audio at `start`, which is not before `end`."""
        if not self._clips or start > self.end:
            self._starts.append(start)
            self._clips.append(bytearray())
        self._clips[-1] += data
        self.end = start + len(data) // 2

    def read(self, start: int, end: int) -> Pcm:
        pcm = np.zeros(max(0, end - start), np.int16)
        if start >= self.end:
            return pcm
        for index in range(max(0, bisect_right(self._starts, start) - 1), len(self._starts)):
            at = self._starts[index]
            if at >= end:
                break
            part = self._clips[index][2 * max(0, start - at) : 2 * (end - at)]
            offset = max(0, at - start)
            pcm[offset : offset + len(part) // 2] = np.frombuffer(part, np.int16)
        return pcm


class Microphone(io.AudioInput):
    """Gives the session a frame every 50 ms: what the caller is saying, or silence."""

    def __init__(self, track: Track) -> None:
        super().__init__(label="caller")
        self.track = track
        self._frame_size = round(track.sample_rate * _FRAME_SECONDS)
        self._delivered: int | None = None
        self._attached = True

    async def play(self, pcm: Pcm) -> None:
        """Speak `pcm`, after anything still being spoken, and return when it ends."""
        self.track.record(max(self.track.position, self.track.end), pcm.tobytes())
        await self._wait_for(self.track.end)

    def on_attached(self) -> None:
        self._attached = True

    def on_detached(self) -> None:
        self._attached = False

    async def __anext__(self) -> rtc.AudioFrame:
        while True:
            start = self.track.position if self._delivered is None else self._delivered
            await self._wait_for(start + self._frame_size)
            self._delivered = start + self._frame_size
            if self._attached:
                return to_frame(self.track.read(start, self._delivered), self.track.sample_rate)

    async def _wait_for(self, position: int) -> None:
        await asyncio.sleep(self.track.time_of(position) - asyncio.get_running_loop().time())


@dataclass
class _Segment:
    """The audio up to one flush. Counts are in samples."""

    unplayed: bytearray = field(default_factory=bytearray)
    played: int = 0
    reported: int = 0
    started: bool = False
    flushed: bool = False


class Speaker(io.AudioOutput):
    """Plays onto a track in real time, as a room does. Audio cleared before its time is unheard."""

    def __init__(self, track: Track) -> None:
        super().__init__(
            label="caller",
            capabilities=io.AudioOutputCapabilities(pause=True),
            sample_rate=track.sample_rate,
        )
        self._track = track
        self._head = 0
        self._segments: deque[_Segment] = deque()
        self._paused = False
        self._timer: asyncio.TimerHandle | None = None

    @property
    def track(self) -> Track:
        """What has been played up to now."""
        self._catch_up()
        return self._track

    @property
    def busy(self) -> bool:
        """Whether a segment is unfinished, even if it is paused or has run dry."""
        return bool(self._segments)

    async def capture_frame(self, frame: rtc.AudioFrame) -> None:
        if (frame.sample_rate, frame.num_channels) != (self.sample_rate, 1):
            raise ValueError(  # a room would play it at the wrong speed
                f"the line takes {self.sample_rate} Hz mono, "
                f"not {frame.num_channels} channel(s) at {frame.sample_rate} Hz"
            )
        await super().capture_frame(frame)
        self._catch_up()
        if not self._segments or self._segments[-1].flushed:
            self._segments.append(_Segment())
        self._segments[-1].unplayed += frame.data.cast("B")
        self._plan()

    def flush(self) -> None:
        super().flush()
        self._catch_up()
        if self._segments:
            self._segments[-1].flushed = True
        self._plan()

    def clear_buffer(self) -> None:
        super().flush()
        self._catch_up()
        while self._segments:
            self._finish(interrupted=True)
        self._plan()

    def pause(self) -> None:
        self._catch_up()
        self._paused = True
        if self._segments:
            self._report_progress(self._segments[0])
        self._plan()

    def resume(self) -> None:
        self._catch_up()
        self._paused = False
        self._plan()

    def _catch_up(self) -> None:
        """Put on the track what has played since the last look."""
        head = self._head
        self._head = self._track.position
        if self._paused or not self._segments:
            return
        segment = self._segments[0]
        if data := segment.unplayed[: 2 * (self._head - head)]:
            del segment.unplayed[: len(data)]
            segment.played += len(data) // 2
            self._track.record(head, data)
            if not segment.unplayed:
                self._report_progress(segment)

    def _plan(self) -> None:
        """Announce the segment at the head, and set the timer for its end."""
        if self._timer:
            self._timer.cancel()
        if not self._segments or (self._paused and self._segments[0].unplayed):
            return
        segment = self._segments[0]
        if segment.flushed:
            end = self._track.time_of(self._head + len(segment.unplayed) // 2)
            self._timer = asyncio.get_running_loop().call_at(end, self._on_timer)
        if not segment.started:
            segment.started = True
            self.on_playback_started(created_at=time.time())

    def _on_timer(self) -> None:
        self._catch_up()
        if not self._segments[0].unplayed:
            self._finish(interrupted=False)
        self._plan()

    def _report_progress(self, segment: _Segment) -> None:
        rate = self._track.sample_rate
        offset = segment.reported
        if run := segment.played - offset:
            segment.reported = segment.played
            ago = (self._head - self._track.end + run) / rate
            self.on_playback_progressed(
                started_at=time.time() - ago, offset=offset / rate, duration=run / rate
            )

    def _finish(self, *, interrupted: bool) -> None:
        segment = self._segments.popleft()
        self._report_progress(segment)
        position = segment.played / self._track.sample_rate
        self.on_playback_finished(playback_position=position, interrupted=interrupted)


class AudioIO:
    """Both directions on one clock, in seconds since it was made. Make it in the event loop."""

    def __init__(self, sample_rate: int = 24000) -> None:
        self.sample_rate = sample_rate
        self._loop = asyncio.get_running_loop()
        self.started_at = self._loop.time()
        self.microphone = Microphone(Track(sample_rate, self.started_at))
        self.speaker = Speaker(Track(sample_rate, self.started_at))

    def attach(self, session: AgentSession[Any]) -> None:
        session.input.audio, session.output.audio = self.microphone, self.speaker

    def now(self) -> float:
        return self._loop.time() - self.started_at

    def heard(self, since: float = 0.0) -> Pcm:
        """What the caller has heard from `since` until now."""
        track = self.speaker.track
        return track.read(round(since * self.sample_rate), track.position)
