"""The caller's side of the conversation: what the session is told of it, and what is replayed."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from livekit import rtc
from livekit.agents import llm, utils

from voice_supervisor._base.tasks import now
from voice_supervisor._failover.control_phrase import ControlPhrase
from voice_supervisor_policies.exchange import Exchange, Floor, UserTurn

from .link import Link, Listener
from .recording import Recording

_BEFORE_ITS_REPLY = 0.1


class Hearing:
    def __init__(
        self, recording: Recording, phrase: ControlPhrase, emit: Listener, *, takes_turns: bool
    ) -> None:
        self.recording = recording
        recording.on_frame = self._catch_up
        self.exchange = Exchange(recording.spans, recording.is_muted, takes_turns=takes_turns)
        self.is_replying: Callable[[], bool] = lambda: False
        """Whether the caller is waiting for a reply that has been opened or asked for."""
        self._phrase = phrase
        self._emit = emit
        self._is_announced = False  # the session believes that the caller is speaking
        self._interim: llm.InputTranscriptionCompleted | None = None
        self._replayed_to: float | None = None
        self._behind: Link | None = None  # it took over while a turn was cut off

    @property
    def is_speaking(self) -> bool:
        return self.exchange.speaking is not None

    @property
    def has_turn(self) -> bool:
        """Whether there is speech that a successor would answer unasked."""
        return self.exchange.has_turn_to_replay(self._position, is_replying=self.is_replying())

    @property
    def has_untold_turn(self) -> bool:
        """Whether the caller has had a turn that is neither answered nor in the history."""
        return self.has_turn or self.exchange.replay_from < self.exchange.ended_to

    @property
    def is_transcribing(self) -> bool:
        return self._interim is not None and bool(self._interim.transcript.strip())

    @property
    def has_shown_words(self) -> bool:
        """Whether the model has found words in speech that it has not answered."""
        is_unanswered = bool(self.exchange.sounds(self.exchange.replay_from, self._position))
        return self.exchange.has_unanswered_words or (self.is_transcribing and is_unanswered)

    @property
    def has_lost_speech(self) -> bool:
        """Whether the speech that a successor would be played has outlasted the buffer."""
        return self._is_partial(self.exchange.replay_from, self._position)

    @property
    def quiet_for(self) -> float:
        """Seconds since the caller's last sound. Infinite while the line is muted."""
        return math.inf if self.recording.is_muted() else self.exchange.quiet_for(self._position)

    @property
    def is_waiting(self) -> bool:
        exchange = self.exchange
        is_owed = exchange.has_question or exchange.owed_since is not None or self.has_turn
        return is_owed and not self.is_speaking

    # From the model

    def on_started(self, event: llm.InputSpeechStartedEvent) -> None:
        self.exchange.speech_started(self._position)
        if not self._is_echo:  # or the replay would count as a barge-in
            self._announce(event)

    def on_stopped(self, event: llm.InputSpeechStoppedEvent, *, is_replying: bool) -> None:
        self.exchange.speech_stopped(
            self._position,
            now(),
            will_transcribe=event.user_transcription_enabled,
            is_replying=is_replying,
        )
        if self._is_announced or not self._is_echo:
            self._announce(event)

    def on_transcript(self, event: llm.InputTranscriptionCompleted) -> None:
        self._interim = None if event.is_final else event
        if event.is_final:
            has_words = bool(event.transcript.strip())
            turns = self.exchange.transcribed(self._position, now(), has_words=has_words)
            if has_words and turns:
                self._phrase.remember_caller(self.speech_in(turns[-1]))
        self._emit("input_audio_transcription_completed", event)

    def answered(self, *, began_in_speech: bool) -> None:
        self._replayed_to = None
        self.exchange.replied(self._position, now(), began_in_speech=began_in_speech)

    # From the session

    def on_commit(self) -> None:
        self.recording.flush()
        self._catch_up()
        self.exchange.committed(self._position, now())

    def on_clear(self) -> None:
        self.recording.flush()
        self.exchange.cleared(self._position)

    def on_interrupt(self) -> None:
        """Unless it is for the caller's sake, the application wants no answer."""
        if self.exchange.takes_turns and not self._is_announced:
            self.exchange.settle()

    # From the driver

    def model_lost(self, *, had_begun_reply: bool) -> None:
        exchange = self.exchange
        interim = self._interim
        if interim and exchange.floor is Floor.TAKEN:  # its model had heard it all
            self.on_transcript(replace(interim, is_final=True))
        elif had_begun_reply and not self.is_speaking:
            self.presume_turn()
        self._interim = self._replayed_to = None
        exchange.model_lost()

    def presume_turn(self) -> None:
        self.exchange.presume_turn(self._position, now())

    def let_go(self) -> None:
        self._interim = None
        self.exchange.let_go(self._position)

    def forget_speech(self) -> None:
        """None of what the caller has said so far is to be played to a model."""
        self.exchange.cleared(self._position)

    def stand_in(self) -> None:
        """No model is listening, and the caller must still be able to interrupt."""
        has_missed = self.exchange.has_missed_speech(self._position)
        if self.exchange.takes_turns and (self.is_speaking or has_missed):
            self.exchange.noticed(self._position)
            if not self._is_announced:
                self._announce(llm.InputSpeechStartedEvent())

    def tidy(self) -> None:
        """End speech that no model is going to end, and forget what is over."""
        if self._is_announced and self.exchange.floor is Floor.QUIET and not self.is_speaking:
            self._announce(llm.InputSpeechStoppedEvent(user_transcription_enabled=False))
        self.exchange.forget(self._position, now())

    def speech_in(self, turn: UserTurn) -> list[rtc.AudioFrame]:
        """None of it, if its start is gone."""
        if self._is_partial(turn.start, turn.end):
            return []
        spans = self.exchange.sounds(turn.start, turn.end)
        return self.recording.speech(spans, turn.start, turn.end)

    def write_down(self, turn: UserTurn, text: str) -> None:
        turn.is_transcribed = bool(text)
        turn.is_wordless = not text
        if text:
            at = time.time() - (now() - turn.taken_at) - _BEFORE_ITS_REPLY
            event = llm.InputTranscriptionCompleted(
                utils.shortuuid("item_"), text, is_final=True, turn_started_at=at
            )
            self._emit("input_audio_transcription_completed", event)

    def play_to(self, link: Link, *, as_a_turn: bool = False) -> None:
        """The speech that is not in the history and has had no answer."""
        exchange = self.exchange
        position = self._position
        start = exchange.replay_from
        ended_to = exchange.ended_to
        if not exchange.takes_turns and start < ended_to:  # the session has committed this much
            spans = exchange.sounds(start, ended_to)
            link.play(self.recording.speech(spans, start, ended_to), math.inf)
            start = ended_to
        is_whole = as_a_turn or not exchange.sounds(ended_to, position)
        quiet_for = math.inf if is_whole and exchange.takes_turns else exchange.quiet_for(position)
        speech = self.recording.speech(exchange.sounds(start, position), start, position)
        link.play(speech, 0.0 if self.is_speaking else quiet_for)

    def hand_to(self, link: Link) -> None:
        """It has been played what it needs, and hears the caller from here on."""
        exchange = self.exchange
        if (self.is_speaking or exchange.is_cut_off) and not exchange.takes_turns:
            link.tell("start_user_activity")
        # Given now, speech that was cut off would interrupt a reply that was asked for since.
        must_wait = exchange.takes_turns and exchange.is_cut_off and not self.has_turn
        self._behind = link if must_wait else None
        if not must_wait:
            link.push(self.recording.latest(exchange.replay_from))
        self._replayed_to = self._position if self.has_turn else None
        exchange.replayed()

    def _is_partial(self, start: float, end: float) -> bool:
        sounds = self.exchange.sounds(start, end)
        return bool(sounds) and self.recording.has_lost(max(start, sounds[0].speech_start))

    def _catch_up(self) -> None:
        link = self._behind
        self._behind = None
        if link:
            self.play_to(link)
            link.push(self.recording.latest(self.exchange.replay_from))

    @property
    def _position(self) -> float:
        return self.recording.position

    @property
    def _is_echo(self) -> bool:
        """Whether what the model reports is of speech that the session has been told of."""
        since = self._replayed_to
        return since is not None and not (
            self.is_speaking or self.exchange.sounds(since, self._position)
        )

    def _announce(self, event: llm.InputSpeechStartedEvent | llm.InputSpeechStoppedEvent) -> None:
        self._is_announced = isinstance(event, llm.InputSpeechStartedEvent)
        self._emit("input_speech_started" if self._is_announced else "input_speech_stopped", event)
