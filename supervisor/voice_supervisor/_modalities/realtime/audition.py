"""A session whose answer the caller does not hear, unless it is chosen to take the call over."""

import math
from typing import Any

from livekit.agents import llm

from voice_supervisor._base.tasks import Pulse, Tasks, now
from voice_supervisor._providers.diagnosis import Diagnosis, diagnose
from voice_supervisor_policies.failures import Kind

from .link import Link, is_speech
from .reply import Reply
from .request import CallFilter, ReplyRequest, allow_any

SIGNS_OF_LIFE = (
    "input_speech_started",
    "input_speech_stopped",
    "input_audio_transcription_completed",
    "generation_created",
)


class Audition:
    """Listens to one link in place of the session, and keeps what it shows."""

    def __init__(self, link: Link, tasks: Tasks, may_call: CallFilter = allow_any) -> None:
        self.link = link
        self.started_at = now()
        self.active_at = -math.inf
        """When the model last gave a sign of life."""
        self.reply: Reply | None = None
        self.events: list[tuple[str, Any]] = []
        """What the session is to be told, if this model takes over."""
        self.failure: Diagnosis | None = None
        self.refusal: Diagnosis | None = None
        """The server refused one of our events, and the session went on."""
        self.has_ended = False
        """It has finished a reply, which may have been empty."""
        self.has_words: bool | None = None
        """Whether it found words in what it was played. None until it says."""
        self.took_a_turn = False
        self.filed_a_turn = False
        """It has given the speech a place in its conversation."""
        self._tasks = tasks
        self._may_call = may_call
        self._changed = Pulse()
        link.listener = self._on_event

    @property
    def has_output(self) -> bool:
        return self.reply is not None and self.reply.has_output

    @property
    def is_settled(self) -> bool:
        return self.has_output or self.has_ended or self.link.is_cut

    def ask(self, request: ReplyRequest) -> None:
        self.reply = Reply(self, self._tasks, request, may_call=self._may_call)
        self.reply.ask(self.link)

    async def wait(self, until: float) -> bool:
        """For the next thing that it shows. False if that time has passed."""
        if now() >= until:
            return False
        await self._changed.wait_until(until)
        return True

    def on_open(self, reply: Reply) -> None:
        pass

    def on_output(self, reply: Reply) -> None:
        self._changed.send()

    def on_end(self, reply: Reply) -> None:
        self.has_ended = True
        self._changed.send()

    def _on_event(self, name: str, event: Any) -> None:
        if name in SIGNS_OF_LIFE:
            self.active_at = now()
        if name == "error":
            self._on_error(event)
        elif name != "generation_created":
            self.events.append((name, event))
            self.took_a_turn |= name == "input_speech_stopped"
            self.filed_a_turn |= name == "remote_item_added" and is_speech(event.item)
            if name == "input_audio_transcription_completed":
                self._on_transcript(event)
        elif not event.user_initiated and self.reply is None:
            self.reply = Reply(self, self._tasks, None, may_call=self._may_call)
            self.reply.follow(self.link, event)
        self._changed.send()

    def _on_error(self, event: llm.RealtimeModelError) -> None:
        diagnosis = diagnose(event.error, self.link.candidate.profile)
        if not event.recoverable or diagnosis.failure.kind is not Kind.REJECTED:
            self.failure = diagnosis
            self.link.cut()
        else:
            self.refusal = diagnosis

    def _on_transcript(self, event: llm.InputTranscriptionCompleted) -> None:
        if event.transcript.strip():
            self.has_words = True
        elif event.is_final and self.has_words is None:
            self.has_words = False
