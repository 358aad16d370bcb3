"""The TTS's side of the race. Its cursor is the first sentence, or timed word, not yet finished."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import aclosing

from livekit.agents import APIConnectOptions, APIError, utils
from livekit.agents.types import USERDATA_TTS_STARTED_TIME

from voice_supervisor._base.log import log_and_suppress
from voice_supervisor._base.tasks import now
from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._failover.work import AttemptReporter, Work
from voice_supervisor._livekit.pools import IdleConnections
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import Diagnosis, Doubtful, NoOutput, diagnose
from voice_supervisor._providers.misreadings import Misreadings
from voice_supervisor._providers.streams import BRIEFLY
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.health import CircuitState
from voice_supervisor_policies.race.attempts import Need
from voice_supervisor_policies.speech_rate import measure
from voice_supervisor_policies.stutter import Lag
from voice_supervisor_policies.text import ends_sentence

from .audio_validator import Cut
from .history import Heard, Progress, start_of_word
from .lag_meter import LagMeter
from .look_ahead import LookAhead
from .lull import IDLE, Lull
from .playout import Caption, Playout
from .retake import Retake
from .script import Script
from .sockets import close_surplus, may_be_closed_socket
from .take import Piece, Take, Terms
from .voice import SynthesisRequest, streams_by_sentence

# A voice's clock starts this long before the queued audio runs out. The second is shorter, since
# taking over in mid-sentence may say words again.
_HEAD_START = 1.2
_HEAD_START_MID_REQUEST = 0.6
_TOO_SHORT = (Kind.TOO_SHORT, "the audio is far too short for its text")
_STALL = 3.0  # seconds of silence, beyond any pause that a healthy voice makes


class Speech(Work[Piece]):
    """Lasts the whole reply. Each race takes it one request further."""

    def __init__(
        self,
        context: ModalityContext,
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
        self.look_ahead = LookAhead(script, context.streams, self._new_request)
        self._script = script
        self._playout = playout
        self._format = playout.format
        self._chain = context.chain
        self._streams = context.streams
        self._log = context.log
        self._checks_off = context.settings.checks_off
        self._on_first_audio = on_first_audio
        self._is_live = is_live
        self._doubted: Piece | None = None
        self._request: SynthesisRequest | None = None
        self._offset = 0.0
        self._words: deque[Caption] = deque()
        self._heard_at = -math.inf
        self._false_starts = self._attempts = 0
        self._tasks = context.tasks
        self._retake = Retake()
        self._misreadings = Misreadings()
        self._progress = Progress()
        self._take: Take | None = None  # the one that is playing
        self._cursor_at = 0.0  # the second of the reply at which the cursor's word begins
        self._compared_at = -math.inf
        self._sockets_before: dict[Candidate, int] = {}
        self._never_ends: set[Candidate] = set()
        self._has_failed = False
        self._unsaid_from: int | None = None
        self._is_closed = False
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
        # An attempt that is being measured against a lull is no new cause for worry.
        heard_until = max(self._playout.runs_out_at, self._compared_at)
        return Need(
            max(ready_at, needed_at),
            is_settled=script.is_spoken(self.cursor),
            heard_until=heard_until if self._playout.duration else None,
        )

    def rewind(self) -> None:
        self._has_failed |= self._request is not None
        if self._request:
            sent = self._playout.sent
            self._progress.mark(sent, max(self.cursor, self._place_in_sentence(sent)))
            self._progress.mark(sent, self.cursor)
        self._request = self._doubted = self._take = None
        self._words.clear()
        self._false_starts += self._playout.rewind()
        # The caller has heard this sentence begin twice: the next voice must have all of it.
        self._playout.waits_for_whole = self._false_starts >= 2

    def accept(self, item: Piece) -> None:
        playout = self._playout
        request = item.request
        if request is not self._request:
            # What failed before the first sound has not put the transcript out of step.
            self._has_failed = bool(playout.duration) and (self._has_failed or self._has_stalled)
            self._request = request
            self._offset = playout.duration - item.skipped
            self._cursor_at = playout.duration
            self.look_ahead.drop(unless_after=request)
            if not (item.words or request.takes_the_rest):  # some claim times and give none
                playout.caption(Caption(request.end, playout.duration))
        for text_end, start, end in item.words:
            start = max(start, item.skipped)
            word = Caption(text_end, self._offset + start, end and self._offset + max(start, end))
            self._words.append(word)
            playout.caption(word)
        self._heard_at = now()
        self._retake.bettered()
        if item.is_unsaid and not self._script.has_words(request.end):
            self._unsaid_from = request.start
        pcm = item.pcm
        sure_until = self._offset + item.sure_until
        if item.cut and item.cut.kind is not Kind.RUNS_ON:  # what follows must not begin to play
            sure_until = self._offset + item.cut.seconds
            pcm = pcm[: self._format.size(max(0.0, sure_until - playout.duration))]
        received = playout.duration + self._format.seconds(pcm)
        playout.add(pcm, keep_until=self._finish_words(min(received, sure_until)))
        if item.is_last:
            end = self._cut(request, item.cut) if item.cut else request.end
            playout.finish(end)
            self._move_to(end, playout.duration)
            self._request = self._doubted = self._take = None

    def let_stand(self) -> None:
        """The race is over. If nobody did better than audio that seemed too short, it was right."""
        if self._doubted:
            self.accept(self._doubted)
        self._retake.race_ended(self.cursor)

    def heard(self, played: float | None) -> Heard:
        """How much of the script the caller heard, in at most those seconds or else to its end."""
        text = self._script.text
        if played is None:
            is_whole = self._unsaid_from is None
            return Heard(text, self._unsaid_from or len(text), has_failed=not is_whole)
        played = min(played, self._playout.played)
        place = max(self._progress.reached(text, played), self._place_in_sentence(played))
        return Heard(text, place, has_failed=self._has_failed or self._has_stalled)

    @property
    def _has_stalled(self) -> bool:
        need = self.need
        if need.owed_since is None or need.is_settled:
            return False
        return now() > max(self._playout.runs_out_at, need.owed_since) + _STALL

    def close(self) -> None:
        self._is_closed = True
        self._playout.stop()
        self.look_ahead.drop()
        for candidate, before in self._sockets_before.items():
            # A plugin that several calls share may have had more than one.
            self._tasks.spawn(close_surplus(IdleConnections(candidate.plugin), keep=max(1, before)))

    def _place_in_sentence(self, seconds: float) -> int:
        """About where the playing request had got to by this second, beyond the cursor."""
        request = self._request
        if request is None or seconds <= self._cursor_at:
            return 0
        if self._words:
            word = self._words[0]
            return word.text_end if word.end and seconds > (word.start + word.end) / 2 else 0
        text = self._script.text[self.cursor : request.end]
        share = request.candidate.speech_rate.share_said(measure(text), seconds - self._cursor_at)
        return self.cursor + start_of_word(text, min(int(share * len(text)), len(text) - 1))

    def _cut(self, request: SynthesisRequest, cut: Cut) -> int:
        self._playout.cut(self._offset + cut.seconds, cut.text_end)
        self._words.clear()
        self.cursor = cut.text_end  # back, if words were timed and never sounded
        self._progress.take_back(cut.text_end)
        provider = request.candidate.name
        self._log.info("output_mended", modality="tts", provider=provider, kind=cut.kind.value)
        return cut.text_end

    def _finish_words(self, received: float) -> float:
        """Move the cursor past the words whose audio is all here, and say where that ends."""
        finished = 0.0
        while self._words:
            following = self._words[1].start if len(self._words) > 1 else math.inf
            if (end := self._words[0].end or following) > received + 1e-3:
                break
            finished = end
            self._move_to(self._words.popleft().text_end, end)
        return finished

    def _move_to(self, cursor: int, seconds: float) -> None:
        self.cursor = max(self.cursor, cursor)
        self._cursor_at = seconds
        self._progress.mark(seconds, self.cursor)
        self._false_starts = 0
        self._playout.waits_for_whole = False

    def _new_request(self, candidate: Candidate, start: int) -> SynthesisRequest:
        if candidate not in self._sockets_before:
            sockets = IdleConnections(candidate.plugin)
            if sockets.is_pooled:
                self._sockets_before[candidate] = sockets.count
        return SynthesisRequest(
            candidate, self._script, start, self._chain.conn_options(candidate, self.options)
        )

    async def attempt(self, candidate: Candidate, report: AttemptReporter[Piece]) -> None:
        self._attempts += not report.is_standby
        start = self.cursor
        try:
            with self._misreadings.attempt(candidate, start, self._chain.built):
                await self._ask(candidate, report)
        except Exception:
            await report.admitted()
            self._has_failed |= self.cursor == start
            raise

    async def _ask(self, candidate: Candidate, report: AttemptReporter[Piece]) -> None:
        """A failure of our own making is not the voice's, which is asked again at once."""
        start = self.cursor
        lull = self._lull()
        ahead = None if lull else self.look_ahead.take(candidate, start)
        request = ahead or self._new_request(candidate, start)
        if ahead:
            report.is_timed = False
        try:
            await self._read_looking_ahead(request, lull, report)
            return
        except Exception as error:
            if request.has_audio or self.cursor != start or self._is_closed:
                raise
            kind = diagnose(error, candidate.profile).failure.kind
            is_over_limit = ahead is not None and kind is Kind.RATE_LIMIT
            is_stale = request.found_idle_socket and may_be_closed_socket(error, candidate)
            if not (is_over_limit or is_stale):
                raise
        self.look_ahead.drop(only=candidate)
        report.is_timed = False
        if is_over_limit:  # a bare session opens one stream at a time, and would not have met it
            candidate.limits_streams = True
            await asyncio.sleep(BRIEFLY)  # for those streams to close
        else:  # the others have been idle for as long
            IdleConnections(candidate.plugin).discard()
        await self._read_looking_ahead(self._new_request(candidate, start), lull, report)

    def _lull(self) -> Lull | None:
        """If the playing request has gone quiet, and may have said everything."""
        if self._take is None or self._playout.waits_for_whole or self._doubted:
            return None
        if now() < self._playout.runs_out_at:
            return None
        return self._take.audio.lull(self.cursor, self._cursor_at - self._offset)

    async def _read_looking_ahead(
        self, request: SynthesisRequest, lull: Lull | None, report: AttemptReporter[Piece]
    ) -> None:
        if lull:
            request.send(lull.end)
        if lull or not streams_by_sentence(request.candidate):
            await self._read(request, lull, report)
            return
        looking = asyncio.create_task(self._keep_ahead(request, report))
        try:
            await self._read(request, lull, report)
        finally:
            await utils.aio.cancel_and_wait(looking)

    async def _keep_ahead(self, request: SynthesisRequest, report: AttemptReporter[Piece]) -> None:
        await report.admitted()
        await asyncio.sleep(0)  # for the request's own text to go first
        while True:
            self._top_up(request)
            await self._script.next_cut()
            await asyncio.sleep(0)

    def _top_up(self, request: SynthesisRequest) -> None:
        if streams_by_sentence(request.candidate) and self._may_be_heard(request):
            with log_and_suppress("look-ahead"):
                self.look_ahead.top_up(request, is_playing=request is self._request)

    def _may_be_heard(self, request: SynthesisRequest) -> bool:
        """False while another is playing, and for one that has lost and is only being timed."""
        is_next = self._request is None and request.start == self.cursor
        return not self._is_closed and (is_next or request is self._request)

    async def _read(
        self, request: SynthesisRequest, lull: Lull | None, report: AttemptReporter[Piece]
    ) -> None:
        terms = Terms(
            checks_off=self._checks_off,
            is_alone=len(self._chain.built) == 1,
            is_strict=self._chain.limits.silence_is_failure,
        )
        take = Take(request, self._script, self._format, terms, self._retake, lull)
        meter = LagMeter()
        try:
            async with asyncio.timeout(None) as idle:
                await self._listen(take, meter, idle, report)
        except TimeoutError:
            if not idle.expired():
                raise
            self._never_ends.add(request.candidate)
        except APIError as error:
            # A voice that skips all of a text may send nothing for it.
            if not (take.is_retry and diagnose(error).failure.kind is Kind.EMPTY):
                raise
        finally:
            self._judge_pace(request, meter.stop(), is_whole=report.is_timed and take.is_passed_on)
        await report.admitted()
        self._conclude(take, report)

    async def _listen(
        self, take: Take, meter: LagMeter, idle: asyncio.Timeout, report: AttemptReporter[Piece]
    ) -> None:
        """Pass on the audio as it comes, until it ends or a check trips."""
        async with aclosing(take.request.frames(self._streams)) as frames:
            async for frame in frames:
                await report.admitted()
                take.add(frame)
                if take.has_tripped:
                    return
                if take.is_passed_on:
                    self._time(take.request, frame.duration, meter)
                if take.is_ready(is_second_opinion=self._doubted is not None):
                    self._pass_on(take, frame.userdata, report)
                elif take.lull:
                    self._compared_at = now()
                if (over_at := self._over_at(take)) or idle.when():
                    idle.reschedule(over_at)

    def _pass_on(
        self, take: Take, userdata: dict[str, float], report: AttemptReporter[Piece]
    ) -> None:
        is_first = not take.is_passed_on
        take.is_passed_on = True
        if is_first:
            take.skip_silence(self._time_lost_since(take.silent_since))
            if not self._playout.duration:
                self._on_first_audio(self._asked_at(userdata))
        report.output(take.piece())
        if is_first and take.request is self._request:
            self._take = take
            self._top_up(take.request)

    def _over_at(self, take: Take) -> float | None:
        """When a stream that has given all its audio is taken to be over, if it does not say so."""
        request = take.request
        if not request.has_all_its_text:
            return None
        if not take.is_passed_on:
            return now() + IDLE if take.lull and take.lull.is_matched_by(take.audio.span) else None
        if request is self._request and not self._script.has_words(self.cursor, request.end):
            return max(now() + IDLE, self._playout.runs_out_at)
        if request.candidate in self._never_ends and take.audio.lull(request.start, 0.0):
            return max(now() + IDLE, self._playout.runs_out_at - IDLE)
        return None

    def _conclude(self, take: Take, report: AttemptReporter[Piece]) -> None:
        request = take.request
        last = take.end(may_be_heard=request is self._request or request.start == self.cursor)
        if not last.is_last:
            if last.pcm:
                report.output(last)
            raise NoOutput(Kind.CUT, "the audio ended early")
        is_omission = last.cut is not None and last.cut.kind is not Kind.RUNS_ON
        if not (is_omission or take.is_excused or take.lull):
            if take.audio.is_too_short:
                if request is self._request:
                    self._doubted = last
                is_first_answer = not (take.is_passed_on or self._doubted)
                raise Doubtful(*_TOO_SHORT, last if is_first_answer else None)
            take.audio.learn()
        report.output(last)

    def _time_lost_since(self, moment: float) -> float:
        """A bare session would have been playing the silence that was held back since then."""
        return max(0.0, now() - max(moment, self._playout.runs_out_at)) if self._is_live else 0.0

    def _time(self, request: SynthesisRequest, seconds: float, meter: LagMeter) -> None:
        if request is self._request and request.has_all_its_text:
            gap = 0.0 if self._playout.waits_for_whole else now() - self._playout.runs_out_at
            if gap > 0 and ends_sentence(self._script.text[request.start : self.cursor]):
                meter.excuse(gap)  # a wait between sentences is lateness
                gap = 0.0
            meter.add(seconds, gap=gap)

    def _judge_pace(self, request: SynthesisRequest, lag: Lag, *, is_whole: bool) -> None:
        """A request that was begun ahead of its turn does not show that the voice keeps up."""
        chain = self._chain
        voice = request.candidate
        if not (self._is_live and (lag.gaps or is_whole)) or Kind.STUTTER in self._checks_off:
            return
        voice.lag = voice.lag.then(lag)
        if voice.lag.is_stutter and any(
            other.speaks_language and chain.standing(other) is not CircuitState.BENCHED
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
