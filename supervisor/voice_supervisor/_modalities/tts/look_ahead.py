"""Requests a reply's next sentences from a streaming voice while it is still on the current one.

In a bare session such a voice works on all the sentences in one stream. Here, a voice that has no
word timings gets a separate stream for each sentence. If those ran one after another, the voice's
whole latency would fall between two short sentences, and the caller would hear a gap.
"""

from collections.abc import Callable

from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.stream_closer import StreamCloser

from .reply_text import ReplyText
from .synthesis_request import SynthesisRequest

# Vendors limit concurrent requests. With the current one, this makes four.
_MAX_REQUESTS_AHEAD = 3
# This much text plays for longer than a voice takes to start, so no more need be requested.
_ENOUGH_CHARS_AHEAD = 40
# Shorter sentences are joined into one request, as LiveKit joins them.
_MIN_REQUEST_CHARS = 20


class LookAhead:
    """A queue of requests that have been sent to one voice and are not being read yet.

    They cover consecutive text. `Synthesis` fills the queue, and takes from it for each attempt.

    Args:
        reply: The reply's text.
        streams: Closes the streams of discarded requests.
        new_request: Makes an unsent request to a voice from a position.
    """

    def __init__(
        self,
        reply: ReplyText,
        streams: StreamCloser,
        new_request: Callable[[Candidate, int], SynthesisRequest],
    ) -> None:
        self._reply = reply
        self._streams = streams
        self._new_request = new_request
        self._queue: list[SynthesisRequest] = []

    def pop(self, candidate: Candidate, start: int) -> SynthesisRequest | None:
        """Take the first queued request, if it is to this voice and begins at `start`."""
        return self._queue.pop(0) if self._begins_with(candidate, start) else None

    def top_up(self, current: SynthesisRequest, *, is_playing: bool) -> None:
        """Send requests for the complete sentences after `current`, until enough are under way."""
        if self._queue and not self._begins_with(current.candidate, current.end):
            return  # the queue belongs to another attempt
        if self._reply.sentence_end(current.start, at_least=current.end) != current.end:
            return  # the current request is still being given its text

        # Until the current request plays, its own text counts towards the text requested ahead.
        ahead_from = current.end if is_playing else current.start
        while len(self._queue) < _MAX_REQUESTS_AHEAD and not current.candidate.needs_single_stream:
            start = self._queue[-1].end if self._queue else current.end
            if start - ahead_from >= _ENOUGH_CHARS_AHEAD:
                return
            end = self._request_end(start)
            if end is None:
                return

            request = self._new_request(current.candidate, start)
            request.send(end)
            self._queue.append(request)

    def discard(self) -> None:
        """Close all the queued requests."""
        while self._queue:
            self._streams.close(self._queue.pop().stream)

    def discard_unless_after(self, request: SynthesisRequest) -> None:
        """Close the queued requests, unless they go on from `request` in the same voice."""
        if not self._begins_with(request.candidate, request.end):
            self.discard()

    def discard_if_for(self, candidate: Candidate) -> None:
        """Close the queued requests if they were sent to this voice."""
        if self._queue and self._queue[0].candidate is candidate:
            self.discard()

    def _begins_with(self, candidate: Candidate, start: int) -> bool:
        if not self._queue:
            return False
        first = self._queue[0]
        return first.candidate is candidate and first.start == start

    def _request_end(self, start: int) -> int | None:
        """Return where a request from `start` should end, or None if no sentence is complete."""
        end = self._reply.sentence_end(start)
        while end is not None and end - start < _MIN_REQUEST_CHARS:
            next_end = self._reply.sentence_end(end)
            if next_end is None:
                break
            end = next_end
        return end
