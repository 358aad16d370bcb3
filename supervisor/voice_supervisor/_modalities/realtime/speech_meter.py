"""Measures the audio of one message of a realtime model as it arrives, for the `OutputChecker`.

The measures are those of the supervised TTS. A healthy message costs almost nothing: its level is
taken only up to its first sound, and again once it is far too long for its transcript.
"""

import math

from livekit import rtc

from voice_supervisor._base.audio import excerpt, rms_level
from voice_supervisor._base.tasks import now
from voice_supervisor._modalities.tts.lag_meter import LagMeter
from voice_supervisor_policies.sound import FAINT_LEVEL, DroneTimer
from voice_supervisor_policies.speech_rate import (
    MAX_PAUSE_SECONDS,
    MAX_SILENCE_SECONDS,
    SpeechRate,
    measure,
)
from voice_supervisor_policies.stutter import PlaybackLag
from voice_supervisor_policies.text import count_sentence_breaks, ends_sentence

# A level is taken over this long, which is less than a syllable.
_LEVEL_SECONDS = 0.05


class SpeechMeter:
    """The measurements of one message's audio. Whoever feeds it must call `stop`."""

    def __init__(self, rate: SpeechRate) -> None:
        self.has_sound = False
        """Whether any of the audio is loud enough to hear."""
        self.is_running_on = False
        """Whether the audio has outlasted its transcript, and is no longer speech."""
        self.lag = PlaybackLag()
        """How far the audio fell behind playback. It is set by `stop`."""
        self._rate = rate
        self._lag_meter = LagMeter()
        self._drone = DroneTimer()
        self._seconds = 0.0
        self._runs_out_at = math.inf
        self._last_transcript = ""
        self._allowed_seconds = 0.0  # for `_allowed_for`, the transcript as it last was
        self._allowed_for = ""

    def add(self, frame: rtc.AudioFrame, seconds: float, transcript: str) -> None:
        """Measure the next frame, which lasts `seconds`, given the transcript so far."""
        if not self.has_sound:
            self.has_sound = rms_level(frame) > FAINT_LEVEL

        arrived_at = now()
        gap = arrived_at - self._runs_out_at
        if gap > 0 or not self._seconds:
            self._runs_out_at = arrived_at
        # The words of this frame may have come just ahead of it.
        if gap > 0 and (ends_sentence(self._last_transcript) or ends_sentence(transcript)):
            self._lag_meter.excuse(gap)  # a wait between sentences is no stutter
            gap = 0.0
        self._lag_meter.add(seconds, gap=gap)
        self._runs_out_at += seconds
        self._last_transcript = transcript

        self._seconds += seconds
        if self._seconds > self._allowed_seconds and transcript:
            self._check_run_on(frame, transcript)

    def stop(self, transcript: str) -> None:
        """Set `lag`, given the whole transcript."""
        lag = self._lag_meter.stop()
        # A transcript that is out of step with its audio, or absent, misplaces the gaps. So they
        # count only if they cannot all have been waits between sentences.
        if lag.gaps and transcript and lag.gaps > count_sentence_breaks(transcript):
            self.lag = lag

    def _check_run_on(self, frame: rtc.AudioFrame, transcript: str) -> None:
        """Time any steady tone or silence that follows the end of the transcript's words.

        The audio's length alone proves nothing, since a transcript may lag or break off.
        """
        if transcript != self._allowed_for:
            self._allowed_for = transcript
            self._allowed_seconds = self._rate.max_seconds(measure(transcript))
            self._drone = DroneTimer()
        if self._seconds <= self._allowed_seconds:
            return

        size = frame.samples_per_channel
        step = int(_LEVEL_SECONDS * frame.sample_rate)
        for start in range(0, size, step):
            piece = excerpt(frame, start, min(size, start + step))
            self._drone.add(rms_level(piece), piece.duration)

        # A model may pause on purpose, and its transcript does not show whether words will follow.
        limit = MAX_SILENCE_SECONDS if self._drone.is_silence else MAX_PAUSE_SECONDS
        self.is_running_on = self._drone.seconds > limit
