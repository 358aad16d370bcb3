"""One reply, as the session sees it. Several models may have a part in it."""

import asyncio
import math
import time
from dataclasses import dataclass, field
from typing import Protocol

from livekit import rtc
from livekit.agents import llm, utils
from livekit.agents.voice import SpeechHandle

from voice_supervisor._base.generation import GenerationWriter, MessageWriter
from voice_supervisor._base.tasks import Tasks, now
from voice_supervisor._livekit.required import outside_speech
from voice_supervisor_policies.repeats import Join
from voice_supervisor_policies.speech_rate import measure
from voice_supervisor_policies.text import ends_sentence

from .link import Link
from .request import Asked, CallFilter, ReplyRequest

# A broken reply ends as a whole one does, and the error may come a moment later.
_LAST_WORD = 0.05
_OPENING = 2.0  # seconds


class Audience(Protocol):
    def on_open(self, reply: "Reply") -> None:
        """It has streams, for the first time."""

    def on_output(self, reply: "Reply") -> None:
        """The first from the model that is making it now."""

    def on_end(self, reply: "Reply") -> None:
        """Its model has finished it, or has refused to begin."""


@dataclass
class _Part:
    message: MessageWriter
    text: str = ""
    seconds: float = 0.0
    began_at: float = field(default_factory=time.time)
    ended_at: float = math.inf


