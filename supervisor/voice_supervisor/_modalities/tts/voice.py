"""One request to one voice, whichever way it takes text and whatever audio it gives."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any

from livekit import rtc
from livekit.agents import APIConnectOptions, APIError, tts, utils

from voice_supervisor._livekit import optional
from voice_supervisor._livekit.pools import IdleConnections
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import diagnose
from voice_supervisor._providers.streams import StreamCloser
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.text import fit, is_pronounceable, without_tags

from .script import Script


def is_timed(candidate: Candidate) -> bool:
    return bool(optional.unwrap(candidate.plugin).capabilities.aligned_transcript)


def streams_by_sentence(candidate: Candidate) -> bool:
    """A bare session would send it the whole reply in one stream, where we send one a sentence."""
    return candidate.streams and not is_timed(candidate)


class SynthesisRequest:
    """A voice that times its words takes the rest of the reply, which keeps its prosody.

    Any other takes one sentence: nothing else would say where it had got to if it broke off.
    """

    def __init__(
        self, candidate: Candidate, script: Script, start: int, options: APIConnectOptions
    ) -> None:
        self.candidate = candidate
        self.start = start
        self.end = start
        """How much of the script the voice has been given."""
        self.has_all_its_text = False
        self.has_audio = False
        self.found_idle_socket = False
        """Its plugin had one to give it, which the vendor may since have closed."""
        self.stream: tts.SynthesizeStream | tts.ChunkedStream | None = None
        self._voice: tts.TTS[Any] = candidate.plugin
        self._script = script
        self._options = options
        self._limit = candidate.max_characters
        can_read = not script.has_markup or bool(optional.markup_dialect(self._voice))
        self._takes_tokens = candidate.streams and can_read and not self._limit
        self.takes_the_rest = self._takes_tokens and is_timed(candidate)

    @property
    def may_be_silent(self) -> bool:
        """Its text is all tags."""
        text = self._script.text[self.start : self.end]
        return bool(text) and not is_pronounceable(without_tags(text))

    def send(self, end: int) -> None:
        """Ask for the script up to `end`, or for as much of it as the voice takes at once."""
        script = self._script
        start = self.start
        while self._limit:
            # A long run of symbols may leave a piece with nothing to pronounce.
            piece_end = start + fit(
                script.text[start : min(end, start + 2 * self._limit)], self._limit
            )
            if script.has_words(start, piece_end) or piece_end == end:
                end = piece_end
                break
            start = piece_end
        self.end = end
        self.has_all_its_text = True
        text = script.text[start:end]
        text = (self._lower_markup(text) if script.has_markup else text).strip()
        optional.set_expressive(self._voice, script.has_markup)
        if self.candidate.streams:
            self.stream = self._open_stream()
            self.stream.push_text(text)
            self.stream.end_input()
        else:
            self.stream = self._voice.synthesize(text, conn_options=self._options)

    async def frames(
        self, streams: StreamCloser | None = None
    ) -> AsyncGenerator[rtc.AudioFrame, None]:
        feeding = []
        if self.stream is None and self._takes_tokens:
            optional.set_expressive(self._voice, self._script.has_markup)
            self.stream = self._open_stream()
            feeding.append(asyncio.create_task(self._feed(self.stream)))
        while self.stream is None:
            if (end := self._script.sentence_end(self.start)) is None:
                await self._script.next_cut()
            else:
                self.send(end)
        async with streams.using(self.stream) if streams else self.stream:
            try:
                async for audio in self.stream:
                    self.has_audio = True
                    yield audio.frame
                    if audio.is_final and self.has_all_its_text:
                        break
            except APIError as error:
                if not (self.may_be_silent and diagnose(error).failure.kind is Kind.EMPTY):
                    raise
            finally:
                await utils.aio.cancel_and_wait(*feeding)

    def _open_stream(self) -> tts.SynthesizeStream:
        self.found_idle_socket = IdleConnections(self._voice).count > 0
        return self._voice.stream(conn_options=self._options)

    def _lower_markup(self, text: str) -> str:
        """A whole sentence of expressive text, as this voice should be given it."""
        if not optional.markup_dialect(self._voice):
            return optional.without_markup(text)
        markup = self._voice.markup  # a voice that streams converts its own input
        return text if self.candidate.streams else markup.convert(markup.normalize(text))

    async def _feed(self, stream: tts.SynthesizeStream) -> None:
        script = self._script
        while True:
            end = (
                None if self.takes_the_rest else script.sentence_end(self.start, at_least=self.end)
            )
            stream.push_text(script.text[self.end : end])
            self.end = len(script.text) if end is None else end
            if end is not None or script.ended_at is not None:
                break
            await script.growth()
        self.has_all_its_text = True
        stream.end_input()
