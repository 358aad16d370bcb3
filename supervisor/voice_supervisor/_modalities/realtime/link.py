"""One session with one model. It serves until it is cut, and is never heard after that."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, get_args

from livekit import rtc
from livekit.agents import llm
from livekit.agents.llm.realtime import EventTypes

from voice_supervisor._base.audio import silence
from voice_supervisor._base.log import log_and_suppress
from voice_supervisor._base.tasks import Tasks, now
from voice_supervisor._livekit.optional import unwrap
from voice_supervisor._providers.candidate import Candidate

from .pipeline import PipelineSession

EVENTS: tuple[str, ...] = get_args(EventTypes)
CONNECTING = 1.5
"""The seconds that a new session is allowed, on top of a model's usual wait."""
LONGEST_TURN_WAIT = 8.0
_CLOSE_DEADLINE = 3.0
_MARGIN = 0.5

Listener = Callable[[str, Any], None]


def is_speech(item: llm.ChatItem) -> bool:
    """Whether an item that a model has added is a spoken turn, whose words are yet to come."""
    return item.type == "message" and item.role == "user" and not item.content


class Link:
    def __init__(self, candidate: Candidate, *, takes_turns: bool, on_metrics: Listener) -> None:
        """Every failure reaches `listener` as an `error` event."""
        plugin = candidate.plugin
        profile = candidate.profile
        self.candidate = candidate
        self.takes_turns = takes_turns
        self.opened_at = now()
        self.listener: Listener = lambda *_: None
        self.is_ready = self.is_cut = self.has_answered = False
        self.made: set[str] = set()
        """The ids of its own messages and tool calls."""
        self.given: set[str] = set()
        """The ids of the items that it was sent."""
        self.announced: set[str] = set()
        """The ids of the items for which the agent's history may hold a place."""
        self._on_metrics = on_metrics
        self._waits: set[asyncio.Timeout] = set()
        disabled = not takes_turns and plugin.capabilities.can_disable_turn_detection
        self.session: llm.RealtimeSession[Any] = plugin.session(turn_detection_disabled=disabled)
        self._lifetime = math.inf
        with log_and_suppress("profile"):  # before the plugin's own task has run
            self._lifetime = profile.prepare_session(unwrap(self.session), self._renew_soon)
        self.renew_at = now() + self._lifetime
        for name in EVENTS:
            self.relay(name)

    @property
    def is_pipeline(self) -> bool:
        return isinstance(self.session, PipelineSession)

    @property
    def turn_wait(self) -> float:
        """An application may change it during a call."""
        with log_and_suppress("profile"):
            return self.candidate.profile.turn_wait(unwrap(self.candidate.plugin))
        return math.inf

    def start_afresh(self) -> None:
        """It is to know only what it is told. This must precede the first await."""
        with log_and_suppress("profile"):
            self.candidate.profile.start_afresh(unwrap(self.session))

    def resume(self) -> bool:
        """Whether it could be renewed in place, with all that the model has heard and seen."""
        with log_and_suppress("profile"):
            if self.candidate.profile.resume(unwrap(self.session)):
                self.opened_at, self.renew_at = now(), now() + self._lifetime
                return True
        return False

    def relay(self, name: str) -> None:
        self.session.on(name, partial(self._on_event, name))

    def tell(self, method: str, *arguments: Any, **options: Any) -> Any:
        try:
            return None if self.is_cut else getattr(self.session, method)(*arguments, **options)
        except Exception as error:
            self.report(error)

    async def wait_for(self, work: Awaitable[None]) -> None:
        """Until the link is cut, since a plugin would wait for its dead server to answer."""
        try:
            async with asyncio.timeout(None) as wait:
                self._waits.add(wait)
                try:
                    await work
                finally:
                    self._waits.remove(wait)
        except Exception:
            if not self.is_cut:
                raise

    def play(self, speech: Sequence[rtc.AudioFrame], quiet_for: float) -> None:
        """Speech that is over, and the silence since. An infinite one makes it a whole turn."""
        if not speech:
            return
        if isinstance(self.session, PipelineSession):
            self.session.ears.hear_again(speech, quiet_for)
        elif self.takes_turns:
            longest = min(self.turn_wait, LONGEST_TURN_WAIT) + _MARGIN
            self.push([*speech, *silence(min(quiet_for, longest), like=speech[-1])])
        else:
            self.tell("start_user_activity")
            self.push(speech)
        if not self.takes_turns and quiet_for == math.inf:
            self.tell("commit_audio")

    def push(self, frames: Sequence[rtc.AudioFrame]) -> None:
        for frame in frames:
            self.tell("push_audio", frame)

    def check(self) -> bool:
        """Whether it still serves. Some plugins wind a broken session up before they say so."""
        if not self.is_cut and (
            error := self.candidate.profile.session_error(unwrap(self.session))
        ):
            self.report(error)
        return not self.is_cut

    def report(self, error: Exception) -> None:
        if not self.is_cut:
            event = llm.RealtimeModelError(
                timestamp=time.time(), label=self.candidate.name, error=error, recoverable=False
            )
            self.listener("error", event)

    def cut(self) -> None:
        self.is_ready = False
        self.is_cut = True
        for wait in self._waits:
            if not wait.expired():
                wait.reschedule(now())

    async def aclose(self) -> None:
        self.cut()
        with suppress(Exception):  # a plugin raises again what broke it
            async with asyncio.timeout(_CLOSE_DEADLINE):
                await self.session.aclose()

    def _renew_soon(self) -> None:
        self.renew_at = now()
        self._on_event("renewal_due", None)

    def _on_event(self, name: str, event: Any = None) -> None:
        if name == "metrics_collected":  # it is billed, whatever became of it
            self._on_metrics(name, event)
        elif self.check():
            self.listener(name, event)


class Links:
    """Opens a call's links, and closes them without keeping anybody waiting."""

    def __init__(self, *, takes_turns: bool, on_metrics: Listener) -> None:
        self._takes_turns = takes_turns
        self._on_metrics = on_metrics
        self._closing = Tasks()

    def open(self, candidate: Candidate, *, takes_turns: bool | None = None) -> Link:
        takes_turns = self._takes_turns if takes_turns is None else takes_turns
        return Link(candidate, takes_turns=takes_turns, on_metrics=self._on_metrics)

    def dismiss(self, link: Link) -> None:
        link.cut()
        self._closing.spawn(link.aclose())

    async def aclose(self) -> None:
        await self._closing.aclose(grace=_CLOSE_DEADLINE)
