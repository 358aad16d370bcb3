"""The pipeline's turn taking: a turn is over when the caller is quiet and every word is in."""

import asyncio
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, cast

from livekit import rtc
from livekit.agents import utils

from voice_supervisor._base.tasks import Tasks, now
from voice_supervisor._livekit.required import SessionHandle, outside_speech
from voice_supervisor._modalities.stt.events import FINAL, text_of
from voice_supervisor._modalities.stt.model import SupervisedSTT
from voice_supervisor._modalities.stt.stream import Stream
from voice_supervisor_policies.exchange import BARGE_IN

_POLL = 0.02  # only while a turn is open
_TURN_GAP = 0.5  # LiveKit's own least delay
_WORDS_WITHIN = 2.0  # after a sound so short that no STT owes an answer to it
_CLOSING = 3.0


class Mind(Protocol):
    def on_speech(self) -> None:
        """The caller has said a word, or made a sound that is long enough to interrupt."""

    def on_words(self, item_id: str, text: str) -> None: ...

    def on_turn(self, item_id: str, text: str, started_at: float) -> None: ...

    def on_cleared(self) -> None:
        """Speech that it was told of will be no turn."""

    def on_error(self, error: Exception) -> None: ...


@dataclass
class _Turn:
    id: str = field(default_factory=lambda: utils.shortuuid("item_"))
    started_at: float = field(default_factory=time.time)
    quiet_since: float = -math.inf
    words: list[str] = field(default_factory=list)
    replays: int = 0
    is_announced: bool = False
    is_committed: bool = False


async def words_in(
    speech: Sequence[rtc.AudioFrame], model: SupervisedSTT, handle: SessionHandle
) -> str:
    options = replace(handle.session.conn_options.stt_conn_options, max_retry=0)
    return text_of(await model.recognize(list(speech), conn_options=options))


class Ears:
    def __init__(
        self,
        model: SupervisedSTT,
        handle: SessionHandle,
        mind: Mind,
        tasks: Tasks,
        *,
        takes_turns: bool,
    ) -> None:
        self._model = model
        self._handle = handle
        self._mind = mind
        self._tasks = tasks
        self._takes_turns = takes_turns
        self._stream: Stream | None = None
        self._reading: asyncio.Task[None] | None = None
        self._closing = Tasks()
        self._turn: _Turn | None = None
        self._ending: asyncio.Task[None] | None = None

    def push(self, frame: rtc.AudioFrame) -> None:
        if self._stream is None:  # not sooner, since a pipeline may only be asked for its opinion
            self._stream = outside_speech().run(self._open)
        self._stream.push_frame(frame)
        if self._stream.spans.speaking and self._takes_turns:
            self._open_turn()

    def hear_again(self, speech: Sequence[rtc.AudioFrame], quiet_for: float) -> None:
        """By a request, since a live stream takes audio no faster than it was spoken."""
        turn = self._open_turn()
        turn.quiet_since = now() - min(quiet_for, _TURN_GAP)
        turn.replays += 1
        turn.words.append("")
        self._tasks.spawn(self._recognize(turn, len(turn.words) - 1, speech), outside_speech())

    def commit(self) -> None:
        if self._stream:
            self._stream.flush()
        turn = self._open_turn()
        turn.is_committed = True
        turn.quiet_since = now()

    def clear(self) -> None:
        """The stream goes too, as in LiveKit, since it holds speech that is yet to be words."""
        turn = self._turn
        if turn and turn.is_committed:
            return
        if self._ending:
            self._ending.cancel()
        self._turn = None
        self._close_stream()
        if turn and turn.is_announced:
            self._mind.on_cleared()

    async def until_committed(self) -> bool:
        """Whether there was a turn to wait for."""
        if not (self._ending and self._turn and self._turn.is_committed):
            return False
        await asyncio.wait([self._ending])
        return True

    async def aclose(self) -> None:
        self._close_stream()
        await self._closing.aclose(grace=_CLOSING)

    def _close_stream(self) -> None:
        stream = self._stream
        self._stream = None
        if stream and self._reading:
            self._reading.cancel()
            self._closing.spawn(stream.aclose())

    def _open(self) -> Stream:
        options = self._handle.session.conn_options.stt_conn_options
        stream = cast("Stream", self._model.stream(conn_options=options))
        self._reading = self._tasks.spawn(self._read(stream))
        return stream

    async def _read(self, stream: Stream) -> None:
        try:
            async for event in stream:
                if text := text_of(event):
                    self._on_text(text, is_final=event.type is FINAL)
        except Exception as error:
            self._mind.on_error(error)

    async def _recognize(self, turn: _Turn, index: int, speech: Sequence[rtc.AudioFrame]) -> None:
        try:
            turn.words[index] = await words_in(speech, self._model, self._handle)
        except Exception as error:
            self._mind.on_error(error)
        else:
            turn.replays -= 1

    def _on_text(self, text: str, *, is_final: bool) -> None:
        turn = self._open_turn()
        self._announce(turn)
        self._mind.on_words(turn.id, _joined([*turn.words, text]))
        if is_final:
            turn.words.append(text)

    def _open_turn(self) -> _Turn:
        if self._turn is None:
            self._turn = _Turn()
            self._ending = self._tasks.spawn(self._end(self._turn), outside_speech())
        return self._turn

    def _announce(self, turn: _Turn) -> None:
        if self._takes_turns and not turn.is_announced:
            turn.is_announced = True
            self._mind.on_speech()

    async def _end(self, turn: _Turn) -> None:
        calm = 0
        while calm < 2:  # twice, since the last final may still be on its way to us
            await asyncio.sleep(_POLL)
            calm = calm + 1 if self._look(turn) else 0
        self._turn = None
        if text := _joined(turn.words):
            self._announce(turn)
        if text or turn.is_announced:
            self._mind.on_turn(turn.id, text, turn.started_at)

    def _look(self, turn: _Turn) -> bool:
        """Whether the turn is over."""
        stream = self._stream
        if stream and (speaking := stream.spans.speaking) and not speaking.is_idle:
            if speaking.unanswered(stream.position) >= BARGE_IN:
                self._announce(turn)
            return False
        if stream and (last := stream.spans.latest):
            turn.quiet_since = max(turn.quiet_since, last.ended_at - (last.end - last.speech_end))
        if turn.replays or (stream and stream.spans.owed):
            return False
        least = _TURN_GAP if self._takes_turns else 0.0 if turn.is_committed else math.inf
        is_empty = stream is not None and not any(turn.words)
        return now() - turn.quiet_since >= max(least, _WORDS_WITHIN * is_empty)


def _joined(words: Sequence[str]) -> str:
    return " ".join(filter(None, map(str.strip, words)))
