"""Passes speech events on to the session: each word once, and in the order it was spoken."""

import math
from collections import deque
from collections.abc import Callable, Sequence

from livekit.agents import stt

from voice_supervisor._base.tasks import now
from voice_supervisor._failover.control_phrase import ControlPhrase
from voice_supervisor._modalities.audio_input.caller_audio import CallerAudio
from voice_supervisor_policies.spans import LONGEST_HOLD, Span
from voice_supervisor_policies.turn_taking import TurnTaking

from .events import (
    END,
    FINAL,
    START,
    joined,
    spliced,
    text_of,
    transcript_of,
    wall_clock_end,
    with_text,
)
from .phrases import spoken_range

_HOLD_IN_DOUBT = 1.5  # while the earlier sound may be only a noise
_MOST_HELD = 256


class Relay:
    def __init__(
        self,
        audio: CallerAudio,
        phrase: ControlPhrase,
        outer: stt.RecognizeStream,
        send: Callable[[stt.SpeechEvent], None],
    ) -> None:
        self._turns = TurnTaking()
        self.on_words: Callable[[], None] = lambda: None
        self.on_news: Callable[[stt.SpeechEvent], None] = lambda _: None
        """The live stream has shown words that it had not shown before."""
        self.is_push_to_talk: Callable[[], bool] = lambda: False
        self.is_shut = False
        """The start of the caller's speech is lost, so the rest of it is not passed on."""
        self.swollen: tuple[Span, stt.SpeechEvent] | None = None
        """A final that is kept back for a second opinion, with the first span that it is about."""
        self._audio = audio
        self._phrase = phrase
        self._found: list[tuple[float, stt.SpeechEvent]] = []  # in gaps, by the session's times
        self._shown = ""
        self._words_due_until = -math.inf
        self.release_at = math.inf
        """When the events that wait for earlier speech go out regardless."""
        self._replay_buffer = audio.replay_buffer
        self._spans = audio.spans
        self._outer = outer
        self._send = send
        self._parts: list[stt.SpeechEvent] = []
        self._held: deque[tuple[stt.SpeechEvent, float]] = deque()

    @property
    def held_text(self) -> str:
        return " ".join(text_of(event) for event, _ in self._held if event.type == FINAL)

    def from_stream(self, event: stt.SpeechEvent) -> None:
        if text_of(event) and (event.type == FINAL or text_of(event) != self._shown):
            self._shown = "" if event.type == FINAL else text_of(event)
            self.on_news(event)
        if self.is_shut and text_of(event):
            return
        self._held.append((event, self._replay_buffer.end))
        self.release()

    def expect_earlier_words(self) -> None:
        """The sound that later words are waiting for is speech, so they wait for longer."""
        self._words_due_until = now() + LONGEST_HOLD
        if self.release_at < math.inf:
            self.release_at = self._words_due_until

    def remember(self, event: stt.SpeechEvent, spans: Sequence[Span], offset: float) -> None:
        """Keep some of a final's speech. `offset` is where the audio starts by its times."""
        if not spans:
            return
        start = max(spans[0].speech_start, spans[0].start)
        end = min(spans[-1].speech_end, self._audio.voiced_to)
        if found := spoken_range(event.alternatives[0], offset, (start, end)):
            self._phrase.remember_caller(self._replay_buffer.between(*found))

    def release(self) -> None:
        is_overdue = now() >= self.release_at or len(self._held) > _MOST_HELD
        while self._held:
            event, position = self._held[0]
            if event.type == FINAL and text_of(event):
                said = transcript_of(event, self.offset)
                self._spans.look_before(said, position)
                self._spans.look_between(said, position)
                if self._spans.is_blocked and not is_overdue:
                    self.release_at = min(self.release_at, self._hold_until())
                    break
            self._pass_on(*self._held.popleft())
        else:
            self.release_at = math.inf
        self._send_parts()

    @property
    def is_turn_unended(self) -> bool:
        """The caller's words have all been given, and no end of speech after them."""
        spans = self._spans
        return not (spans.speaking or spans.owed) and self._turns.is_unended(spans.latest)

    @property
    def turn_ends_at(self) -> float:
        return self._turns.ends_at(self._spans.latest, self._spans.updated_at)

    def new_stream(self) -> None:
        self._turns.new_stream()

    def forget_stream(self) -> None:
        """What it had not passed on is still open, and will be transcribed again."""
        self._held.clear()
        self._found.clear()
        self.release_at = math.inf

    def from_request(self, event: stt.SpeechEvent) -> None:
        self._words_due_until = -math.inf
        self._turns.words(is_streams_own=False)
        self._send(event)

    def fill_gap(self, gap: Span, event: stt.SpeechEvent) -> None:
        """These words belong inside the stream's next final, unless that has gone out."""
        if self._spans.claims.timed_to > gap.end:
            self.from_request(event)
            return
        self._words_due_until = -math.inf
        self._found.append((self.offset + (gap.start + gap.end) / 2, event))
        self.release()

    def _with_found_words(self, event: stt.SpeechEvent) -> stt.SpeechEvent:
        """A final may have the words that its interims lacked, and then no gap is left."""
        found = self._found
        self._found = [(at, words) for at, words in found if at > event.alternatives[0].end_time]
        for at, words in found:
            gaps = transcript_of(event, 0.0).gaps
            if any(start < at < end for start, end in gaps):
                event = spliced(event, words, at) or event
        return event

    def start_turn(self) -> None:
        if self._turns.start():
            self._send(stt.SpeechEvent(START))

    def end_turn(self) -> None:
        latest = self._spans.latest
        if latest and self._turns.end(self._replay_buffer.end):
            self._send(stt.SpeechEvent(END, speech_end_time=wall_clock_end(latest)))

    @property
    def offset(self) -> float:
        """The session's time for the start of the audio, which may come before the session's."""
        return self._outer.start_time_offset

    def _hold_until(self) -> float:
        # A commit waits only briefly, and a final that misses it opens the caller's next turn.
        in_doubt = 0.0 if self.is_push_to_talk() else _HOLD_IN_DOUBT
        return max(now() + in_doubt, self._words_due_until)

    def _pass_on(self, event: stt.SpeechEvent, position: float) -> None:
        spans = self._spans
        if event.type in (START, END):
            self._send_parts()
        if event.type == START:
            spans.turn_opened(position, now())
            if self._turns.start():
                self._send(event)
        elif event.type == END:
            spans.turn_closed(position, now())
            if self._turns.end(position, is_streams_own=True):
                self._send(event)
        elif not text_of(event):
            if event.type == FINAL:
                spans.empty_final(position)
            self._send(event)
        elif event.type != FINAL:
            text = spans.interim(transcript_of(event, self.offset), position, now())
            if not (self._parts and self.held_text):  # or else a later part outdates it
                self._send_parts()
                self._send(with_text(event, text))
        else:
            self._pass_on_final(event, position)

    def _pass_on_final(self, event: stt.SpeechEvent, position: float) -> None:
        spans = self._spans
        event = self._with_found_words(event)
        said = transcript_of(event, self.offset)
        if self.swollen is None and spans.is_swollen(said, self._audio.voiced_to):
            self.swollen = spans.dispute(self._audio.position, now()), event
            return
        # Without times, words that follow others in a span may be about any part of it.
        about = [] if any(span.heard for span in spans.unclaimed) else spans.unclaimed
        self.remember(event, about, self.offset)
        if text := spans.final(said, position, now()):
            self._turns.words()
            self._parts.append(with_text(event, text))
            if spans.speaking:
                self._send_parts()
            self.on_words()

    def _send_parts(self) -> None:
        """As one, since a session whose caller has finished would answer the first by itself."""
        parts = self._parts
        self._parts = []
        if parts:
            self._send(joined(parts) if len(parts) > 1 else parts[0])
