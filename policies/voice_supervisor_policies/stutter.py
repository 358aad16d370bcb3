"""Decides whether a voice stutters, which means that it makes audio slower than it plays.

A *gap* is a moment in mid-sentence when the caller has run out of audio. One gap proves nothing,
and a voice that catches up afterwards was only delayed on the way. A stutter is several gaps from
a voice that keeps falling further behind.

One short request seldom shows that, so the measurements of consecutive requests are added up. A
request that keeps pace resets the total. A TTS or realtime model that stutters is benched.
"""

from dataclasses import dataclass

# A share of real time. It is below 1 because a voice that is paced to play live drifts a little.
_MIN_HEALTHY_SPEED = 0.9
_MIN_GAPS = 3
_MIN_SECONDS_BEHIND = 0.3


@dataclass(frozen=True)
class PlaybackLag:
    """A measurement of a voice's output, from the first gap in it onwards."""

    gaps: int = 0
    """How many times the caller ran out of audio in mid-sentence."""
    audio_seconds: float = 0.0
    """The length of the audio that arrived after the first gap."""
    elapsed_seconds: float = 0.0
    """How long the voice took to send that audio."""

    @property
    def is_stutter(self) -> bool:
        """Whether the voice has left enough gaps, and fallen far enough behind, to be blamed."""
        seconds_behind = self.elapsed_seconds - self.audio_seconds
        return self.gaps >= _MIN_GAPS and seconds_behind >= _MIN_SECONDS_BEHIND

    def followed_by(self, request: "PlaybackLag") -> "PlaybackLag":
        """Return the total after one more request, which is zero if that request kept pace."""
        if request.audio_seconds >= _MIN_HEALTHY_SPEED * request.elapsed_seconds:
            return PlaybackLag()
        return PlaybackLag(
            gaps=self.gaps + request.gaps,
            audio_seconds=self.audio_seconds + request.audio_seconds,
            elapsed_seconds=self.elapsed_seconds + request.elapsed_seconds,
        )
