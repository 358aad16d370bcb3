"""The caller's recent audio, kept so that it can be played to another provider."""

from collections import deque
from collections.abc import Iterator

from livekit import rtc

from voice_supervisor._base.audio import excerpt


class ReplayBuffer:
    """The last `capacity` seconds of audio at most, addressed by position.

    A position is the seconds of audio since the stream began. `CallerAudio` appends each frame, and
    discards the audio that has been transcribed, so the buffer is seldom full.
    """

    def __init__(self, capacity: float) -> None:
        self.capacity = capacity
        self.end = 0.0
        """The position at which the newest frame ends."""
        self._frames: deque[tuple[float, rtc.AudioFrame]] = deque()  # each with its position

    @property
    def start(self) -> float:
        """The position of the oldest audio that is kept."""
        return self._frames[0][0] if self._frames else self.end

    def append(self, frame: rtc.AudioFrame) -> None:
        self._frames.append((self.end, frame))
        self.end += frame.duration
        self.discard_before(self.end - self.capacity)

    def discard_before(self, position: float) -> None:
        """Drop the frames that end at or before `position`."""
        while self._frames:
            frame_start, frame = self._frames[0]
            if frame_start + frame.duration > position:
                return
            self._frames.popleft()

    def between(self, start: float, end: float) -> Iterator[rtc.AudioFrame]:
        """Yield whatever is kept of the audio between two positions, cut to the sample."""
        for frame_start, frame in self._frames:
            first = max(0, round((start - frame_start) * frame.sample_rate))
            last = min(frame.samples_per_channel, round((end - frame_start) * frame.sample_rate))
            if last - first == frame.samples_per_channel:
                yield frame
            elif last > first:
                yield excerpt(frame, first, last)
