"""The TTS's side of a race: what an attempt does, and what becomes of its output.

A reply is spoken in one or more requests, and one race is run for each. Every attempt starts at the
*cursor*, which is the first sentence or timed word whose audio is not yet complete. So when a voice
breaks off, the next one goes on from there.
"""

import asyncio
import time
from collections.abc import Callable

from livekit.agents import APIConnectOptions, utils
from livekit.agents.types import USERDATA_TTS_STARTED_TIME

from voice_supervisor._base.log import log_and_suppress
from voice_supervisor._base.tasks import now
from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._failover.work import AttemptReporter, Work
from voice_supervisor._livekit.idle_connections import IdleConnections
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import diagnose
from voice_supervisor._providers.misreadings import MisreadingTracker
from voice_supervisor._providers.stream_closer import CLOSE_WAIT_SECONDS
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.race.attempts import RequestProgress

from .audio_gate import SpeechChunk
from .check_history import AudioCheckHistory
from .look_ahead import LookAhead
from .playout import Playout
from .reply_text import ReplyText
from .request_reader import RequestReader
from .sockets import SurplusSockets, may_be_closed_socket
from .speech_progress import SpeechProgress
from .stall_baseline import StallBaseline
from .synthesis_request import SynthesisRequest, streams_by_sentence


