"""Turns the caller's audio into turns of text, while the pipeline poses as a realtime model."""

import asyncio
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, cast

from livekit import rtc
from livekit.agents import utils

from voice_supervisor._base.tasks import Tasks, now
from voice_supervisor._livekit.required import SessionHandle, context_outside_speech
from voice_supervisor._modalities.stt.events import FINAL, text_of
from voice_supervisor._modalities.stt.model import SupervisedSTT
from voice_supervisor._modalities.stt.stream import SupervisedSTTStream
from voice_supervisor_policies.realtime.turn_ledger import BARGE_IN_SECONDS

# How often a turn is checked for its end. Nothing is polled between turns.
_POLL_SECONDS = 0.02
# A turn ends only once this many polls in a row find it finished, since its last final transcript
# may still be on its way.
_POLLS_TO_END_TURN = 2
# The silence that ends a turn, which is LiveKit's own least endpointing delay.
_ENDPOINTING_SECONDS = 0.5
# How long words are awaited after a sound so short that no STT owes an answer to it.
_WORDS_WITHIN_SECONDS = 2.0
# How long a closing STT stream is waited for before it is cancelled.
_CLOSE_TIMEOUT_SECONDS = 3.0


class TurnListener(Protocol):
    """Is told of the caller's turns by a `PipelineInput`. The `PipelineSession` implements it."""

    def on_speech_started(self) -> None:
        """The caller has said a word, or made a sound that is long enough to interrupt."""

    def on_interim_transcript(self, item_id: str, text: str) -> None:
        """The turn's words so far are `text`."""

    def on_turn_ended(self, item_id: str, text: str, started_at: float) -> None:
        """The turn that began at the Unix time `started_at` is over. A noise has no `text`."""

    def on_turn_cleared(self) -> None:
        """Speech that was reported as started has been discarded."""

    def on_error(self, error: Exception) -> None:
        """The STT has failed."""


@dataclass
class _PipelineTurn:
    """The caller's turn that is being transcribed."""

    id: str = field(default_factory=lambda: utils.shortuuid("item_"))
    started_at: float = field(default_factory=time.time)
    quiet_since: float = -math.inf
    transcripts: list[str] = field(default_factory=list)
    """Its final transcripts, in order. Replayed speech has an empty one until it is recognised."""
    pending_replays: int = 0
    """How many pieces of replayed speech have yet to be recognised."""
    is_announced: bool = False
    """Whether the listener has been told that speech started."""
    is_committed: bool = False


async def recognize(
    speech: Sequence[rtc.AudioFrame], model: SupervisedSTT, handle: SessionHandle
) -> str:
    """Return the words in recorded speech, by one request to the supervised STT."""
    options = replace(handle.session.conn_options.stt_conn_options, max_retry=0)
    return text_of(await model.recognize(list(speech), conn_options=options))


