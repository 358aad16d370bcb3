"""Hands audio to the session, but keeps what it may have to take back for as long as it can.

Audio for finished sentences, or timed words, goes out at once. The rest goes out only just ahead
of playback, so when a voice breaks off, the part that was not yet due is never heard twice.
"""

import asyncio
import math
from collections import deque
from typing import NamedTuple

import numpy as np
from livekit.agents import NOT_GIVEN, tts
from livekit.agents.types import TimedString

from voice_supervisor._base.audio import AudioFormat, Pcm, to_frame
from voice_supervisor._base.tasks import now

from .script import Script

_LEAD = 0.4
_TOP_UP_AT = 0.25
_FADE = 0.005
# A plugin releases its last samples 20 ms before it runs dry, so a fade must wait longer than that.
_DRY_MARGIN = 0.01
_LEAST_GAP = 0.06


class Caption(NamedTuple):
    """The script up to `text_end` is spoken between these seconds of the reply."""

    text_end: int
    start: float
    end: float | None = None


class Playout:
    def __init__(self, emitter: tts.AudioEmitter, script: Script, audio: AudioFormat) -> None:
        self._emitter = emitter
        self._script = script
        self.format = audio
        self._rate, self._channels = audio
        self._held = np.zeros((0, self._channels), np.int16)
        self._sent = self._kept = 0  # samples
        self._captions: deque[Caption] = deque()
        self._shown = 0
        self._fade = round(_FADE * self._rate)
        self._dry_at = -math.inf
        self._is_mid_sound = self._needs_fade_in = False
        self._timer: asyncio.TimerHandle | None = None
        self.waits_for_whole = False
        """Send nothing that might be taken back, even if that leaves a silence."""

    @property
    def duration(self) -> float:
        return (self._sent + len(self._held)) / self._rate

    @property
    def runs_out_at(self) -> float:
        playable = 0 if self.waits_for_whole else len(self._held)
        return self._dry_at + playable / self._rate

    @property
    def sent(self) -> float:
        """The seconds of audio that cannot be taken back."""
        return self._sent / self._rate

    @property
    def played(self) -> float:
        """The most seconds that the caller can have heard."""
        return self.sent - max(0.0, self._dry_at - now())

    def caption(self, caption: Caption) -> None:
        self._captions.append(caption)

    def add(self, pcm: bytes, *, keep_until: float = 0.0) -> None:
        samples = np.frombuffer(pcm, np.int16).reshape(-1, self._channels)
        self._held = np.concatenate([self._held, samples])
        self._kept = max(self._kept, round(keep_until * self._rate))
        self._top_up()

    def finish(self, text_end: int) -> None:
        """Everything so far is final."""
        self._send(len(self._held))
        self._is_mid_sound = False
        while self._captions:
            self._show(self._captions.popleft())
        if self._shown:  # given no captions at all, LiveKit paces the text by itself
            self._show(Caption(text_end, self.duration))
        self._emitter.flush()

    def cut(self, at: float, text_end: int) -> None:
        """Drop what has not gone out of the audio after `at`, and of the text after `text_end`."""
        self._held = self._held[: max(self._fade, round(at * self._rate) - self._sent)]
        _ramp(self._held[-self._fade :], 1, 0)
        self._kept = min(self._kept, self._sent + len(self._held))
        self._captions = deque(each for each in self._captions if each.text_end <= text_end)

    def rewind(self) -> bool:
        """Drop what was never final, ending on a fade. True if some of it has been heard."""
        has_gone_out = self._sent > self._kept and self._is_mid_sound
        if self._is_mid_sound:
            self._fade_out()
        self._held, self._kept = self._held[:0], self._sent
        self._captions.clear()
        self.stop()
        return has_gone_out

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _top_up(self) -> None:
        self.stop()
        wanted = 0.0 if self.waits_for_whole else _LEAD - max(0.0, self._dry_at - now())
        due = max(self._kept - self._sent, round(wanted * self._rate) if wanted > 0.05 else 0)
        # A tail is kept to fade out on, but not of the first frame: a resampler further on may need
        # all of that before it gives any sound.
        spare = len(self._held) - (self._fade if self._sent else 0)
        self._send(min(due, spare))
        loop = asyncio.get_running_loop()
        if spare > due and not self.waits_for_whole:
            self._timer = loop.call_at(max(self._dry_at - _TOP_UP_AT, now()), self._top_up)
        elif self._is_mid_sound:
            dry_at = max(self._dry_at - _DRY_MARGIN, now() + _LEAST_GAP)
            self._timer = loop.call_at(dry_at, self._fade_out)

    def _fade_out(self) -> None:
        _ramp(tail := self._held[: self._fade], 1, 0)
        self._send(len(tail), with_captions=False)
        self._emitter.flush()
        self._needs_fade_in = True

    def _send(self, samples: int, *, with_captions: bool = True) -> None:
        if samples <= 0:
            return
        pcm = self._held[:samples]
        self._held = self._held[samples:]
        if self._needs_fade_in:
            _ramp(pcm[: self._fade], 0, 1)
        self._sent += samples
        self._is_mid_sound = True
        self._needs_fade_in = False
        while (
            with_captions and self._captions and self._captions[0].start * self._rate < self._sent
        ):
            self._show(self._captions.popleft())
        self._dry_at = max(self._dry_at, now()) + samples / self._rate
        self._emitter.push_frame(to_frame(pcm, self._rate, self._channels))

    def _show(self, caption: Caption) -> None:
        # Text that is said again is not shown again.
        if text := self._script.text[self._shown : caption.text_end]:
            self._shown = caption.text_end
            end = NOT_GIVEN if caption.end is None else caption.end
            self._emitter.push_timed_transcript(TimedString(text, caption.start, end))


def _ramp(samples: Pcm, start: float, end: float) -> None:
    samples[:] = samples * np.linspace(start, end, len(samples))[:, None]
