"""The TTS's side of the race. Its cursor is the first sentence, or timed word, not yet finished."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass

from livekit.agents import APIConnectOptions, APIError, utils
from livekit.agents.types import USERDATA_TTS_STARTED_TIME

from voice_supervisor._base.audio import Converter, Format
from voice_supervisor._base.log import contained
from voice_supervisor._base.tasks import now
from voice_supervisor._failover.chain import Chain
from voice_supervisor._failover.work import Report, Work
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import Doubtful, NoOutput, diagnose
from voice_supervisor._providers.streams import BRIEFLY, Streams
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.race import Need

from .look_ahead import LookAhead
from .playout import Caption, Playout
from .script import Script
from .timings import Timings
from .voice import Request, streams_by_sentence

_LONGEST_LEADING_SILENCE = 10.0
# A voice's clock starts this long before the queued audio runs out. The second is shorter, since
# taking over in mid-sentence may say words again.
_HEAD_START, _HEAD_START_MID_REQUEST = 1.2, 0.6


@dataclass(frozen=True)
class Piece:
    request: Request
    pcm: bytes
    words: Sequence[Caption]
    """Timed from the start of the request's audio."""
    is_last: bool = False


class Speech(Work[Piece]):
    """Lasts the whole reply. Each race takes it one request further."""

    def __init__(
        self,
        chain: Chain,
        streams: Streams,
        script: Script,
        playout: Playout,
        audio: Format,
        options: APIConnectOptions,
        on_first_audio: Callable[[float], None],
    ) -> None:
        """`on_first_audio` is told when that audio was asked for, by `perf_counter`."""
        super().__init__(options)
        self.cursor = 0
        self.look_ahead = LookAhead(script, streams, self._new_request)
        self._chain, self._script, self._playout, self._format = chain, script, playout, audio
        self._streams, self._on_first_audio = streams, on_first_audio
        self._request: Request | None = None
        self._offset = 0.0
        self._words: deque[Caption] = deque()
        self._heard_at = -math.inf
        self._false_starts = self._attempts = 0
        script.on_sentence = lambda: self.changed()

    @property
    def need(self) -> Need:
        script = self._script
        if self._request and self._request.takes_the_rest:
            # It may have said all that there is, and be waiting for the LLM as the caller is.
            ready_at = script.next_sentence_after(self._heard_at)
        else:
            ready_at = script.sentence_ready_at(self.cursor)
        if ready_at is None and (ready_at := script.ended_at) is None:
            return Need(owed_since=None)
        head_start = _HEAD_START_MID_REQUEST if self._request else _HEAD_START
        needed_at = self._playout.runs_out_at - head_start
        return Need(max(ready_at, needed_at), is_settled=script.is_spoken(self.cursor))

    def rewind(self) -> None:
        self._request = None
        self._words.clear()
        self._false_starts += self._playout.rewind()
        # The caller has heard this sentence begin twice: the next voice must have all of it.
        self._playout.waits_for_whole = self._false_starts >= 2

    def accept(self, item: Piece) -> None:
        playout, request = self._playout, item.request
        if request is not self._request:
            self._request, self._offset = request, playout.duration
            self.look_ahead.drop(unless_after=request)
            if not (item.words or request.takes_the_rest):  # some claim times and give none
                playout.caption(Caption(request.end, self._offset))
        for text_end, start, end in item.words:
            word = Caption(text_end, self._offset + start, end and self._offset + end)
            self._words.append(word)
            playout.caption(word)
        self._heard_at = now()
        received = playout.duration + self._format.seconds(item.pcm)
        playout.add(item.pcm, keep_until=self._finish_words(received))
        if item.is_last:
            playout.finish(request.end)
            self._move_to(request.end)
            self._request = None

    def _finish_words(self, received: float) -> float:
        """Move the cursor past the words whose audio is all here, and say where that ends."""
        finished = 0.0
        while self._words:
            following = self._words[1].start if len(self._words) > 1 else math.inf
            if (end := self._words[0].end or following) > received + 1e-3:
                break
            finished = end
            self._move_to(self._words.popleft().text_end)
        return finished

    def _move_to(self, cursor: int) -> None:
        self.cursor, self._false_starts = max(self.cursor, cursor), 0
        self._playout.waits_for_whole = False

    def _new_request(self, candidate: Candidate, start: int) -> Request:
        return Request(
            candidate, self._script, start, self._chain.conn_options(candidate, self.options)
        )

    async def attempt(self, candidate: Candidate, report: Report[Piece]) -> None:
        self._attempts += not report.is_standby
        if request := self.look_ahead.take(candidate, self.cursor):
            report.is_timed = False
            try:
                await self._read_looking_ahead(request, report)
                return
            except APIError as error:
                # A bare session opens one stream at a time, and would not have met this limit.
                if (
                    request is self._request
                    or diagnose(error, candidate.profile).failure.kind is not Kind.RATE_LIMIT
                ):
                    raise
            candidate.limits_streams = True
            self.look_ahead.drop()
            await asyncio.sleep(BRIEFLY)  # for those streams to close
        await self._read_looking_ahead(self._new_request(candidate, self.cursor), report)

    async def _read_looking_ahead(self, request: Request, report: Report[Piece]) -> None:
        if not streams_by_sentence(request.candidate):
            await self._read(request, report)
            return
        looking = asyncio.create_task(self._keep_ahead(request, report))
        try:
            await self._read(request, report)
        finally:
            await utils.aio.cancel_and_wait(looking)

    async def _keep_ahead(self, request: Request, report: Report[Piece]) -> None:
        await report.admitted()
        await asyncio.sleep(0)  # for the request's own text to go first
        while True:
            self._top_up(request)
            await self._script.growth()
            await asyncio.sleep(0)

    def _top_up(self, request: Request) -> None:
        with contained("look-ahead"):
            self.look_ahead.top_up(request, is_playing=request is self._request)

    async def _read(self, request: Request, report: Report[Piece]) -> None:
        timings, converter = Timings(self._script, request.start), Converter(self._format)
        pcm, has_sound, is_first = b"", False, True
        # With nobody else to ask, silent audio is taken on trust, as a bare session takes it.
        is_strict = self._chain.limits.silence_is_failure
        is_trusted = len(self._chain.built) == 1 and not is_strict
        async with aclosing(request.frames(self._streams)) as frames:
            async for frame in frames:
                await report.admitted()
                timings.read(frame)
                pcm += converter.push(frame)
                has_sound = has_sound or is_trusted or any(frame.data)  # resampling dithers `pcm`
                if has_sound and pcm:
                    if not self._playout.duration:
                        self._on_first_audio(self._asked_at(frame.userdata))
                    report.output(Piece(request, pcm, timings.take()))
                    if (
                        is_first
                        and request is self._request
                        and streams_by_sentence(request.candidate)
                    ):
                        self._top_up(request)
                    pcm, is_first = b"", False
                elif self._format.seconds(pcm) > _LONGEST_LEADING_SILENCE:
                    break
        await report.admitted()
        pcm += converter.flush()
        last = Piece(request, pcm, timings.take(), is_last=True)
        if not (has_sound or request.may_be_silent):
            if pcm and not is_strict:
                raise Doubtful(Kind.EMPTY, "no audio", last)
            raise NoOutput(Kind.EMPTY, "no audio")
        if not request.was_given_all or timings.stops_short_of(request.end):
            if pcm:
                report.output(Piece(request, pcm, last.words))
            raise NoOutput(Kind.CUT, "the audio ended early")
        report.output(last)

    def _asked_at(self, userdata: dict[str, float]) -> float:
        """The voice's own account, unless the caller has also waited for another attempt."""
        if self._attempts == 1 and USERDATA_TTS_STARTED_TIME in userdata:
            return userdata[USERDATA_TTS_STARTED_TIME]
        ready_at = self._script.sentence_ready_at(0)
        return time.perf_counter() - (0.0 if ready_at is None else now() - ready_at)
