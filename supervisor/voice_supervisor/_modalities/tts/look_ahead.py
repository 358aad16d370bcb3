"""Asks a streaming voice for the next sentences while it is still on the last.

On a bare session such a voice works on them all in one stream. One request after another would
put its whole wait between two short sentences.
"""

from collections.abc import Callable

from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.streams import StreamCloser

from .script import Script
from .voice import SynthesisRequest

_MOST_AHEAD = 3  # vendors limit concurrent requests
_ENOUGH_TEXT = 40  # characters, which play for longer than a voice takes to start
_LEAST_TEXT = 20  # as LiveKit gathers short sentences


class LookAhead:
    def __init__(
        self,
        script: Script,
        streams: StreamCloser,
        new_request: Callable[[Candidate, int], SynthesisRequest],
    ) -> None:
        self._script = script
        self._streams = streams
        self._new_request = new_request
        self._ahead: list[SynthesisRequest] = []

    def take(self, candidate: Candidate, start: int) -> SynthesisRequest | None:
        first = self._ahead[0] if self._ahead else None
        is_next = first is not None and first.candidate is candidate and first.start == start
        return self._ahead.pop(0) if is_next else None

    def top_up(self, current: SynthesisRequest, *, is_playing: bool) -> None:
        script = self._script
        if self._ahead and (self._ahead[0].candidate, self._ahead[0].start) != (
            current.candidate,
            current.end,
        ):
            return  # they are another attempt's
        if script.sentence_end(current.start, at_least=current.end) != current.end:
            return  # it is still being given its text
        while len(self._ahead) < _MOST_AHEAD and not current.candidate.limits_streams:
            start = (self._ahead[-1] if self._ahead else current).end
            if start - (current.end if is_playing else current.start) >= _ENOUGH_TEXT:
                return
            if (end := script.sentence_end(start)) is None:
                return
            while end - start < _LEAST_TEXT and (further := script.sentence_end(end)):
                end = further
            request = self._new_request(current.candidate, start)
            request.send(end)
            self._ahead.append(request)

    def drop(
        self, *, unless_after: SynthesisRequest | None = None, only: Candidate | None = None
    ) -> None:
        if only and self._ahead and self._ahead[0].candidate is not only:
            return
        kept = unless_after and (unless_after.candidate, unless_after.end)
        if self._ahead and (self._ahead[0].candidate, self._ahead[0].start) != kept:
            while self._ahead:
                self._streams.close(self._ahead.pop().stream)
