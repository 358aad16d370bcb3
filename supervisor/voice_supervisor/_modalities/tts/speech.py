"""The TTS's side of the race. Its cursor is the first sentence, or timed word, not yet finished."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace

from livekit.agents import APIConnectOptions, APIError, utils
from livekit.agents.types import USERDATA_TTS_STARTED_TIME

from voice_supervisor._base.audio import Converter
from voice_supervisor._base.log import contained
from voice_supervisor._base.tasks import now
from voice_supervisor._failover.work import Report, Work
from voice_supervisor._modalities.descriptor import Parts
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import Diagnosis, Doubtful, NoOutput, diagnose
from voice_supervisor._providers.streams import BRIEFLY
from voice_supervisor_policies.attempts import Need
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.health import Standing
from voice_supervisor_policies.speech_rate import LONGEST_SILENCE
from voice_supervisor_policies.stutter import Lag
from voice_supervisor_policies.text import ends_sentence

from .inspection import Cut, Inspection
from .lag_meter import LagMeter
from .look_ahead import LookAhead
from .playout import Caption, Playout
from .script import Script
from .timings import Timings
from .voice import Request, streams_by_sentence

# A voice's clock starts this long before the queued audio runs out. The second is shorter, since
# taking over in mid-sentence may say words again.
_HEAD_START, _HEAD_START_MID_REQUEST = 1.2, 0.6
_SILENT, _FAINT = (Kind.EMPTY, "no audio"), (Kind.FAINT, "the audio is too faint to hear")
_TOO_SHORT = (Kind.TOO_SHORT, "the audio is far too short for its text")


@dataclass(frozen=True)
class Piece:
    request: Request
    pcm: bytes
    words: Sequence[Caption]
    """Timed from the start of the request's audio."""
    skipped: float = 0.0
    """Seconds of silence that were left off that start."""
    is_last: bool = False
    cut: Cut | None = None


