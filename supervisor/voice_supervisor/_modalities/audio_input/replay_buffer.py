"""The caller's recent audio, kept so that it can be played to another provider."""

from collections import deque
from collections.abc import Iterator

from livekit import rtc

from voice_supervisor._base.audio import excerpt


class ReplayBuffer:
    def __init__(self, capacity: float) -> None:
        self.capacity = capacity
        self.end = 0.0
        """Seconds of audio since the stream began."""
        self._frames: deque[tuple[float, rtc.AudioFrame]] = deque()

    @property
    def start(self) -> float:
        return self._frames[0][0] if self._frames else self.end

    def append(self, frame: rtc.AudioFrame) -> None:
        self._frames.append((self.end, frame))
        self.end += frame.duration
        self.forget(self.end - self.capacity)

    def forget(self, before: float) -> None:
        while self._frames and self._frames[0][0] + self._frames[0][1].duration <= before:
            self._frames.popleft()

    def between(self, start: float, end: float) -> Iterator[rtc.AudioFrame]:
        for at, frame in self._frames:
            first = max(0, round((start - at) * frame.sample_rate))
            last = min(frame.samples_per_channel, round((end - at) * frame.sample_rate))
            if last - first == frame.samples_per_channel:
                yield frame
            elif last > first:
                yield excerpt(frame, first, last)
