"""Reads the audio of a TTS request to its end, and reports it to the race.

Each frame goes through an `AudioGate`, which decides what may be heard. The reader does the parts
that depend on the clock and on the rest of the reply: it ends a stream that stays open after its
last audio, and it measures whether the voice keeps up with playback.
"""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from livekit.agents import APIError

from voice_supervisor._base.tasks import now
from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._failover.work import AttemptReporter
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import Diagnosis, NoOutput, UnconfirmedOutput, diagnose
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.health import CircuitState
from voice_supervisor_policies.stutter import PlaybackLag
from voice_supervisor_policies.text import ends_sentence

from .audio_gate import AudioCheckOptions, AudioGate, SpeechChunk
from .check_history import AudioCheckHistory
from .lag_meter import LagMeter
from .playout import Playout
from .reply_text import ReplyText
from .speech_progress import SpeechProgress
from .stall_baseline import StallBaseline
from .synthesis_request import SynthesisRequest

# A stream that has given all the audio expected of it is over after this long with no more.
_IDLE_SECONDS = 0.5


class RequestReader:
    """Reads every request of one reply for `Synthesis`. Several reads may run at once.

    Args:
        context: The TTS's collaborators in this call.
        reply: The reply's text.
        playout: Consulted for when the caller will run out of audio.
        progress: Says which request is playing, and keeps what is known about that request.
        check_history: What the checks have already rejected in this reply.
        on_first_audio: Called with a frame's `userdata` when the reply's first audio is ready.
        on_playing: Called with a request once its first audio has been accepted.
        is_live: Whether a caller is listening, so that the pace of the audio matters.
    """

    def __init__(
        self,
        context: ModalityContext,
        reply: ReplyText,
        playout: Playout,
        progress: SpeechProgress,
        check_history: AudioCheckHistory,
        *,
        on_first_audio: Callable[[dict[str, float]], None],
        on_playing: Callable[[SynthesisRequest], None],
        is_live: bool,
    ) -> None:
        self._chain = context.chain
        self._streams = context.streams
        self._checks_off = context.settings.checks_off
        self._reply = reply
        self._playout = playout
        self._progress = progress
        self._check_history = check_history
        self._on_first_audio = on_first_audio
        self._on_playing = on_playing
        self._is_live = is_live
        self._voices_that_stay_open: set[Candidate] = set()

    async def read(
        self,
        request: SynthesisRequest,
        baseline: StallBaseline | None,
        report: AttemptReporter[SpeechChunk],
    ) -> None:
        """Report a request's audio as it arrives.

        With a `baseline`, which is the length of an earlier request that went quiet, the audio is
        reported only if it turns out longer.

        Raises:
            UnconfirmedOutput: A check doubts the audio, and another voice should be asked.
            NoOutput: The audio is missing, or ended early. The voice's own errors are raised too.
        """
        options = AudioCheckOptions(
            checks_off=self._checks_off,
            is_only_voice=len(self._chain.built) == 1,
            silence_is_failure=self._chain.limits.silence_is_failure,
        )
        gate = AudioGate(
            request, self._reply, self._playout.format, options, self._check_history, baseline
        )
        meter = LagMeter()

        try:
            async with asyncio.timeout(None) as idle_timeout:
                await self._read_frames(gate, meter, idle_timeout, report)
        except TimeoutError:
            if not idle_timeout.expired():
                raise
            self._voices_that_stay_open.add(request.candidate)
        except APIError as error:
            # A voice that skips all of a text may send nothing for it. The gate judges that.
            if not (gate.is_retry and diagnose(error).failure.kind is Kind.EMPTY):
                raise
        finally:
            lag = meter.stop()
            # A request that was sent ahead of time had a head start, so its lack of gaps does not
            # show that the voice keeps up.
            is_fair_test = report.is_timed and gate.is_open
            if lag.gaps or is_fair_test:
                self._check_for_stutter(request.candidate, lag)

        await report.wait_until_admitted()
        self._report_ending(gate, report)

    async def _read_frames(
        self,
        gate: AudioGate,
        meter: LagMeter,
        idle_timeout: asyncio.Timeout,
        report: AttemptReporter[SpeechChunk],
    ) -> None:
        """Report audio as the gate releases it, until the stream ends or a check trips."""
        progress = self._progress
        async with aclosing(gate.request.frames(self._streams)) as frames:
            async for frame in frames:
                await report.wait_until_admitted()
                gate.add(frame)
                if gate.has_tripped:
                    return

                if gate.is_open:
                    self._measure_lag(gate.request, frame.duration, meter)
                if gate.can_release(is_second_opinion=progress.doubted_ending is not None):
                    self._report_audio(gate, frame.userdata, report)
                elif gate.baseline:
                    progress.last_compared_at = now()

                deadline = self._idle_deadline(gate)
                if deadline or idle_timeout.when():
                    idle_timeout.reschedule(deadline)

    def _report_audio(
        self, gate: AudioGate, userdata: dict[str, float], report: AttemptReporter[SpeechChunk]
    ) -> None:
        if gate.is_open:
            report.output(gate.release())
            return

        gate.open(max_skipped_seconds=self._silence_heard_since(gate.holding_silence_since))
        if not self._playout.duration:
            self._on_first_audio(userdata)

        report.output(gate.release())
        if gate.request is self._progress.playing:  # the race has accepted it
            self._progress.playing_gate = gate
            self._on_playing(gate.request)

    def _silence_heard_since(self, moment: float) -> float:
        """Return how many seconds the caller has been without audio since `moment`.

        A bare session would have spent them playing the leading silence that the gate held back.
        Skipping that much of the silence makes the first word no later than in a bare session.
        """
        if not self._is_live:
            return 0.0
        return max(0.0, now() - max(moment, self._playout.runs_out_at))

    def _idle_deadline(self, gate: AudioGate) -> float | None:
        """Return when to give up on a stream that stays open, or None while more audio is due."""
        request = gate.request
        if not request.has_all_its_text:
            return None

        if not gate.is_open:
            if gate.baseline and gate.baseline.is_matched_by(gate.audio.sound_span):
                return now() + _IDLE_SECONDS
            return None

        progress = self._progress
        if request is progress.playing and not self._reply.has_words(progress.cursor, request.end):
            # The request's last timed word has arrived.
            return max(now() + _IDLE_SECONDS, self._playout.runs_out_at)

        stays_open = request.candidate in self._voices_that_stay_open
        if stays_open and gate.audio.stall_baseline(request.start, 0.0):
            # The audio looks complete. Ending early gives the next request time to start.
            return max(now() + _IDLE_SECONDS, self._playout.runs_out_at - _IDLE_SECONDS)
        return None

    def _report_ending(self, gate: AudioGate, report: AttemptReporter[SpeechChunk]) -> None:
        """Report the request's last chunk, or raise if the request is incomplete or doubtful."""
        request = gate.request
        progress = self._progress
        may_be_heard = request is progress.playing or request.start == progress.cursor
        ending = gate.finish(may_be_heard=may_be_heard)
        if not ending.is_last:
            if ending.pcm:
                report.output(ending)
            raise NoOutput(Kind.CUT, "the audio ended early")

        has_omission = ending.truncation is not None and ending.truncation.kind is not Kind.RUNS_ON
        if not (has_omission or gate.is_excused or gate.baseline):
            if gate.audio.is_too_short:
                raise self._doubt_short_audio(gate, ending)
            gate.audio.learn_rate()
        report.output(ending)

    def _doubt_short_audio(self, gate: AudioGate, ending: SpeechChunk) -> UnconfirmedOutput:
        """Build the error for audio that seems too short. Keep the audio in case none is better."""
        progress = self._progress
        if gate.request is progress.playing:
            progress.doubted_ending = ending

        # The race passes on the error's answer, which must not repeat audio that was played.
        is_first_answer = not (gate.is_open or progress.doubted_ending)
        answer = ending if is_first_answer else None
        return UnconfirmedOutput(Kind.TOO_SHORT, "the audio is far too short for its text", answer)

    def _measure_lag(self, request: SynthesisRequest, seconds: float, meter: LagMeter) -> None:
        """Tell the meter of a frame of `seconds`, and of how long the caller waited for it."""
        # A voice that is still being sent text may be waiting for the LLM.
        if request is not self._progress.playing or not request.has_all_its_text:
            return

        gap = 0.0 if self._playout.sends_only_final else now() - self._playout.runs_out_at
        if gap > 0 and ends_sentence(self._reply.text[request.start : self._progress.cursor]):
            meter.excuse(gap)  # the race handles a wait between sentences, as lateness
            gap = 0.0
        meter.add(seconds, gap=gap)

    def _check_for_stutter(self, voice: Candidate, lag: PlaybackLag) -> None:
        """Add a request's lag to its voice's total, and blame the voice if that is a stutter."""
        if not self._is_live or Kind.STUTTER in self._checks_off:
            return

        voice.lag = voice.lag.followed_by(lag)
        if voice.lag.is_stutter and self._has_replacement(voice):
            voice.lag = PlaybackLag()
            diagnosis = Diagnosis.without_error(Kind.STUTTER, "slower than real time")
            self._chain.record_outcome(
                voice, "failed", diagnosis, started_at=now() - lag.elapsed_seconds
            )

    def _has_replacement(self, voice: Candidate) -> bool:
        """Whether another voice is fit to speak. A stuttering voice is better than none."""
        return any(
            other.speaks_language and self._chain.circuit_state(other) is not CircuitState.BENCHED
            for other in self._chain.built
            if other is not voice
        )
