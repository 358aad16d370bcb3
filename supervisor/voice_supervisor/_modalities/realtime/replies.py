"""The agent's side of the conversation: the replies that are being made, or played."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from livekit.agents import SpeechCreatedEvent, llm
from livekit.agents.voice import SpeechHandle

from voice_supervisor._base.tasks import Tasks, now
from voice_supervisor._failover.control_phrase import ControlPhrase
from voice_supervisor._livekit.required import SessionHandle, current_speech
from voice_supervisor_policies.exchange import Floor

from .hearing import Hearing
from .link import Link, Listener
from .reply import Audience, Reply
from .request import Asked, CallFilter, ReplyRequest, Rest, allow_any
from .succession import Succession

_FILING = 0.3  # LiveKit takes a moment to learn how much of an interrupted reply was heard


class Replies:
    def __init__(
        self,
        handle: SessionHandle,
        hearing: Hearing,
        succession: Succession,
        phrase: ControlPhrase,
        tasks: Tasks,
        emit: Listener,
        on_change: Callable[[], None],
    ) -> None:
        self.unanswered: ReplyRequest | None = None
        """The last request, while nothing has come of it."""
        self.may_call: CallFilter = allow_any
        """Keeps a model that took over in mid-turn from making that turn's calls again."""
        self.empty_after = 0.0
        """How long the last reply took, if it was empty."""
        self._phrase = phrase
        self._handle = handle
        self._hearing = hearing
        self._succession = succession
        self._tasks = tasks
        self._emit = emit
        self._on_change = on_change
        self._replies: list[Reply] = []

    @property
    def wanted(self) -> list[Reply]:
        """Those that the caller is still waiting for, or for the rest of."""
        return [reply for reply in self._replies if reply.is_wanted]

    @property
    def last_calls(self) -> set[str]:
        """The ids of the latest reply's tool calls, of those that made any."""
        made = [reply.calls for reply in self._replies if reply.calls]
        return {call.call_id for call in made[-1]} if made else set()

    @property
    def is_busy(self) -> bool:
        """Whether the agent is speaking, or running a tool."""
        speeches = [self._handle.session.current_speech, *(r.speech for r in self._replies)]
        idle = [reply.speech for reply in self._replies if self.is_idle(reply)]
        return any(speech and not speech.done() and speech not in idle for speech in speeches)

    def is_idle(self, reply: Reply) -> bool:
        """Gemini's plugin opens a reply for any transcript, even one that needs no answer."""
        if not reply.began_in_speech or reply.has_output or reply.is_over:
            return False
        # LiveKit would hold a tool's result back for as long as this reply is open.
        has_tool = any(r.calls and r.speech and not r.speech.done() for r in self._replies)
        return not (has_tool or self._hearing.exchange.calls_for_reply)

    @property
    def unfiled(self) -> list[llm.ChatItem]:
        """LiveKit adds a message to the history only when it has been played."""
        return [
            item
            for reply in self._replies
            if reply.speech and not reply.speech.done()
            for item in (reply.calls if reply.speech.interrupted else reply.items)
        ]

    async def until_filed(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_FILING):
                for reply in list(self._replies):
                    if reply.said and reply.speech and reply.speech.interrupted:
                        await reply.speech.wait_for_playout()

    def request(self, request: ReplyRequest, link: Link | None) -> Asked:
        """With no link, it waits for the next."""
        reply = self._new_reply(request)
        reply.asked = asked = Asked()
        asked.add_done_callback(lambda _: self._withdraw(reply) if asked.cancelled() else None)
        self.unanswered = request
        self._keep(reply, current_speech())
        if link:
            reply.ask(link)
        return asked

    def follow(self, link: Link, source: llm.GenerationCreatedEvent) -> None:
        self._new_reply(None).follow(link, source)

    def release(self, late: Reply, audience: Audience, winner: Reply | None) -> None:
        """Let a late reply run on unheard. If the session asked for it, it gets the winner's."""
        asked = late.asked
        speech = late.speech
        self._replies.remove(late)
        late.go_unheard(audience, winner if asked else None)
        if asked and winner:
            winner.speech = speech

    def adopt(self, reply: Reply) -> None:
        """It was begun unheard, and has output."""
        assert reply.generation
        reply.audience = self
        if reply.asked is None:
            reply.generation.event.user_initiated = False
            self.on_open(reply)
        else:
            self._keep(reply, reply.speech)
            if not reply.asked.done():
                reply.asked.set_result(reply.generation.event)
                self.on_open(reply)
        self.on_output(reply)
        if reply.is_over:  # it was finished while its transcript was awaited
            self.on_end(reply)

    def give_way(self, reply: Reply) -> None:
        """End its speech so that a later one can play. What it was to answer stays owed."""
        request = reply.request or ReplyRequest()
        self.unanswered = Rest(request) if reply.has_output else request
        self._hearing.exchange.reply_is_due(now(), after_an_empty_one=False, was_asked=True)
        reply.end()

    def expect_call(self) -> None:
        for reply in self.wanted:
            reply.awaits_call = True

    def model_lost(self) -> bool:
        """Hold what a successor is to finish. True if the model had begun on a turn in vain."""
        had_begun = False
        for reply in self._replies:
            is_wanted = reply.is_wanted
            if reply.link is None or reply.is_over:
                continue
            is_unbegun = reply.request is None and not reply.has_output
            had_begun |= is_unbegun and is_wanted
            if not (reply.break_off() and is_wanted) or is_unbegun:
                reply.end()
        return had_begun

    def ask_again(self, link: Link) -> None:
        """For a reply that was held, or else for one to what the history ends with."""
        first, *others = self.wanted or [self._new_reply(self.unanswered or ReplyRequest())]
        first.ask(link)
        for reply in others:  # a model makes one reply at a time
            reply.end()
        if first not in self._replies:
            self._replies.append(first)

    def abandon(self, error: Exception | None = None) -> None:
        self.unanswered = None
        for reply in self._replies:
            reply.end(error)

    def prune(self) -> None:
        for reply in self._replies:
            if not reply.is_wanted and (
                reply.link is None or (reply.speech and reply.speech.done())
            ):
                self._withdraw(reply)
        self._replies = [
            reply
            for reply in self._replies
            if not reply.is_over or (reply.speech and not reply.speech.done())
        ]

    def on_open(self, reply: Reply) -> None:
        assert reply.generation
        event = reply.generation.event
        session = self._handle.session
        reply.began_in_speech = self._hearing.exchange.floor is Floor.OPEN and not reply.request
        if reply.asked:
            self._emit("generation_created", event)
            return
        speeches: list[SpeechHandle] = []

        def note(created: SpeechCreatedEvent) -> None:
            speeches.append(created.speech_handle)

        event.user_initiated = False  # the session did not ask for it, even if we did
        session.on("speech_created", note)
        try:
            self._emit("generation_created", event)
        finally:
            session.off("speech_created", note)
        self._keep(reply, speeches[0] if speeches else None)

    def on_output(self, reply: Reply) -> None:
        assert reply.link
        self.unanswered = None
        self.empty_after = 0.0
        self._hearing.answered(began_in_speech=reply.began_in_speech)
        self._succession.answered(reply.link, reply.started_at)
        self._on_change()

    def on_end(self, reply: Reply) -> None:
        assert reply.link
        exchange = self._hearing.exchange
        if reply.output_at is not None:
            self._succession.served(reply.link, reply.started_at)
        if reply.opening:
            self._phrase.remember_agent(reply.opening)
        if reply.is_wanted and reply.output_at is not None:
            exchange.settle()  # its turn's transcript may have come only now
        elif reply.is_wanted:
            if reply.has_output:  # all of it an earlier model's
                self.unanswered = Rest(reply.request or ReplyRequest())
            self.empty_after = now() - reply.started_at
            self._succession.was_empty(reply.link, self.empty_after)
            was_asked = reply.request is not None or reply.has_output
            exchange.reply_is_due(now(), after_an_empty_one=True, was_asked=was_asked)
        self._on_change()

    def _new_reply(self, request: ReplyRequest | None) -> Reply:
        return Reply(self, self._tasks, request, may_call=lambda call: self.may_call(call))

    def _keep(self, reply: Reply, speech: SpeechHandle | None) -> None:
        reply.speech = speech
        if speech:
            speech.add_done_callback(self._on_speech_done)
        if reply not in self._replies:
            self._replies.append(reply)
        self._on_change()

    def _on_speech_done(self, _: Any) -> None:
        self._on_change()

    def _withdraw(self, reply: Reply) -> None:
        if reply.asked:
            reply.asked.cancel()
        if not reply.is_over:
            self.unanswered = None if reply.request is self.unanswered else self.unanswered
            reply.end()
            self._on_change()
