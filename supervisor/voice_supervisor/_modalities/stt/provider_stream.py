"""One provider's live stream, on the session's clock."""

from collections.abc import AsyncGenerator
from contextlib import suppress

from livekit import rtc
from livekit.agents import stt

from voice_supervisor._base.tasks import now
from voice_supervisor._providers.candidate import Candidate

from .events import shifted


class ProviderStream:
    def __init__(self, candidate: Candidate, stream: stt.RecognizeStream, offset: float) -> None:
        """`offset` is the session's time for its first frame."""
        self.candidate, self.stream, self.opened_at = candidate, stream, now()
        self.is_watched = False
        """It is an attempt in a race, which will record how it does."""
        self.error: Exception | None = None
        self._offset = stream.start_time_offset = offset

    def push(self, frame: rtc.AudioFrame) -> None:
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
                    event = shifted(event, self._offset) if ignores_offset else event
                yield event
        except Exception as error:
            self.error = error
