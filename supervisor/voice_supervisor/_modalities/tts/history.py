"""Keeps out of the history what a failed voice never said.

LiveKit paces a transcript by the clock, or does not pace it at all. So when a reply is cut short
after its audio has stopped for a while, its message holds words that the caller never heard.
"""

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import NamedTuple

from livekit.agents import ConversationItemAddedEvent
from livekit.agents.voice import SpeechHandle, io

from voice_supervisor._base.log import log_and_suppress
from voice_supervisor._livekit.required import SessionHandle, current_speech
from voice_supervisor_policies.text import is_unspaced, letters, past_punctuation

_LOOK_AHEAD = 12  # words that a text transform may have taken out
_LONGEST_WORD = 40
_SLACK = 0.25  # seconds that the position is short by, after a notice that was cut off


class Heard(NamedTuple):
    """The text that a voice was given, and how much of it the caller has heard."""

    text: str
    end: int
    has_failed: bool
    """False if nothing went wrong, and LiveKit's own account stands."""


class Progress:
    """How far into the script each second of a reply's audio has got."""

    def __init__(self) -> None:
        self._seconds = [0.0]
        self._places = [0]

    def mark(self, seconds: float, place: int) -> None:
        self._seconds.append(max(seconds, self._seconds[-1]))
        self._places.append(place)

    def take_back(self, place: int) -> None:
        """What was marked after this place never sounded."""
        while self._places[-1] > place:
            self._seconds.pop()
            self._places.pop()

    def reached(self, text: str, seconds: float) -> int:
        """The end of the last whole word. Between two marks the pace is taken to be even."""
        count = bisect_right(self._seconds, seconds + 1e-3)
        place = self._places[count - 1]
        if count < len(self._seconds):
            since = self._seconds[count - 1]
            share = max(0.0, seconds - since) / (self._seconds[count] - since)
            estimate = place + int(share * (self._places[count] - place))
            place = max(place, start_of_word(text, estimate))
        return max(place, *self._places[:count])


def start_of_word(text: str, index: int) -> int:
    least = max(0, index - _LONGEST_WORD)
    while least < index < len(text) and not (text[index - 1].isspace() or is_unspaced(text[index])):
        index -= 1
    return index


class History:
    """Mends the message of each speech whose voice has failed."""

    def __init__(self, handle: SessionHandle) -> None:
        self._handle = handle
        self._streams: dict[SpeechHandle, list[Callable[[float | None], Heard]]] = {}
        self._output: io.AudioOutput | None = None
        self._played = math.inf
        self._is_listening = False

    def follow(self, heard: Callable[[float | None], Heard]) -> None:
        """For one stream of the current speech. Several may make one message."""
        if (speech := current_speech()) is None:
            return
        if not self._is_listening:
            self._is_listening = True
            self._handle.session.on("conversation_item_added", self._on_item)
        if (output := self._handle.session.output.audio) and output is not self._output:
            self._output = output
            output.on("playback_finished", self._on_playback_finished)
        if speech not in self._streams:
            speech.add_done_callback(self._streams.__delitem__)
        self._streams.setdefault(speech, []).append(heard)

    def _on_playback_finished(self, event: io.PlaybackFinishedEvent) -> None:
        """Only the output knows how long it was paused for."""
        self._played = event.playback_position + _SLACK if event.interrupted else math.inf

    def _on_item(self, event: ConversationItemAddedEvent) -> None:
        message = event.item
        speech = current_speech()
        if speech is None or speech not in self._streams:
            return
        if message.type != "message" or message.role != "assistant":
            return
        streams = self._streams[speech]
        self._streams[speech] = []
        played = self._played if len(streams) == 1 else math.inf
        with log_and_suppress("history"):
            parts = [heard(played if message.interrupted else None) for heard in streams]
            written = message.text_content or ""
            if not any(part.has_failed for part in parts):
                return
            kept = _as_heard(written, parts)
            if not (speech.interrupted or self._handle.may_edit_replies):
                # All the audio was played, and a paced transcript may have stopped just short.
                whole = "".join(part.text[: part.end] for part in parts).rstrip()
                kept = whole if whole.startswith(kept) else kept
            if kept == written:
                return
            # The session's history and the agent's hold this same object.
            message.content = [kept]
            if not kept:
                items = self._handle.session.history.items
                items[:] = [item for item in items if item is not message]
                self._handle.drop_placeholders([message.id])


def _as_heard(written: str, parts: Sequence[Heard]) -> str:
    """`written` without the words that were not heard. A voice's text may have been transformed."""
    words = _words(written)
    spellings = [spelling for spelling, _ in words]
    ends = [0, *(end for _, end in words)]
    kept = ""
    count = 0
    for part in parts:
        first = count
        count = heard = _advance(spellings, count, part.text[: part.end])
        count = _advance(spellings, count, part.text[part.end :])
        kept += written[ends[first] : ends[heard]]
    if not count or len(re.sub(r"\W", "", kept)) == len(re.sub(r"\W", "", written)):
        return written  # it is some other text, or was all heard
    return kept.rstrip()


def _advance(spellings: list[str], count: int, text: str) -> int:
    """How many of `spellings` have gone by after `text`, which follows the first `count`."""
    for spelling, _ in _words(text):
        ahead = spellings[count : count + _LOOK_AHEAD]
        if spelling in ahead:
            count += ahead.index(spelling) + 1
    return count


def _words(text: str) -> list[tuple[str, int]]:
    """Each word's spelling, and where the next begins."""
    found = letters(text)
    starts = [index for index, letter in enumerate(found) if letter.starts_word]
    return [
        (
            "".join(letter.char for letter in found[start:end]),
            past_punctuation(text, found[end - 1].at + 1),
        )
        for start, end in zip(starts, [*starts[1:], len(found)], strict=False)
    ]
