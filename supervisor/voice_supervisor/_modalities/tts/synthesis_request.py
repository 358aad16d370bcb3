"""Makes one request to one TTS voice, in whichever way that voice takes text.

    Voice                           One request covers        Its text is sent
    Streams, and times its words    The rest of the reply     As the LLM writes it
    Streams, with no timings        One sentence              As the LLM writes it
    Does not stream                 One sentence              Whole, through `synthesize`

A long request keeps a voice's prosody. But without timings nothing would say how far it had got if
it broke off, so only a timed voice is given one. A streaming voice is sent whole sentences instead
if it has a limit on characters, or cannot read the reply's markup.
"""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any

from livekit import rtc
from livekit.agents import APIConnectOptions, APIError, tts, utils

from voice_supervisor._livekit import optional
from voice_supervisor._livekit.idle_connections import IdleConnections
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import diagnose
from voice_supervisor._providers.stream_closer import StreamCloser
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.text import is_pronounceable, length_that_fits, without_tags

from .reply_text import ReplyText


def is_timed(candidate: Candidate) -> bool:
    """Whether the voice claims to report when each of its words is spoken."""
    return bool(optional.unwrap(candidate.plugin).capabilities.aligned_transcript)


def streams_by_sentence(candidate: Candidate) -> bool:
    """Whether the voice gets a stream for each sentence, where a bare session would open one."""
    return candidate.streams and not is_timed(candidate)


class SynthesisRequest:
    """A request for the reply's text from the position `start`.

    Nothing is sent until `frames` is iterated or `send` is called. The supervised TTS makes one for
    each attempt. The command that records the supervisor's own spoken notices uses the class too.
    """

    def __init__(
        self, candidate: Candidate, reply: ReplyText, start: int, options: APIConnectOptions
    ) -> None:
        self.candidate = candidate
        self.start = start
        self.end = start
        """The position up to which the voice has been given the text."""
        self.has_all_its_text = False
        """Whether the voice has been told that its input is over, so that `end` is final."""
        self.has_audio = False
        self.had_idle_socket = False
        """Whether the plugin had a pooled socket to use, which the vendor may since have closed."""
        self.stream: tts.SynthesizeStream | tts.ChunkedStream | None = None

        self._voice: tts.TTS[Any] = candidate.plugin
        self._reply = reply
        self._options = options
        self._max_characters = candidate.max_characters
        can_read_as_is = not reply.has_markup or bool(optional.markup_dialect(self._voice))
        self._takes_tokens = candidate.streams and can_read_as_is and not self._max_characters
        self.takes_whole_reply = self._takes_tokens and is_timed(candidate)
        """Whether the request goes on to the end of the reply, rather than of a sentence."""

    @property
    def may_be_silent(self) -> bool:
        """Whether the text has no words outside its tags, so that silence is a right answer."""
        text = self._reply.text[self.start : self.end]
        return bool(text) and not is_pronounceable(without_tags(text))

    def send(self, end: int) -> None:
        """Send the text up to `end` at once, or as much of it as the voice's limit allows."""
        start = self.start
        if self._max_characters:
            start, end = self._first_part_with_words(end, self._max_characters)
        self.end = end
        self.has_all_its_text = True

        text = self._reply.text[start:end]
        if self._reply.has_markup:
            text = self._convert_markup(text)
        text = text.strip()

        optional.set_expressive(self._voice, self._reply.has_markup)
        if self.candidate.streams:
            self.stream = self._open_stream()
            self.stream.push_text(text)
            self.stream.end_input()
        else:
            self.stream = self._voice.synthesize(text, conn_options=self._options)

    async def frames(
        self, streams: StreamCloser | None = None
    ) -> AsyncGenerator[rtc.AudioFrame, None]:
        """Send the text, unless that has been done, and yield the voice's audio.

        Args:
            streams: If given, it closes the plugin's stream, so that a slow close delays nothing.
        """
        feed_tasks = []
        if self.stream is None and self._takes_tokens:
            optional.set_expressive(self._voice, self._reply.has_markup)
            self.stream = self._open_stream()
            feed_tasks.append(asyncio.create_task(self._feed_text(self.stream)))

        while self.stream is None:
            end = self._reply.sentence_end(self.start)
            if end is None:
                await self._reply.wait_for_boundary()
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
                # LiveKit raises for a request with no audio, even if there was nothing to say.
                if not (self.may_be_silent and diagnose(error).failure.kind is Kind.EMPTY):
                    raise
            finally:
                await utils.aio.cancel_and_wait(*feed_tasks)

    def _first_part_with_words(self, end: int, limit: int) -> tuple[int, int]:
        """Split the text up to `end` into parts of `limit` characters, and return one's bounds.

        A long run of symbols may leave parts with nothing to pronounce, which are passed over.
        """
        part_start = self.start
        while True:
            nearby_text = self._reply.text[part_start : min(end, part_start + 2 * limit)]
            part_end = part_start + length_that_fits(nearby_text, limit)
            if self._reply.has_words(part_start, part_end) or part_end == end:
                return part_start, part_end
            part_start = part_end

    def _open_stream(self) -> tts.SynthesizeStream:
        self.had_idle_socket = IdleConnections(self._voice).count > 0
        return self._voice.stream(conn_options=self._options)

    def _convert_markup(self, text: str) -> str:
        """Put a sentence's expressive tags into this voice's dialect, or remove them."""
        if not optional.markup_dialect(self._voice):
            return optional.without_markup(text)

        markup = self._voice.markup
        if self.candidate.streams:
            return text  # a voice that streams converts its own input
        return markup.convert(markup.normalize(text))

    async def _feed_text(self, stream: tts.SynthesizeStream) -> None:
        """Push text to the voice as it arrives, up to the end of the sentence or of the reply."""
        reply = self._reply
        while True:
            boundary = None
            if not self.takes_whole_reply:
                boundary = reply.sentence_end(self.start, at_least=self.end)

            stream.push_text(reply.text[self.end : boundary])
            self.end = len(reply.text) if boundary is None else boundary
            if boundary is not None or reply.ended_at is not None:
                break
            await reply.wait_for_text()

        self.has_all_its_text = True
        stream.end_input()