class Speech(Work[Piece]):
    """Lasts the whole reply. Each race takes it one request further."""

    def __init__(
        self,
        parts: Parts,
        script: Script,
        playout: Playout,
        options: APIConnectOptions,
        on_first_audio: Callable[[float], None],
        *,
        is_live: bool,
    ) -> None:
        """`on_first_audio` is told when that audio was asked for, by `perf_counter`."""
        super().__init__(options)
        self.cursor = 0
        self.look_ahead = LookAhead(script, parts.streams, self._new_request)
        self._script, self._playout, self._format = script, playout, playout.format
        self._chain, self._streams, self._log = parts.chain, parts.streams, parts.log
        self._checks_off = parts.settings.checks_off
        self._on_first_audio, self._is_live = on_first_audio, is_live
        self._doubted: Piece | None = None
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
        return Need(
            max(ready_at, needed_at),
            is_settled=script.is_spoken(self.cursor),
            heard_until=self._playout.runs_out_at if self._playout.duration else None,
        )

    def rewind(self) -> None:
        self._request = self._doubted = None
        self._words.clear()
        self._false_starts += self._playout.rewind()
        # The caller has heard this sentence begin twice: the next voice must have all of it.
        self._playout.waits_for_whole = self._false_starts >= 2

    def accept(self, item: Piece) -> None:
        playout, request = self._playout, item.request
        if request is not self._request:
            self._request, self._offset = request, playout.duration - item.skipped
            self.look_ahead.drop(unless_after=request)
            if not (item.words or request.takes_the_rest):  # some claim times and give none
                playout.caption(Caption(request.end, playout.duration))
        for text_end, start, end in item.words:
            start = max(start, item.skipped)
            word = Caption(text_end, self._offset + start, end and self._offset + max(start, end))
            self._words.append(word)
            playout.caption(word)
        self._heard_at = now()
        received = playout.duration + self._format.seconds(item.pcm)
        playout.add(item.pcm, keep_until=self._finish_words(received))
        if item.is_last:
            end = self._cut(request, item.cut) if item.cut else request.end
            playout.finish(end)
            self._move_to(end)
            self._request = self._doubted = None

    def let_stand(self) -> None:
        """The race is over. If nobody did better than audio that seemed too short, it was right."""
        if self._doubted:
            self.accept(self._doubted)

    def _cut(self, request: Request, cut: Cut) -> int:
        self._playout.cut(self._offset + cut.seconds, cut.text_end)
        self._words.clear()
        self.cursor = cut.text_end  # back, if words were timed and never sounded
        provider = request.candidate.name
        self._log.info("output_mended", modality="tts", provider=provider, kind=Kind.RUNS_ON.value)
        return cut.text_end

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
            await self._script.next_cut()
            await asyncio.sleep(0)

    def _top_up(self, request: Request) -> None:
        if streams_by_sentence(request.candidate):
            with contained("look-ahead"):
                self.look_ahead.top_up(request, is_playing=request is self._request)

    async def _read(self, request: Request, report: Report[Piece]) -> None:
        timings, converter = Timings(self._script, request.start), Converter(self._format)
        audio, meter = Inspection(request, self._script, timings, self._checks_off), LagMeter()
        pcm, is_passed_on, first_at, silence, skipped = b"", False, math.inf, 0.0, 0.0
        # With nobody else to ask, silent audio is taken on trust, as a bare session takes it.
        is_strict = self._chain.limits.silence_is_failure
        is_trusted = len(self._chain.built) == 1 and not is_strict
        try:
            async with aclosing(request.frames(self._streams)) as frames:
                async for frame in frames:
                    await report.admitted()
                    timings.read(frame)
                    audio.add(frame)
                    if audio.is_not_audio:
                        raise NoOutput(Kind.NOT_AUDIO, "what it sent is not audio")
                    pcm += converter.push(frame)
                    if audio.cut:
                        break
                    if is_passed_on:
                        self._time(request, frame.duration, meter)
                    elif not (audio.sound_ends_at or is_trusted):
                        first_at, silence = min(first_at, now()), audio.seconds
                        if silence > LONGEST_SILENCE:
                            break
                        continue
                    elif not pcm or (self._doubted and audio.is_too_short):
                        continue  # a second opinion is heard only once it does better
                    else:
                        skipped = min(silence, self._time_lost_since(first_at))
                        pcm = pcm[self._format.size(skipped) :]
                        if not self._playout.duration:
                            self._on_first_audio(self._asked_at(frame.userdata))
                    if pcm:
                        report.output(Piece(request, pcm, timings.take(), skipped))
                    if not is_passed_on and request is self._request:
                        self._top_up(request)
                    pcm, is_passed_on = b"", True
        finally:
            self._judge_pace(request, meter.stop(), is_whole=report.is_timed and is_passed_on)
        await report.admitted()
        pcm += converter.flush()
        audio.end()
        last = Piece(request, pcm, timings.take(), skipped, is_last=True, cut=audio.cut)
        if not (audio.sound_ends_at or (is_trusted and audio.seconds) or request.may_be_silent):
            kind, cause = _FAINT if audio.is_faint else _SILENT
            raise Doubtful(kind, cause, last) if pcm and not is_strict else NoOutput(kind, cause)
        if audio.has_ended_early:
            if pcm:
                report.output(replace(last, is_last=False))
            raise NoOutput(Kind.CUT, "the audio ended early")
        if audio.is_too_short:
            if request is self._request:
                self._doubted = last
            is_first_answer = not (is_passed_on or self._doubted)
            raise Doubtful(*_TOO_SHORT, last if is_first_answer else None)
        audio.learn()
        report.output(last)

    def _time_lost_since(self, moment: float) -> float:
        """A bare session would have been playing the silence that was held back since then."""
        return max(0.0, now() - max(moment, self._playout.runs_out_at)) if self._is_live else 0.0

    def _time(self, request: Request, seconds: float, meter: LagMeter) -> None:
        if request is self._request and request.has_all_its_text:
            gap = 0.0 if self._playout.waits_for_whole else now() - self._playout.runs_out_at
            if gap > 0 and ends_sentence(self._script.text[request.start : self.cursor]):
                meter.excuse(gap)  # a wait between sentences is lateness
                gap = 0.0
            meter.add(seconds, gap=gap)

    def _judge_pace(self, request: Request, lag: Lag, *, is_whole: bool) -> None:
        """A request that was begun ahead of its turn does not show that the voice keeps up."""
        chain, voice = self._chain, request.candidate
        if not (self._is_live and (lag.gaps or is_whole)) or Kind.STUTTER in self._checks_off:
            return
        voice.lag = voice.lag.then(lag)
        if voice.lag.is_stutter and any(
            other.speaks_language and chain.standing(other) is not Standing.BENCHED
            for other in chain.built
            if other is not voice
        ):
            voice.lag = Lag()
            diagnosis = Diagnosis.of_silence(Kind.STUTTER, "slower than real time")
            chain.judge(voice, "failed", diagnosis, started_at=now() - lag.took)

    def _asked_at(self, userdata: dict[str, float]) -> float:
        """The voice's own account, unless the caller has also waited for another attempt."""
        if self._attempts == 1 and USERDATA_TTS_STARTED_TIME in userdata:
            return userdata[USERDATA_TTS_STARTED_TIME]
        ready_at = self._script.sentence_ready_at(0)
        return time.perf_counter() - (0.0 if ready_at is None else now() - ready_at)
