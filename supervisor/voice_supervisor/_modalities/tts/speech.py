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

from voice_supervisor._base.audio import Converter
from voice_supervisor._base.log import contained
from voice_supervisor._base.tasks import now
from voice_supervisor._failover.work import Report, Work
from voice_supervisor._livekit.pools import IdleConnections
from voice_supervisor._modalities.descriptor import Parts
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import Diagnosis, Doubtful, NoOutput, diagnose
from voice_supervisor._providers.misreadings import Misreadings
from voice_supervisor._providers.streams import BRIEFLY
from voice_supervisor_policies.attempts import Need
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.health import Standing
from voice_supervisor_policies.speech_rate import LONGEST_SILENCE, measure
from voice_supervisor_policies.stutter import Lag
from voice_supervisor_policies.text import ends_sentence

from .history import Heard, Progress, start_of_word
from .inspection import Cut, Inspection
from .lag_meter import LagMeter
from .look_ahead import LookAhead
from .lull import IDLE, Lull
from .playout import Caption, Playout
from .retake import Retake
from .script import Script
from .sockets import close_surplus, may_be_closed_socket
from .timings import Timings
from .voice import Request, is_timed, streams_by_sentence

# A voice's clock starts this long before the queued audio runs out. The second is shorter, since
# taking over in mid-sentence may say words again.
_HEAD_START, _HEAD_START_MID_REQUEST = 1.2, 0.6
_SILENT, _FAINT = (Kind.EMPTY, "no audio"), (Kind.FAINT, "the audio is too faint to hear")
_TOO_SHORT = (Kind.TOO_SHORT, "the audio is far too short for its text")
_NOT_AUDIO = (Kind.NOT_AUDIO, "what it sent is not audio")
_STOPPED = (Kind.RUNS_ON, "the audio fell silent before its text was said")
_SKIPPED = (Kind.TOO_SHORT, "its timings leave words out")
_MUTED = (Kind.FAINT, "words that it timed have no sound")
_STALL = 3.0  # seconds of silence, beyond any pause that a healthy voice makes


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
    sure_until: float = math.inf
    """The words that are timed after this may have to be said again."""


