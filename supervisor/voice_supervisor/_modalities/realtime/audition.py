"""Asks another model, unheard, about a silence that may be right."""

import asyncio
from collections.abc import Callable
from typing import Any

from livekit.agents import llm

from voice_supervisor._base.tasks import Tasks
from voice_supervisor._providers.diagnosis import Diagnosis, diagnose
from voice_supervisor_policies.failures import Kind

from .briefing import Briefing
from .hearing import Hearing
from .link import Link
from .reply import Reply
from .request import Request

_TRANSCRIPT_LAG = 0.7  # a model may well answer a noise, and only its transcript shows that


class Audition:
    def __init__(self, link: Link, tasks: Tasks, dismiss: Callable[[Link], None]) -> None:
        self.link = link
        self.reply: Reply | None = None
        self.events: list[tuple[str, Any]] = []
        """What the session is to be told, if this model takes over."""
        self.failure: Diagnosis | None = None
        self.agrees = False
        """It heard the sound, and had nothing to say either, or found no words in it."""
        self._tasks, self._dismiss, self._ended = tasks, dismiss, asyncio.Event()
        self._has_words = asyncio.Future[bool]()
        link.listener = self._on_event

    @property
    def answer(self) -> Reply | None:
        has_output = self.reply is not None and self.reply.has_output
        return self.reply if has_output and not (self.link.is_cut or self.agrees) else None

    @property
    def has_broken_down(self) -> bool:
        """It raised an error, or never finished a reply. One that heard no speech did neither."""
        return self.failure is not None or (self.reply is not None and not self._ended.is_set())

    @property
    def may_be_repeated(self) -> bool:
        """The pipeline's stages have had their own retries, and a bad key does not pass."""
        is_lasting = self.failure is not None and self.failure.failure.kind.benches_at_once
        return not (is_lasting or self.link.is_pipeline)

    async def run(
        self, briefing: Briefing, hearing: Hearing, request: Request | None, patience: float
    ) -> None:
        """Until the model's first output. Without one, its session is closed."""
        is_kept = False
        try:
            async with asyncio.timeout(patience):
                await self.link.wait_for(briefing.give(self.link))
                is_spoken = hearing.has_turn
                if is_spoken or not hearing.exchange.takes_turns:
                    hearing.play_to(self.link, as_a_turn=True)
                if not is_spoken:
                    self.reply = Reply(self, self._tasks, request or Request())
                    self.reply.ask(self.link)
                await self._ended.wait()
            if is_spoken and self.answer and self.link.session.capabilities.user_transcription:
                await asyncio.wait([self._has_words], timeout=_TRANSCRIPT_LAG)
                self.agrees = self._has_words.done() and not self._has_words.result()
            is_kept = self.answer is not None
        except TimeoutError:
            pass
        except Exception as error:
            self.link.report(error)
        finally:
            if not is_kept:
                self._dismiss(self.link)
                if self.reply:
                    self.reply.end()

    def on_open(self, reply: Reply) -> None:
        pass

    def on_output(self, reply: Reply) -> None:
        self._ended.set()

    def on_end(self, reply: Reply) -> None:
        self.agrees = not reply.has_output
        self._ended.set()

    def _on_transcript(self, event: llm.InputTranscriptionCompleted) -> None:
        has_words = bool(event.transcript.strip())
        if (has_words or event.is_final) and not self._has_words.done():
            self._has_words.set_result(has_words)

    def _on_event(self, name: str, event: Any) -> None:
        if name == "error":
            diagnosis = diagnose(event.error, self.link.candidate.profile)
            if not event.recoverable or diagnosis.failure.kind is not Kind.REJECTED:
                self.failure = diagnosis
                self.link.cut()
                self._ended.set()
        elif name != "generation_created":
            self.events.append((name, event))
            if name == "input_audio_transcription_completed":
                self._on_transcript(event)
        elif not event.user_initiated and self.reply is None:
            self.reply = Reply(self, self._tasks)
            self.reply.follow(self.link, event)
