"""Follows the session's own VAD stream, whose verdicts can save us running a second one.

They hold only while it is given the very frames that the STT is. LiveKit sends the STT silence
during an uninterruptible reply, and an `stt_node` may change or drop what it likes.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from contextvars import copy_context

from livekit import rtc
from livekit.agents import vad

from voice_supervisor._base.audio import duration_of
from voice_supervisor._livekit.optional import tap_vad

_SETTLED_AFTER = 0.5  # seconds of quiet in the same audio, after which two streams agree
_MOST_AHEAD = 0.1
_MOST_UNMATCHED = 100  # frames

Loan = asyncio.Future[Exception | None]
"""Done when the verdicts no longer hold, with the stream's error if it broke."""


class SessionVad:
    def __init__(self, stream: vad.VADStream) -> None:
        self.stream = stream
        self._unmatched: deque[rtc.AudioFrame] = deque(maxlen=_MOST_UNMATCHED)
        self._unexamined = self._quiet = 0.0
        self._loan: Loan | None = None
        self._hear: Callable[[vad.VADEvent], None]
        self.close = tap_vad(stream, self._on_input, self._on_event, self.part)

    @property
    def is_settled(self) -> bool:
        return self._quiet >= _SETTLED_AFTER

    @property
    def backlog(self) -> float:
        """Seconds of our audio that it has yet to examine."""
        return self._unexamined - duration_of(self._unmatched)

    @property
    def _open_loan(self) -> Loan | None:
        return self._loan if self._loan and not self._loan.done() else None

    def lend(self, hear: Callable[[vad.VADEvent], None]) -> Loan:
        self._loan = asyncio.get_running_loop().create_future()
        # Called from the stream's own task, since another hop for every window would show in CPU.
        context = copy_context()
        self._hear = lambda event: context.run(hear, event)
        return self._loan

    def match(self, frame: rtc.AudioFrame) -> None:
        """The STT has been given this frame. The session's VAD gets each a moment earlier."""
        if not (self._unmatched and self._unmatched[0] is frame):
            self.part()
        while frame in self._unmatched and self._unmatched.popleft() is not frame:
            pass

    def part(self, error: Exception | None = None) -> None:
        """From here on, what it says is not true of our audio."""
        self._quiet = -self._unexamined
        if loan := self._open_loan:
            loan.set_result(error)

    def _on_input(self, item: object) -> None:
        if isinstance(item, rtc.AudioFrame):
            self._unmatched.append(item)
            self._unexamined += item.duration
        else:  # a flush, which makes it forget the speech that it was in
            self.part()
            self._unexamined = 0.0

    def _on_event(self, event: vad.VADEvent) -> None:
        if event.type == vad.VADEventType.INFERENCE_DONE:
            seconds = duration_of(event.frames)
            # It also examines what it was given before we began to count.
            self._unexamined = max(0.0, self._unexamined - seconds)
            self._quiet += seconds
        if event.speaking or event.raw_accumulated_speech:
            self._quiet = min(self._quiet, 0.0)
        if self._unmatched and self.backlog < -_MOST_AHEAD:
            self.part()
        if loan := self._open_loan:
            try:
                self._hear(event)
            except Exception as error:  # ours, so it must not break the session's VAD
                loan.set_exception(error)