class PipelineInput:
    """Streams the caller's audio to the STT, and decides where each turn ends.

    A turn is over when the caller is quiet and every word is in. If `takes_turns` is false, the
    session's commit stands in for the caller's pause.
    """

    def __init__(
        self,
        model: SupervisedSTT,
        handle: SessionHandle,
        listener: TurnListener,
        tasks: Tasks,
        *,
        takes_turns: bool,
    ) -> None:
        self._model = model
        self._handle = handle
        self._listener = listener
        self._tasks = tasks
        self._takes_turns = takes_turns
        self._stream: SupervisedSTTStream | None = None
        self._read_task: asyncio.Task[None] | None = None
        self._closing = Tasks()
        self._turn: _PipelineTurn | None = None
        self._turn_task: asyncio.Task[None] | None = None

    @property
    def has_open_turn(self) -> bool:
        """Whether the caller is speaking, or their words have yet to come."""
        return self._turn is not None

    def push(self, frame: rtc.AudioFrame) -> None:
        # The stream opens only for live audio. A pipeline that is only asked about replayed speech
        # never needs one.
        if self._stream is None:
            self._stream = context_outside_speech().run(self._open_stream)
        self._stream.push_frame(frame)
        if self._stream.spans.speaking and self._takes_turns:
            self._ensure_turn()

    def replay_speech(self, speech: Sequence[rtc.AudioFrame], quiet_for: float) -> None:
        """Add to the turn some speech that ended `quiet_for` seconds ago.

        It is sent as a request, since a live stream takes audio no faster than it was spoken.
        """
        turn = self._ensure_turn()
        turn.quiet_since = now() - min(quiet_for, _ENDPOINTING_SECONDS)
        turn.pending_replays += 1

        index = len(turn.transcripts)
        turn.transcripts.append("")
        self._tasks.spawn(self._recognize_replay(turn, index, speech), context_outside_speech())

    def commit(self) -> None:
        """End the turn as soon as its words are in."""
        if self._stream:
            self._stream.flush()
        turn = self._ensure_turn()
        turn.is_committed = True
        turn.quiet_since = now()

    def clear(self) -> None:
        """Discard the turn, unless it has been committed."""
        turn = self._turn
        if turn and turn.is_committed:
            return

        if self._turn_task:
            self._turn_task.cancel()
        self._turn = None
        # The stream is closed too, as in LiveKit, since it still holds untranscribed speech.
        self._close_stream()
        if turn and turn.is_announced:
            self._listener.on_turn_cleared()

    async def wait_for_committed_turn(self) -> bool:
        """Wait until a committed turn has ended. Returns False if there was none to wait for."""
        if not (self._turn_task and self._turn and self._turn.is_committed):
            return False
        await asyncio.wait([self._turn_task])
        return True

    async def aclose(self) -> None:
        self._close_stream()
        await self._closing.aclose(grace=_CLOSE_TIMEOUT_SECONDS)

    def _open_stream(self) -> SupervisedSTTStream:
        options = self._handle.session.conn_options.stt_conn_options
        stream = cast("SupervisedSTTStream", self._model.stream(conn_options=options))
        self._read_task = self._tasks.spawn(self._read_stream(stream))
        return stream

    def _close_stream(self) -> None:
        stream = self._stream
        self._stream = None
        if stream and self._read_task:
            self._read_task.cancel()
            self._closing.spawn(stream.aclose())

    async def _read_stream(self, stream: SupervisedSTTStream) -> None:
        try:
            async for event in stream:
                if text := text_of(event):
                    self._on_text(text, is_final=event.type is FINAL)
        except Exception as error:
            self._listener.on_error(error)

    async def _recognize_replay(
        self, turn: _PipelineTurn, index: int, speech: Sequence[rtc.AudioFrame]
    ) -> None:
        try:
            turn.transcripts[index] = await recognize(speech, self._model, self._handle)
        except Exception as error:
            self._listener.on_error(error)
        else:
            turn.pending_replays -= 1

    def _on_text(self, text: str, *, is_final: bool) -> None:
        turn = self._ensure_turn()
        self._announce(turn)
        self._listener.on_interim_transcript(turn.id, _join([*turn.transcripts, text]))
        if is_final:
            turn.transcripts.append(text)

    def _ensure_turn(self) -> _PipelineTurn:
        """Return the open turn, opening one if there is none."""
        if self._turn is None:
            self._turn = _PipelineTurn()
            self._turn_task = self._tasks.spawn(
                self._end_when_over(self._turn), context_outside_speech()
            )
        return self._turn

    def _announce(self, turn: _PipelineTurn) -> None:
        if self._takes_turns and not turn.is_announced:
            turn.is_announced = True
            self._listener.on_speech_started()

    async def _end_when_over(self, turn: _PipelineTurn) -> None:
        polls_over = 0
        while polls_over < _POLLS_TO_END_TURN:
            await asyncio.sleep(_POLL_SECONDS)
            polls_over = polls_over + 1 if self._poll(turn) else 0

        self._turn = None
        text = _join(turn.transcripts)
        if text:
            self._announce(turn)
        if text or turn.is_announced:
            self._listener.on_turn_ended(turn.id, text, turn.started_at)

    def _poll(self, turn: _PipelineTurn) -> bool:
        """Update the turn from the stream's VAD, and return whether it seems finished."""
        if stream := self._stream:
            speaking = stream.spans.speaking
            if speaking and not speaking.is_placeholder:
                if speaking.unclaimed_voice(stream.position) >= BARGE_IN_SECONDS:
                    self._announce(turn)
                return False

            if last := stream.spans.last_ended:
                padding = last.end - last.speech_end
                turn.quiet_since = max(turn.quiet_since, last.ended_at - padding)
            if stream.spans.owed:
                return False

        if turn.pending_replays:
            return False
        return now() - turn.quiet_since >= self._silence_to_end(turn)

    def _silence_to_end(self, turn: _PipelineTurn) -> float:
        """Return the seconds of silence after which the turn is over."""
        if not (self._takes_turns or turn.is_committed):
            return math.inf
        if self._stream is not None and not any(turn.transcripts):
            return _WORDS_WITHIN_SECONDS
        return _ENDPOINTING_SECONDS if self._takes_turns else 0.0


def _join(transcripts: Sequence[str]) -> str:
    stripped = (text.strip() for text in transcripts)
    return " ".join(text for text in stripped if text)