class Synthesis(Work[SpeechChunk]):
    """The work of speaking one reply. `SupervisedTTS` gives it to one race after another.

    Args:
        context: The TTS's collaborators in this call.
        reply: The text to speak, which may still be growing.
        playout: Where accepted audio goes.
        options: The connection options that the session or the application asked for.
        on_first_audio: Called when the reply's first audio is ready, with the
            `time.perf_counter` time at which that audio was requested.
        is_live: Whether a caller is listening, rather than a program collecting the audio.
    """

    def __init__(
        self,
        context: ModalityContext,
        reply: ReplyText,
        playout: Playout,
        options: APIConnectOptions,
        on_first_audio: Callable[[float], None],
        *,
        is_live: bool,
    ) -> None:
        super().__init__(options)
        self.speech_progress = SpeechProgress(reply, playout, context.log)
        self._reply = reply
        self._playout = playout
        self._chain = context.chain
        self._on_first_audio = on_first_audio
        self._attempt_count = 0
        self._is_closed = False

        self._check_history = AudioCheckHistory()
        self._misreadings = MisreadingTracker()
        self._sockets = SurplusSockets(context.tasks)
        self._look_ahead = LookAhead(reply, context.streams, self._new_request)
        self._reader = RequestReader(
            context,
            reply,
            playout,
            self.speech_progress,
            self._check_history,
            on_first_audio=self._report_first_audio,
            on_playing=self._top_up_look_ahead,
            is_live=is_live,
        )
        # Each race replaces `notify_changed`, so it must be looked up at every call.
        reply.on_sentence = lambda: self.notify_changed()

    @property
    def progress(self) -> RequestProgress:
        return self.speech_progress.request_progress

    def accept(self, item: SpeechChunk) -> None:
        if item.request is not self.speech_progress.playing:
            self._look_ahead.discard_unless_after(item.request)
        self._check_history.record_acceptance()
        self.speech_progress.accept(item)

    def rewind(self) -> None:
        self.speech_progress.rewind()

    def finish_race(self) -> None:
        """Accept any audio that the checks doubted, since no voice has done better."""
        if self.speech_progress.doubted_ending:
            self.accept(self.speech_progress.doubted_ending)
        self._check_history.record_race_end(self.speech_progress.cursor)

    def close(self) -> None:
        """Stop all work on the reply, whether it was finished or interrupted."""
        self._is_closed = True
        self._playout.cancel_timer()
        self._look_ahead.discard()
        self._sockets.close_soon()

    async def attempt(self, candidate: Candidate, report: AttemptReporter[SpeechChunk]) -> None:
        if not report.is_standby:
            self._attempt_count += 1
        start = self.speech_progress.cursor

        try:
            with self._misreadings.attempt(candidate, start, self._chain.built):
                await self._ask_voice(candidate, report)
        except Exception:
            await report.wait_until_admitted()
            if self.speech_progress.cursor == start:
                self.speech_progress.record_failure()
            raise

    async def _ask_voice(self, candidate: Candidate, report: AttemptReporter[SpeechChunk]) -> None:
        """Send a voice the text from the cursor, and read its audio.

        Two failures say nothing about the voice, so it is asked again without blame: a rate limit
        that our look-ahead ran into, and a pooled socket that was closed while it lay idle.
        """
        start = self.speech_progress.cursor
        baseline = self.speech_progress.stall_baseline()
        opened_ahead = None if baseline else self._look_ahead.pop(candidate, start)
        request = opened_ahead or self._new_request(candidate, start)
        if opened_ahead:
            report.is_timed = False  # it was sent early, so its latency is not learned

        try:
            await self._read_with_look_ahead(request, baseline, report)
            return
        except Exception as error:
            if request.has_audio or self.speech_progress.cursor != start or self._is_closed:
                raise
            kind = diagnose(error, candidate.profile).failure.kind
            has_too_many_streams = opened_ahead is not None and kind is Kind.RATE_LIMIT
            is_socket_stale = request.had_idle_socket and may_be_closed_socket(error, candidate)
            if not (has_too_many_streams or is_socket_stale):
                raise

        self._look_ahead.discard_if_for(candidate)
        report.is_timed = False
        if has_too_many_streams:
            # A bare session opens one stream at a time, and would not have met the limit.
            candidate.needs_single_stream = True
            await asyncio.sleep(CLOSE_WAIT_SECONDS)  # lets the discarded streams close
        else:
            # The pool's other sockets have been idle for just as long.
            IdleConnections(candidate.plugin).discard()
        await self._read_with_look_ahead(self._new_request(candidate, start), baseline, report)

    async def _read_with_look_ahead(
        self,
        request: SynthesisRequest,
        baseline: StallBaseline | None,
        report: AttemptReporter[SpeechChunk],
    ) -> None:
        """Read a request. If its voice streams by sentence, request the next ones meanwhile."""
        if baseline:
            request.send(baseline.end)  # the lengths can be compared only for the same text
        if baseline or not streams_by_sentence(request.candidate):
            await self._reader.read(request, baseline, report)
            return

        look_ahead_task = asyncio.create_task(self._keep_looking_ahead(request, report))
        try:
            await self._reader.read(request, baseline, report)
        finally:
            await utils.aio.cancel_and_wait(look_ahead_task)

    async def _keep_looking_ahead(
        self, request: SynthesisRequest, report: AttemptReporter[SpeechChunk]
    ) -> None:
        await report.wait_until_admitted()
        while True:
            await asyncio.sleep(0)  # lets the request's own text be sent first
            self._top_up_look_ahead(request)
            await self._reply.wait_for_boundary()

    def _top_up_look_ahead(self, request: SynthesisRequest) -> None:
        if streams_by_sentence(request.candidate) and self._is_playing_or_next(request):
            with log_and_suppress("look-ahead"):
                self._look_ahead.top_up(request, is_playing=request is self.speech_progress.playing)

    def _is_playing_or_next(self, request: SynthesisRequest) -> bool:
        """Whether the request is playing or would play next. One that has lost its race is not."""
        if self._is_closed:
            return False
        if self.speech_progress.playing is None:
            return request.start == self.speech_progress.cursor
        return request is self.speech_progress.playing

    def _new_request(self, candidate: Candidate, start: int) -> SynthesisRequest:
        self._sockets.record_use(candidate)
        options = self._chain.conn_options(candidate, self.options)
        return SynthesisRequest(candidate, self._reply, start, options)

    def _report_first_audio(self, frame_userdata: dict[str, float]) -> None:
        """Work out when the first audio was requested, for LiveKit's time-to-first-byte metric."""
        if self._attempt_count == 1 and USERDATA_TTS_STARTED_TIME in frame_userdata:
            self._on_first_audio(frame_userdata[USERDATA_TTS_STARTED_TIME])
            return

        # The voice's own start time is missing, or leaves out the wait for an earlier attempt.
        ready_at = self._reply.sentence_ready_at(0)
        waited = 0.0 if ready_at is None else now() - ready_at
        self._on_first_audio(time.perf_counter() - waited)
