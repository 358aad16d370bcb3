"""The STT's side of the race, for the first of the caller's spans that is owed its words.

If the live stream has that span, the first attempt only watches it, since its events go to the
session by themselves. Every other attempt sends the span's audio in a request.

A stream whose interim words have grown is only late, so a hedge may answer for it, with words that
bear them out. Any other may be hearing a noise, and its provider is asked the control question.

A provider that has never been timed may be slow by nature. So while a backup has found no more
words than it might invent for a noise, that provider has until about `SWAP_AFTER`.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from livekit import rtc
from livekit.agents import stt, utils

from voice_supervisor._base.audio import duration_of
from voice_supervisor._base.tasks import Pulse, now
from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._failover.work import AttemptReporter, Work
from voice_supervisor._modalities.audio_input.caller_audio import CallerAudio
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import Doubtful
from voice_supervisor_policies.claims import bears_out, count_words, is_swollen, nearly_holds
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.race.attempts import Need, Stance
from voice_supervisor_policies.repeats import drop_heard
from voice_supervisor_policies.spans import REPLAY_PACE, Awaits, Span, SpanState

from .batch import nothing_heard, recognize, through_stream, transcribe, weight_of
from .checkup import Checkup
from .control import hold_metrics
from .events import FINAL, shifted, text_of, transcript_of, wall_clock_end, with_text
from .listening import Listening
from .provider_stream import ProviderStream
from .relay import Relay

_SHORT_REPLAY = 1.5  # little more than the control phrase
_ENDS_WITHIN = 0.3
_BEFORE_A_NOTICE = 0.1
_MOST_INVENTED = 3  # words, as in "Thanks for watching"
_LONGEST_REPLAY = 4.0  # seconds of audio. More would be slow, so a request is tried first


@dataclass(frozen=True)
class Words:
    candidate: Candidate
    event: stt.SpeechEvent | None = None
    """None if the live stream gave them."""
    is_first_try: bool = False


def _swollen(answer: Words) -> Doubtful:
    return Doubtful(Kind.LOOP, "more words than the speech could hold", answer)


class Transcription(Work[Words]):
    """The race's work for some spans."""

    def __init__(
        self,
        context: ModalityContext,
        audio: CallerAudio,
        relay: Relay,
        listening: Listening,
        checkup: Checkup,
        changed: Pulse,
        *,
        most_spans: int | None,
    ) -> None:
        """`most_spans` leaves later spans for requests of their own, as a bare session does."""
        super().__init__(listening.options)
        self._chain = context.chain
        self._streams = context.streams
        self._handle = context.handle
        self._spans = audio.spans
        self._replay_buffer = audio.replay_buffer
        self._relay = relay
        self._listening = listening
        self._audio_changed = changed
        self.first = self._spans.owed[0]
        self.live = listening.live if self.first.awaits is not Awaits.REQUEST else None
        self.wordless: stt.SpeechEvent | None = None
        """A result such as ".", which a bare session would pass on."""
        self.came_too_late = False
        """A failure held up its words until push-to-talk had committed the turn without them."""
        self.has_missed_commit: Callable[[], bool] = lambda: False
        self.on_dead_end: Callable[[], None] = lambda: None
        """Called when `is_off_tape` or `is_only_checking` may have become true."""
        self.not_before.update(listening.not_before)
        self._checkup = checkup
        self._hold_after = context.settings.hold_after
        self._most_spans = most_spans
        self._asked: list[Span] = []  # fixed by the first request, so that all answer the same
        self._owed_since: float | None = None
        self._tried: set[Candidate] = set()
        self._silent: set[Candidate] = set()
        self._attempts: Counter[Candidate] = Counter()
        self._replayed = 0.0  # seconds of audio in the live provider's second try
        self._replay_ends_at = 0.0  # if the stream is well
        self._replay_ended = asyncio.Event()
        self._has_watched = False
        self._is_keeping_up = self.live is not None and bool(self._spans.interim_text)
        self._is_live_doubted = False
        self._may_be_noise = True
        self._first_asked: Candidate | None = None  # while its request is open

    @property
    def spans(self) -> list[Span]:
        if self._asked:
            return self._asked
        awaits = self.first.awaits
        owed = list(takewhile(lambda s: s.awaits is awaits and not s.is_gap, self._spans.owed))
        return owed[: self._most_spans] if self.first in owed else [self.first]

    @property
    def is_off_tape(self) -> bool:
        """Whether a replay would lack the start of the speech."""
        return not self._asked and self._spans.is_off_tape(self.first, self._replay_buffer.end)

    @property
    def is_only_checking(self) -> bool:
        """Whether one provider has answered a request with nothing, and no other has been asked."""
        is_one_silence = len(self._tried) == 1 and self._silent == self._tried
        return is_one_silence and self.live is None and self.wordless is None

    @property
    def _extent(self) -> list[tuple[float, float]]:
        return [(span.start, span.end) for span in self.spans]

    @property
    def is_unanswered(self) -> bool:
        """A final may show that earlier speech was skipped, which is then served first."""
        return self.first in (self._spans.owed if self._asked else self._spans.owed[:1])

    @property
    def need(self) -> Need:
        owed = self._spans.owed
        if not self._asked and self.first in owed:
            self._owed_since = self._first_owed_since()
        is_blocking = bool(self._relay.held_text) or not set(owed) <= set(self.spans)
        # Words that the stream skipped may reverse the meaning of the rest, so late beats never.
        is_blocking &= self.first.awaits is not Awaits.SECOND_OPINION
        return Need(self._owed_since, is_blocking=is_blocking)

    def _first_owed_since(self) -> float | None:
        return self._spans.owed_since(self.first, has_standby=self._chain.has_standby)

    @property
    def weight(self) -> float:
        """A stream that transcribes as the caller speaks needs no longer for longer speech."""
        return 1.0 if self._is_keeping_up else self._requests_weight

    @property
    def _requests_weight(self) -> float:
        return weight_of(sum(span.end - span.start for span in self.spans))

    def accept(self, item: Words) -> None:
        if item.event is None:
            return
        if self.first.is_gap:
            self._fill_gap(item.candidate, item.event)
            return
        is_as_bare = item.candidate is self._chain.built[0] and item.is_first_try
        is_too_late = self.has_missed_commit() and not is_as_bare
        # LiveKit commits a stream's interim words when their final is late.
        is_shown = is_too_late and nearly_holds(self._spans.interim_text, text_of(item.event))
        self.came_too_late = is_too_late and not is_shown
        self._spans.settle(self.spans[-1].end, SpanState.TRANSCRIBED)
        if not is_too_late:  # or they would open the caller's next turn
            self._relay.from_request(item.event)
        if self.live and self.live is self._listening.live:  # it might yet give the same words
            if self.live.is_watched:
                self._listening.put_on_trial()
            self._listening.hand_to(item.candidate)

    def _fill_gap(self, candidate: Candidate, event: stt.SpeechEvent) -> None:
        """The stream has the words on either side, so it is kept unless another had to answer."""
        if self.first.state is not SpanState.OPEN:
            return
        self._spans.settle(self.first.end, SpanState.TRANSCRIBED)
        self._relay.fill_gap(self.first, event)
        if self.live and self.live is self._listening.live and candidate is not self.live.candidate:
            self._listening.hand_to(candidate)

    async def attempt(self, candidate: Candidate, report: AttemptReporter[Words]) -> None:
        if not report.is_standby:
            self._attempts[candidate] += 1
        if self.live and self.live.candidate is candidate and not self._has_watched:
            self._has_watched = True
            await self._watch(self.live, report)
            return
        is_opening = self.live is None and self._attempts.total() == 1 and not report.is_standby
        if is_opening:
            self._first_asked = candidate
        try:
            await self._ask(candidate, report)
        except asyncio.CancelledError:
            if candidate not in self._silent:  # a hedge that was withdrawn
                self._tried.discard(candidate)
            raise
        finally:
            if is_opening:
                self._first_asked = None
                self._audio_changed.send()

    async def _wait_for_first_choice(
        self, candidate: Candidate, report: AttemptReporter[Words]
    ) -> None:
        """Hold a hedge's words back. The race withdraws it if the first request finds none."""
        while (first := self._first_asked) and first is not candidate:
            if not self._may_be_noise or self._chain.is_pace_known(first):
                return
            span = self.first
            swap_at = span.ended_at + self._checkup.question.timeouts(first).swap
            notice_at = span.ended_at - (span.end - span.speech_end) + self._hold_after
            if now() >= (until := min(swap_at, notice_at - _BEFORE_A_NOTICE)):
                return
            report.is_timed = False
            await self._audio_changed.wait_until(until)

    async def control(self, candidate: Candidate, report: AttemptReporter[Words]) -> None:
        live = self.live
        if live and live.candidate is candidate and live.error is None:
            self._is_live_doubted = True
            report.alive(self._checkup.question.timeouts(candidate).deadline)
            if await self._checkup.control(live, lambda: self._may_be_noise):
                await self._control_at_length(live)
        else:
            await self._checkup.question.by_request(candidate, report)

    async def _control_at_length(self, live: ProviderStream) -> None:
        """Streams that stall after a few seconds pass a short question, and drop the same speech.

        So while the second try has not ended, the phrase is put as far into a stream as that went.
        """
        question = self._checkup.question
        takes = REPLAY_PACE * self._replayed + 2 * question.patience(live.candidate)
        has_time = takes + _SHORT_REPLAY < question.timeouts(live.candidate).deadline
        if self._replayed <= _SHORT_REPLAY or question.is_lone or not has_time:
            return
        ended = asyncio.create_task(self._replay_ended.wait())
        tasks: list[asyncio.Task[bool]] = [ended]
        try:
            await asyncio.wait(tasks, timeout=self._replay_ends_at - now())
            if not ended.done():
                asking = asyncio.create_task(
                    self._checkup.control(live, lambda: self._may_be_noise, lead_in=self._replayed)
                )
                tasks.append(asking)
                await asyncio.wait(tasks, return_when="FIRST_COMPLETED")
                if asking.done():
                    asking.result()
        finally:
            await utils.aio.cancel_and_wait(*tasks)

    async def _watch(self, live: ProviderStream, report: AttemptReporter[Words]) -> None:
        claims = self._spans.claims.count
        live.is_watched = True
        try:
            while self.is_unanswered:
                self._report_on(live, report)
                await self._audio_changed.wait()
            has_words = self._spans.claims.count > claims
            if live in self._listening.on_trial or live.has_late_final:
                while live in self._listening.on_trial:
                    await self._audio_changed.wait()
                if live.error:
                    raise live.error
                has_words = live.has_late_final
        finally:
            live.is_watched = False
            self._listening.end_trial(live)
        if has_words:
            report.output(Words(live.candidate))

    def _report_on(self, live: ProviderStream, report: AttemptReporter[Words]) -> None:
        """Tell the race what the stream makes of the span. Raises if it is done with it."""
        spans = self._spans
        span = self.first
        if self._relay.swollen and self._relay.swollen[0] is span:
            raise _swollen(Words(live.candidate, self._relay.swollen[1]))
        if span.awaits is not Awaits.STREAM:
            raise live.error or nothing_heard()
        if self._checkup.has_failed(live) and not (spans.speaking or self._is_live_doubted):
            raise nothing_heard()
        hold = spans.hold(
            span,
            takes_turns=self._handle.stt_takes_turns,
            is_pace_known=self._chain.is_pace_known(live.candidate),
        )
        report.alive((self._first_owed_since() or now()) + hold - now())
        report.stance(Stance.LISTENING if self._is_live_doubted else spans.stance(span))

    async def _ask(self, candidate: Candidate, report: AttemptReporter[Words]) -> None:
        if self.is_off_tape:
            await report.admitted()
            self.on_dead_end()
            return
        spans = self._spans
        asked = self.spans
        extent = self._extent
        if not (was_standby := report.is_standby):
            self._asked = asked
            self._tried.add(candidate)
        first = asked[0]
        last = asked[-1]
        replay_buffer = self._replay_buffer
        start = max(first.start, replay_buffer.start)
        claims = spans.claims.count
        heard = " ".join(span.heard for span in asked)
        is_first_try = self._attempts[candidate] == 1
        is_second_try = self._is_second_try(candidate)
        metrics = hold_metrics(candidate) if is_second_try else []
        event = stt.SpeechEvent(FINAL)
        if frames := list(replay_buffer.between(start, last.end)):
            event = await self._request(candidate, frames, last.speech_end - start, report)
        if count_words(text_of(event)) > _MOST_INVENTED:
            self._may_be_noise = False
            self._audio_changed.send()
        if was_standby:
            await report.admitted()
            if extent != self._extent:  # the caller, or the live stream, has moved on since
                await self._ask(candidate, report)
                return
            self._asked = asked
            self._tried.add(candidate)
        if not text_of(event):
            self._record_silence(candidate, event, start)
            raise nothing_heard()

        await self._wait_for_first_choice(candidate, report)
        if self._disputes_stream(text_of(event)):
            await self._stand_aside(candidate, report)
            if is_second_try:
                return
        if first.awaits is Awaits.STREAM:
            heard = f"{heard} {spans.claims.since(claims)}"
        text = drop_heard(heard, text_of(event))[1] if heard.strip() else text_of(event)
        if not text or spans.is_accounted_for(first, text, self._relay.held_text):
            if self.live:
                raise nothing_heard()
            return
        for each in metrics:
            self._chain.on_metrics(each)
        words = Words(candidate, with_text(self._on_our_clock(event, start), text), is_first_try)
        if is_swollen(transcript_of(event, 0.0), last.speech_end - start):
            raise _swollen(words)
        if not heard.strip():
            self._relay.remember(event, asked, -start)
        report.output(words)

    def _is_second_try(self, candidate: Candidate) -> bool:
        live = self.live
        has_listened = live is not None and live.candidate is candidate and live.error is None
        return has_listened or candidate in self._silent

    async def _request(
        self,
        candidate: Candidate,
        frames: Sequence[rtc.AudioFrame],
        speech_end: float,
        report: AttemptReporter[Words],
    ) -> stt.SpeechEvent:
        language = self._listening.language
        options = self._chain.conn_options(candidate, self.options)
        if self.live and self.live.candidate is candidate:
            report.is_timed = False  # its pace is that of its live stream
        if self._is_keeping_up:  # the race does not allow for the length of the audio
            report.is_timed = False
            report.alive(
                (self._requests_weight - 1) * self._checkup.question.timeouts(candidate).swap
            )
        if not self._needs_a_stream(candidate):
            return await transcribe(
                self._streams, candidate, frames, language, options, report, speech_end
            )
        if speech_end > _LONGEST_REPLAY and self.live and not self._checkup.has_failed(self.live):
            event = await recognize(candidate, frames, language, options)
            if event and not 0 < count_words(text_of(event)) <= _MOST_INVENTED:
                return event
        self._replayed = duration_of(frames)
        self._replay_ends_at = now() + REPLAY_PACE * self._replayed + _ENDS_WITHIN
        stream = candidate.plugin.stream(language=language, conn_options=options)
        async with self._streams.using(stream):
            return await through_stream(
                stream,
                frames,
                report,
                speech_end,
                patience=self._checkup.question.patience(candidate),
                on_words=self._relay.expect_earlier_words,
                on_end=self._replay_ended.set,
            )

    def _needs_a_stream(self, candidate: Candidate) -> bool:
        """Whether this is to be the live stream's own request again.

        A vendor's `recognize` may be another model, which invents what its streams rightly ignore.
        """
        live = self.live
        if live is None or live.candidate is not candidate or live.error or self._relay.swollen:
            return False
        if not self._is_live_doubted and self._spans.stance(self.first) is Stance.HEARING:
            return False  # it is a hedge
        return not self._chain.is_convicted(candidate)  # or else there is no other way

    def _record_silence(self, candidate: Candidate, event: stt.SpeechEvent, start: float) -> None:
        is_punctuation = bool(event.alternatives and event.alternatives[0].text)
        if is_punctuation and self.wordless is None and self.live is None:
            self.wordless = self._on_our_clock(event, start)
        self._silent.add(candidate)
        if self.live and self.live.candidate is candidate:
            for span in self._asked:
                span.was_silent_again = True
            self._relay.release()
            self._audio_changed.send()
        self.on_dead_end()

    def _disputes_stream(self, text: str) -> bool:
        """Whether a hedge's words fail to bear out those that the stream has shown."""
        if self.live is None or not self.live.is_watched or self._is_live_doubted:
            return False
        return not bears_out(text, self._spans.interim_text)

    async def _stand_aside(self, candidate: Candidate, report: AttemptReporter[Words]) -> None:
        """Leave the sound to the control question, for which the race withdraws other providers."""
        live = self.live
        assert live is not None
        self._is_live_doubted = True
        self._audio_changed.send()
        if candidate is live.candidate:
            await self._ask(candidate, report)
            return
        while live.is_watched:
            await self._audio_changed.wait()

    def _on_our_clock(self, event: stt.SpeechEvent, start: float) -> stt.SpeechEvent:
        """If the result has no times, the VAD's will do."""
        offset = self._relay.offset
        data = event.alternatives[0]
        first = self._asked[0]
        last = self._asked[-1]
        if not self._chain.built[0].streams:  # LiveKit's turns go by the times, which it leaves
            event = replace(event, alternatives=[data])
        elif data.end_time:
            event = shifted(event, offset + start)
        else:
            began = offset + max(first.speech_start, start)
            ended = offset + last.speech_end
            event = replace(event, alternatives=[replace(data, start_time=began, end_time=ended)])
        return replace(
            event, type=FINAL, speech_end_time=event.speech_end_time or wall_clock_end(last)
        )
