"""One provider's live stream, on the session's clock."""

import math
from collections.abc import AsyncGenerator
from contextlib import suppress

from livekit import rtc
from livekit.agents import stt

from voice_supervisor._base.tasks import now
from voice_supervisor._livekit import timeline
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor_policies.spans import REPLAY_PACE

from .events import shifted

_IDLE_AFTER = 1.5  # seconds without audio


class ProviderStream:
    def __init__(
        self,
        candidate: Candidate,
        stream: stt.RecognizeStream,
        outer: stt.RecognizeStream,
        start: float,
        backlog: float,
    ) -> None:
        """Its first frame is at `start` in the outer stream's audio, and `backlog` seconds old."""
        self.candidate = candidate
        self.stream = stream
        self.opened_at = now()
        self.is_watched = False
        """It is an attempt in a race, which will record how it does."""
        self.error: Exception | None = None
        self.caught_up_at = now() + REPLAY_PACE * backlog
        self.has_late_final = False
        """It gave words while it was on trial."""
        self._fed_at = now()
        self._woken_at = -math.inf
        self._outer = outer
        self._start = start
        self._backlog = backlog
        self._has_audio = False
        self._set_offset()

    @property
    def was_left_idle(self) -> bool:
        """Whether we have been sending it no audio, or have only just begun again."""
        return now() - self._fed_at > _IDLE_AFTER or now() - self._woken_at < _IDLE_AFTER

    def _set_offset(self) -> None:
        self._offset = self._outer.start_time_offset + self._start
        # Below zero, nothing would show whether the plugin had added it. So we add that ourselves.
        self._given = max(0.0, self._offset)
        timeline.start_at(self.stream, self._given, backlog=self._backlog)

    def push(self, frame: rtc.AudioFrame) -> None:
        fed_at = now()
        if fed_at - self._fed_at > _IDLE_AFTER:
            self._woken_at = fed_at
        self._fed_at = fed_at
        if not self._has_audio:  # the outer stream's offset is settled only by its first frame
            self._has_audio = True
            self._set_offset()
        with suppress(RuntimeError):  # it has ended, which whoever reads it will find
            self.stream.push_frame(frame)

    def flush(self, *, is_last: bool = False) -> None:
        with suppress(RuntimeError):
            if is_last:
                self.stream.end_input()
            else:
                self.stream.flush()

    async def events(self) -> AsyncGenerator[stt.SpeechEvent, None]:
        """Until it ends, or fails with `error`."""
        ignores_offset = False
        try:
            async for event in self.stream:
                if event.alternatives and (first := event.alternatives[0]).end_time:
                    ignores_offset |= first.end_time < self._offset - 0.1 or (
                        0 < first.start_time < self._offset - 0.1
                    )
                    if missing := self._offset - (0.0 if ignores_offset else self._given):
                        event = shifted(event, missing)
                yield event
        except Exception as error:
            self.error = error