class Reply:
    def __init__(
        self,
        audience: Audience,
        tasks: Tasks,
        request: ReplyRequest | None,
        *,
        may_call: CallFilter,
    ) -> None:
        self.audience = audience
        self.request = request
        self.speech: SpeechHandle | None = None
        self.asked: Asked | None = None
        """What the session awaits, if it asked for this reply."""
        self.generation: GenerationWriter | None = None
        self.link: Link | None = None
        """None while it waits for a successor."""
        self.calls: list[llm.FunctionCall] = []
        self.opening: list[rtc.AudioFrame] = []
        """The start of its audio."""
        self.was_hedged = False
        """The backups were asked because it was late, and none had an answer."""
        self.began_in_speech = self.awaits_call = self.is_over = False
        self.started_at = self.silent_since = now()
        self.output_at: float | None = None
        self._may_call = may_call
        self._tasks = tasks
        self._parts = list[_Part]()
        self._task: asyncio.Task[None] | None = None
        self._source: llm.GenerationCreatedEvent | None = None

    @property
    def is_wanted(self) -> bool:
        if self.is_over or self.speech is None:
            return not self.is_over and self.request is not None
        return not (self.speech.interrupted or self.speech.done())

    @property
    def said(self) -> str:
        return " ".join(part.text.strip() for part in self._parts if part.text)

    @property
    def has_output(self) -> bool:
        return bool(self.calls) or any(part.text or part.seconds for part in self._parts)

    @property
    def is_between_items(self) -> bool:
        """A tool call may be long in the writing, and nothing shows until it is whole."""
        is_saying = any(part.ended_at == math.inf for part in self._parts)
        return self.awaits_call or (self.output_at is not None and not is_saying)

    @property
    def has_just_ended(self) -> bool:
        """Its model has closed its streams, so an error now is about this reply."""
        return getattr(self._source and self._source.function_stream, "closed", False)

    @property
    def items(self) -> list[llm.ChatItem]:
        messages = (
            llm.ChatMessage(
                id=part.message.id, role="assistant", content=[part.text], created_at=part.began_at
            )
            for part in self._parts
            if part.text
        )
        return [*messages, *self.calls]

    def ask(self, link: Link) -> None:
        self._begin(link)
        if asked := (self.request or ReplyRequest()).send(link, was_cut=self.has_output):
            self._task = self._tasks.spawn(self._await(link, asked), outside_speech())
            self._task.add_done_callback(lambda _: asked.cancel())  # even if it never ran

    def follow(self, link: Link, source: llm.GenerationCreatedEvent) -> None:
        """For a reply that the model began by itself."""
        self._begin(link)
        self._open(source)
        self._task = self._tasks.spawn(self._pass_on(link, source), outside_speech())

    def break_off(self) -> bool:
        """Its model has failed. True if a successor has more to say."""
        last = self._parts[-1] if self._parts else None
        # With no output from this model, it is as unfinished as the one before left it.
        is_cut = self.awaits_call or not self.is_between_items
        if last and now() - last.ended_at <= _LAST_WORD:
            is_cut |= not ends_sentence(last.text)
        if last and self.link and last.seconds and last.ended_at == math.inf:
            last.text = self.link.candidate.speech_rate.said_in(last.text, last.seconds)
        self._stop()
        self.link = None
        self.output_at = None
        self.awaits_call = False
        return (is_cut or not self.has_output) and not self.calls

    def go_unheard(self, audience: Audience, heir: "Reply | None") -> None:
        """Another model has answered first. This one has no output yet, and runs on to be timed.

        An `heir` takes its place with the session, which is otherwise told that it was empty.
        """
        heard = self.generation
        if heir:
            heir.asked = self.asked
        if heard:
            self.generation = GenerationWriter(None, user_initiated=False)
            for part in self._parts:
                part.message.end()
                part.message = self.generation.add_message(part.message.id, ["text", "audio"])
            if heir and heir.generation:
                heir.generation.move_into(heard)
                heir.generation = heard
            else:
                heard.end()
        self.audience = audience
        self.speech = None
        self.asked = None

    def end(self, error: BaseException | None = None) -> None:
        self.is_over = True
        self._stop()
        if self.generation:
            self.generation.end()
        elif self.asked and not self.asked.done():
            self.asked.set_exception(error or llm.RealtimeError("the reply was given up"))

    def _begin(self, link: Link) -> None:
        self.link = link
        self.started_at = now()
        self.silent_since = max(self.silent_since, now())

    def _stop(self) -> None:
        task = self._task
        self._task = None
        self._source = None
        if task and task is not asyncio.current_task():
            task.cancel()
        for part in self._parts:
            part.message.end()
            part.ended_at = min(part.ended_at, now())

    def _open(self, source: llm.GenerationCreatedEvent) -> None:
        self._source = source
        if self.generation is None:
            self.generation = GenerationWriter(
                source.response_id, user_initiated=source.user_initiated
            )
            if self.asked and not self.asked.done():
                self.asked.set_result(self.generation.event)
            self.audience.on_open(self)

    async def _await(self, link: Link, asked: Asked) -> None:
        await asyncio.wait([asked])
        if asked.cancelled() or asked.exception():
            await asyncio.sleep(_LAST_WORD)
            self._finish(link, None if asked.cancelled() else asked.exception())
        else:
            self._open(asked.result())
            await self._pass_on(link, asked.result())

    async def _pass_on(self, link: Link, source: llm.GenerationCreatedEvent) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._pass_on_calls(link, source))
                async for message in source.message_stream:
                    group.create_task(self._pass_on_message(link, message))
        except ExceptionGroup as errors:
            link.report(errors.exceptions[0])
            return
        if self.is_wanted and not (self.calls or ends_sentence(self.said)):
            await asyncio.sleep(_LAST_WORD)
        self._finish(link)

    def _finish(self, link: Link, error: BaseException | None = None) -> None:
        if link.check() and self.link is link:
            self.audience.on_end(self)
            self.end(error)

    async def _pass_on_calls(self, link: Link, source: llm.GenerationCreatedEvent) -> None:
        async for call in source.function_stream:
            # LiveKit holds a reply to its request only if it is still waiting for that reply.
            is_allowed = self.asked or not self.request or self.request.allows(call)
            if self._is_live(link) and self.generation and is_allowed and self._may_call(call):
                link.made.add(call.call_id)
                self.calls.append(call)
                self.awaits_call = False
                self.generation.calls.send_nowait(call)
                self._on_output()

    async def _pass_on_message(self, link: Link, source: llm.MessageGeneration) -> None:
        modalities = await source.modalities
        if not (self._is_live(link) and self.generation):
            return
        # A successor may repeat words that the transcript already has.
        join = Join(self.said) if self.said and self.output_at is None else None
        link.made.add(source.message_id)
        self._parts.append(
            part := _Part(self.generation.add_message(source.message_id, modalities))
        )
        audio = asyncio.create_task(self._pass_on_audio(link, source, part))
        try:
            async for text in source.text_stream:
                if self._is_live(link):
                    self._add_text(part, join.feed(text) if join else text)
                    self._on_output()
            if self._is_live(link):
                self._add_text(part, join.finish() if join else "")
                part.message.text.close()
            await audio
        finally:
            await utils.aio.cancel_and_wait(audio)
        if link.check() and self._is_live(link):
            part.ended_at = now()
            if part.seconds and self.is_wanted and ends_sentence(part.text):
                rate = link.candidate.speech_rate
                rate.learn(measure(part.text), sounding=part.seconds, seconds=part.seconds)

    async def _pass_on_audio(self, link: Link, source: llm.MessageGeneration, part: _Part) -> None:
        async for frame in source.audio_stream:
            if self._is_live(link) and not part.message.audio.closed:
                part.message.audio.send_nowait(frame)
                if part.seconds < _OPENING and part is self._parts[0]:
                    self.opening.append(frame)
                part.seconds += frame.duration
                self._on_output(frame.duration)
        part.message.audio.close()

    def _is_live(self, link: Link) -> bool:
        """A task that was cancelled through its group may still take one more step."""
        return self.link is link and not self.is_over

    def _add_text(self, part: _Part, text: str) -> None:
        if not part.text:
            part.began_at = time.time()
            text = text.lstrip() if self.said else text
        if text:
            part.text += text
            part.message.text.send_nowait(text)

    def _on_output(self, seconds: float = 0.0) -> None:
        """Silence counts only from when the audio so far has run out."""
        self.silent_since = max(self.silent_since, now()) + seconds
        if self.output_at is None:
            self.output_at = now()
            self.audience.on_output(self)
