"""Puts a supervised model in the place of each one that an agent brings."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from livekit.agents import Agent, ConversationItemAddedEvent, utils
from structlog.stdlib import BoundLogger

from voice_supervisor._base.records import PIPELINE, Modality
from voice_supervisor._events.hooks import Hooks
from voice_supervisor._livekit.required import SessionHandle
from voice_supervisor._providers.candidate import check_kind

from .supervised import Supervised


class AgentModels:
    def __init__(
        self,
        handle: SessionHandle,
        supervised: Callable[[Modality, object], object],
        hooks: Hooks,
        log: BoundLogger,
    ) -> None:
        """`supervised` gives the modality's model, with an agent's own at the head of its chain."""
        self._handle, self._supervised, self._hooks, self._log = handle, supervised, hooks, log
        self._originals: WeakKeyDictionary[Agent, dict[str, Any]] = WeakKeyDictionary()
        self._has_started = False
        session = handle.session
        session.on("conversation_item_added", self._on_item)  # before the agent's `on_enter`
        # An agent may also change its own model at any time.
        session.on("speech_created", self._adopt)
        session.on("user_state_changed", self._adopt)

    def release(self) -> None:
        """An agent may be used again, in another call."""
        for agent, originals in self._originals.items():
            agent.update_options(**originals)

    def _on_item(self, event: ConversationItemAddedEvent) -> None:
        if event.item.type == "agent_handoff":
            self._hooks.use_current_context()
            self._adopt()
            self._has_started = True

    def _adopt(self) -> None:
        if (agent := self._handle.agent) is None:
            return
        for modality in PIPELINE:
            own = getattr(agent, modality)
            if not utils.is_given(own) or own is None or isinstance(own, Supervised):
                continue
            originals = self._originals.setdefault(agent, {})
            try:
                check_kind(modality, own)
            except TypeError as error:
                if not self._has_started:
                    raise
                if originals.get(modality) is not own:  # ending a live call would be worse
                    self._log.error("agent_unsupervised", agent=agent.id, cause=str(error))
            else:
                options: dict[str, Any] = {modality: self._supervised(modality, own)}
                agent.update_options(**options)
            originals[modality] = own