@dataclass
class _Take:
    """One request, and what it has given so far."""

    request: Request
    timings: Timings
    audio: Inspection
    lull: Lull | None
    """The audio that it must better in order to be heard."""
    is_excused: bool
    is_trusted: bool
    """Its silence is played, as a bare session plays it."""
    pcm: bytes = b""
    """What has not been passed on."""
    skipped: float = 0.0
    is_passed_on: bool = False
    is_abandoned: bool = False
    """We stopped listening to a long silence."""

    def piece(self, *, is_last: bool = False, cut: Cut | None = None) -> Piece:
        words = self.timings.take()
        sure_until = self.timings.sure_until
        return Piece(self.request, self.pcm, words, self.skipped, is_last, cut, sure_until)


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
        self._tasks = parts.tasks
        self._retake = Retake()
        self._misreadings = Misreadings()
        self._progress = Progress()
        self._take: _Take | None = None  # the one that is playing
        self._cursor_at = 0.0  # the second of the reply at which the cursor's word begins
        self._compared_at = -math.inf
        self._sockets_before: dict[Candidate, int] = {}
        self._never_ends: set[Candidate] = set()
        self._has_failed = False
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
            self._progress.mark(self._playout.sent, self._place_in_sentence(self._playout.sent))
            self._progress.mark(self._playout.sent, self.cursor)
        self._request = self._doubted = self._take = None
        self._words.clear()
        self._false_starts += self._playout.rewind()
        # The caller has heard this sentence begin twice: the next voice must have all of it.
        self._playout.waits_for_whole = self._false_starts >= 2

    def accept(self, item: Piece) -> None:
        playout, request = self._playout, item.request
        if request is not self._request:
            # What failed before the first sound has not put the transcript out of step.
            self._has_failed = bool(playout.duration) and (self._has_failed or self._has_stalled)
            self._request, self._offset = request, playout.duration - item.skipped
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

    def heard(self) -> Heard:
        """How much of the script the caller has heard by now."""
        playout = self._playout
        text = self._script.text
        place = self._progress.reached(text, playout.played)
        if self._request:
            place = max(place, self._place_in_sentence(playout.played))
        return Heard(text, place, self._has_failed or self._has_stalled)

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

    def _cut(self, request: Request, cut: Cut) -> int:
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

    def _new_request(self, candidate: Candidate, start: int) -> Request:
        if candidate not in self._sockets_before:
            sockets = IdleConnections(candidate.plugin)
            if sockets.is_pooled:
                self._sockets_before[candidate] = sockets.count
        return Request(
            candidate, self._script, start, self._chain.conn_options(candidate, self.options)
        )

    async def attempt(self, candidate: Candidate, report: Report[Piece]) -> None:
        self._attempts += not report.is_standby
        start = self.cursor
        try:
            with self._misreadings.attempt(candidate, start, self._chain.built):
                await self._ask(candidate, report)
        except Exception:
            await report.admitted()
            self._has_failed |= self.cursor == start
            raise

    async def _ask(self, candidate: Candidate, report: Report[Piece]) -> None:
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
        self, request: Request, lull: Lull | None, report: Report[Piece]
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

    async def _keep_ahead(self, request: Request, report: Report[Piece]) -> None:
        await report.admitted()
        await asyncio.sleep(0)  # for the request's own text to go first
        while True:
            self._top_up(request)
            await self._script.next_cut()
            await asyncio.sleep(0)

    def _top_up(self, request: Request) -> None:
        if streams_by_sentence(request.candidate) and self._may_be_heard(request):
            with contained("look-ahead"):
                self.look_ahead.top_up(request, is_playing=request is self._request)

    def _may_be_heard(self, request: Request) -> bool:
        """False while another is playing, and for one that has lost and is only being timed."""
        is_next = self._request is None and request.start == self.cursor
        return not self._is_closed and (is_next or request is self._request)

    async def _read(self, request: Request, lull: Lull | None, report: Report[Piece]) -> None:
        take = self._new_take(request, lull)
        converter = Converter(self._format)
        meter = LagMeter()
        try:
            async with asyncio.timeout(None) as idle:
                await self._listen(take, converter, meter, idle, report)
        except TimeoutError:
            if not idle.expired():
                raise
            self._never_ends.add(request.candidate)
        except APIError as error:
            # A voice that skips all of a text may send nothing for it.
            is_empty = diagnose(error).failure.kind is Kind.EMPTY
            if not (is_empty and self._retake.is_retry(request.start)):
                raise
        finally:
            self._judge_pace(request, meter.stop(), is_whole=report.is_timed and take.is_passed_on)
        await report.admitted()
        take.pcm += converter.flush()
        report.output(self._conclude(take, report))

    def _new_take(self, request: Request, lull: Lull | None) -> _Take:
        is_excused = self._retake.is_excused(request.start)
        is_retry = self._retake.is_retry(request.start)
        checks_off = set(self._checks_off)
        if is_excused:
            checks_off.add(Kind.NOT_AUDIO)
        is_checked = is_timed(request.candidate) and Kind.TOO_SHORT not in checks_off
        timings = Timings(
            self._script,
            request.start,
            is_checked=is_checked,
            is_retry=is_retry,
            is_excused=is_excused,
            hears_muted=Kind.FAINT not in checks_off,
        )
        audio = Inspection(request, self._script, timings, checks_off)
        is_trusted = (self._is_alone or is_excused) and not self._chain.limits.silence_is_failure
        is_same_text = lull is not None and request.end == lull.end
        return _Take(
            request, timings, audio, lull if is_same_text else None, is_excused, is_trusted
        )

    @property
    def _is_alone(self) -> bool:
        return len(self._chain.built) == 1

    async def _listen(
        self,
        take: _Take,
        converter: Converter,
        meter: LagMeter,
        idle: asyncio.Timeout,
        report: Report[Piece],
    ) -> None:
        """Pass on the audio as it comes, until it ends or a check trips."""
        request = take.request
        timings = take.timings
        audio = take.audio
        first_at = math.inf
        silence = 0.0
        async with aclosing(request.frames(self._streams)) as frames:
            async for frame in frames:
                await report.admitted()
                timings.read(frame)
                audio.add(frame)
                take.pcm += converter.push(frame)
                if audio.is_not_audio or audio.cut or timings.omission:
                    return
                if not (audio.sound_ends_at or take.is_trusted):
                    first_at = min(first_at, now())
                    silence = audio.seconds
                take.is_abandoned = silence > LONGEST_SILENCE or (
                    audio.has_stopped and not (self._is_alone or take.is_excused)
                )
                if take.is_abandoned:
                    return
                if take.is_passed_on:
                    self._time(request, frame.duration, meter)
                if take.pcm and not self._must_hold(take):
                    if not take.is_passed_on:
                        take.skipped = min(silence, self._time_lost_since(first_at))
                        take.pcm = take.pcm[self._format.size(take.skipped) :]
                        if not self._playout.duration:
                            self._on_first_audio(self._asked_at(frame.userdata))
                    self._pass_on(take, report)
                elif take.lull:
                    self._compared_at = now()
                if (over_at := self._over_at(take)) or idle.when():
                    idle.reschedule(over_at)

    def _must_hold(self, take: _Take) -> bool:
        audio = take.audio
        if take.timings.is_in_doubt:
            return True
        if take.is_passed_on:
            return False
        if not (audio.sound_ends_at or take.is_trusted):
            return True
        # A second opinion is heard only once it does better.
        if take.lull:
            return not take.lull.is_bettered_by(audio.span)
        return bool(self._doubted) and audio.is_too_short

    def _pass_on(self, take: _Take, report: Report[Piece]) -> None:
        if take.pcm:
            report.output(take.piece())
        if take.request is self._request:
            self._take = take
            if not take.is_passed_on:
                self._top_up(take.request)
        take.pcm = b""
        take.is_passed_on = True

    def _over_at(self, take: _Take) -> float | None:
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

    def _conclude(self, take: _Take, report: Report[Piece]) -> Piece:
        """The request is over. Returns its last piece, or raises if a check refuses it."""
        request = take.request
        timings = take.timings
        audio = take.audio
        is_strict = self._chain.limits.silence_is_failure
        is_retry = self._retake.is_retry(request.start)
        if audio.is_not_audio:
            raise NoOutput(*_NOT_AUDIO) if is_strict else self._refusal(request, *_NOT_AUDIO)
        if take.is_abandoned and audio.sound_ends_at:
            raise self._refusal(request, *_STOPPED)
        has_sound = audio.sound_ends_at or (take.is_trusted and audio.seconds)
        if not (has_sound or request.may_be_silent or (is_retry and take.is_excused)):
            kind, cause = _FAINT if audio.is_faint else _SILENT
            if is_retry or (take.is_abandoned and not is_strict):
                raise self._refusal(request, kind, cause)
            if take.pcm and not is_strict:
                raise Doubtful(kind, cause, take.piece(is_last=True, cut=audio.cut))
            raise NoOutput(kind, cause)

        if not (timings.omission or audio.cut):
            if not request.has_all_its_text:
                raise self._broke_off(take, report)
            timings.end(request.end, is_short=not audio.may_be_whole)
        if timings.omission:
            return self._up_to_omission(take, report)
        if take.lull and not take.is_passed_on and not take.lull.is_bettered_by(audio.span):
            return Piece(request, b"", (), is_last=True)  # the caller has heard all of it

        audio.end()
        last = take.piece(is_last=True, cut=audio.cut)
        if audio.is_too_short and not take.is_excused:
            if request is self._request:
                self._doubted = last
            is_first_answer = not (take.is_passed_on or self._doubted)
            raise Doubtful(*_TOO_SHORT, last if is_first_answer else None)
        audio.learn()
        return last

    def _up_to_omission(self, take: _Take, report: Report[Piece]) -> Piece:
        """End the request where words were left out, so that the same voice is asked from there."""
        request = take.request
        omission = take.timings.omission
        assert omission is not None
        kind, cause = _MUTED if omission.is_muted else _SKIPPED
        if omission.text_end == request.start and self._retake.is_retry(request.start):
            raise self._refusal(request, kind, cause)
        if request is self._request or request.start == self.cursor:
            self._retake.omitted(omission.text_end, is_alone=self._is_alone)
        if omission.stops_short:
            raise self._broke_off(take, report)
        return take.piece(is_last=True, cut=Cut(omission.seconds, omission.text_end, kind))

    def _broke_off(self, take: _Take, report: Report[Piece]) -> NoOutput:
        if take.pcm:
            report.output(take.piece())
        return NoOutput(Kind.CUT, "the audio ended early")

    def _refusal(self, request: Request, kind: Kind, cause: str) -> Doubtful:
        """For audio that is not kept. If nobody does better, it is asked for again unchecked."""
        if request is self._request or request.start == self.cursor:
            self._retake.refused(self.cursor)
        return Doubtful(kind, cause)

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
