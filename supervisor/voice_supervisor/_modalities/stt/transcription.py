"""The STT's side of the race, for the first of the caller's spans that is owed its words.

If the live stream has that span, the first attempt only watches it, since its events go to the
session by themselves. Every other attempt sends the span's audio in a request.
"""

from dataclasses import dataclass, replace
from itertools import takewhile

from livekit.agents import stt

from voice_supervisor._base.tasks import Pulse, now
from voice_supervisor._failover.work import Report, Work
from voice_supervisor._modalities.descriptor import Parts
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor_policies.attempts import Need
from voice_supervisor_policies.repeats import drop_heard
from voice_supervisor_policies.spans import Awaits, Span, State

from .batch import nothing_heard, transcribe, weight_of
from .caller_audio import CallerAudio
from .events import FINAL, shifted, text_of, wall_clock_end, with_text
from .listening import Listening
from .provider_stream import ProviderStream
from .relay import Relay


@dataclass(frozen=True)
class Words:
    candidate: Candidate
    event: stt.SpeechEvent | None = None
    """None if the live stream gave them."""


class Transcription(Work[Words]):
    def __init__(
        self,
        parts: Parts,
        audio: CallerAudio,
        relay: Relay,
        listening: Listening,
        changed: Pulse,
        *,
        one_at_a_time: bool,
    ) -> None:
        """`one_at_a_time` leaves later spans for requests of their own, as a bare session does."""
        super().__init__(listening.options)
        self._chain, self._streams, self._handle = parts.chain, parts.streams, parts.handle
        self._spans, self._tape = audio.spans, audio.tape
        self._relay, self._listening, self._audio_changed = relay, listening, changed
        self.first = self._spans.owed[0]
        self.live = listening.live if self.first.awaits is not Awaits.REQUEST else None
        self.wordless: stt.SpeechEvent | None = None
        """A result such as ".", which a bare session would pass on."""
        self._one_at_a_time = one_at_a_time
        self._asked: list[Span] = []  # fixed by the first request, so that all answer the same
        self._owed_since: float | None = None
        self._is_watching = False

    @property
    def spans(self) -> list[Span]:
        if self._asked:
            return self._asked
        awaits = self.first.awaits
        owed = list(takewhile(lambda span: span.awaits is awaits, self._spans.owed))
        return owed if self.first in owed and not self._one_at_a_time else [self.first]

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
        return weight_of(sum(span.end - span.start for span in self.spans))

    def accept(self, item: Words) -> None:
        if item.event is None:
            return
        self._spans.settle(self._asked[-1].end, State.TRANSCRIBED)
        self._relay.from_request(item.event)
        if self.live and self.live is self._listening.live:  # it might yet give the same words
            self._listening.hand_to(item.candidate)

    async def attempt(self, candidate: Candidate, report: Report[Words]) -> None:
        if self.live and self.live.candidate is candidate and not self._is_watching:
            self._is_watching = True
            await self._watch(self.live, report)
        else:
            await self._ask(candidate, report)

    async def _watch(self, live: ProviderStream, report: Report[Words]) -> None:
        spans, span = self._spans, self.first
        claims, live.is_watched = spans.claims.count, True
        try:
            while self.is_unanswered:
                if span.awaits is not Awaits.STREAM:
                    raise live.error or nothing_heard()
                hold = spans.hold(
                    span,
                    takes_turns=self._handle.stt_takes_turns,
                    is_pace_known=self._chain.is_pace_known(live.candidate),
                )
                report.alive((self._first_owed_since() or now()) + hold - now())
                report.stance(spans.stance(span))
                await self._audio_changed.wait()
        finally:
            live.is_watched = False
        if spans.claims.count > claims:
            report.output(Words(live.candidate))

    async def _ask(self, candidate: Candidate, report: Report[Words]) -> None:
        spans, language = self._spans, self._listening.language
        asked, extent = self.spans, self._extent
        if not (was_standby := report.is_standby):
            self._asked = asked
        first, last, tape = asked[0], asked[-1], self._tape
        start, claims = max(first.start, tape.start), spans.claims.count
        heard = " ".join(span.heard for span in asked)
        event = stt.SpeechEvent(FINAL)
        if frames := list(tape.between(start, last.end)):
            options = self._chain.conn_options(candidate, self.options)
            event = await transcribe(
                self._streams, candidate, frames, language, options, report, last.speech_end - start
            )
        if was_standby:
            await report.admitted()
            if extent != self._extent:  # the caller, or the live stream, has moved on since
                await self._ask(candidate, report)
                return
            self._asked = asked
        if first.awaits is Awaits.STREAM:
            heard = f"{heard} {spans.claims.since(claims)}"
        text = drop_heard(heard, text_of(event))[1] if heard.strip() else text_of(event)
        if text and not spans.is_accounted_for(first, text, self._relay.held_text):
            report.output(Words(candidate, with_text(self._on_our_clock(event, start), text)))
        elif self.live:
            raise nothing_heard()
        elif not text_of(event):
            if self.wordless is None and event.alternatives and event.alternatives[0].text:
                self.wordless = self._on_our_clock(event, start)
            if self._chain.has_strikes(candidate) or any(map(spans.is_worth_checking, asked)):
                raise nothing_heard()

    def _on_our_clock(self, event: stt.SpeechEvent, start: float) -> stt.SpeechEvent:
        """If the result has no times, the VAD's will do."""
        offset, data = self._relay.offset, event.alternatives[0]
        first, last = self._asked[0], self._asked[-1]
        if data.end_time:
            event = shifted(event, offset + start)
        else:
            began, ended = offset + max(first.speech_start, start), offset + last.speech_end
            event = replace(event, alternatives=[replace(data, start_time=began, end_time=ended)])
        return replace(
            event, type=FINAL, speech_end_time=event.speech_end_time or wall_clock_end(last)
        )
