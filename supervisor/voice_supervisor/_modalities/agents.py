"""Puts a supervised model in the place of each one that an agent brings."""

from collections.abc import Callable
from typing import Any, cast
from weakref import WeakKeyDictionary

from livekit.agents import NOT_GIVEN, Agent, ConversationItemAddedEvent, llm, stt, utils
from structlog.stdlib import BoundLogger

from voice_supervisor._base.records import PIPELINE, Modality
from voice_supervisor._events.hooks import Hooks
from voice_supervisor._livekit.optional import before_each_agent
from voice_supervisor._livekit.required import SessionHandle, unset_stt
from voice_supervisor._providers.candidate import check_kind

from .realtime.model import SupervisedRealtime
from .supervised import Supervised


def modality_of(option: Modality, model: object) -> Modality:
    """LiveKit takes a realtime model as `llm`."""
    return "realtime" if option == "llm" and isinstance(model, llm.RealtimeModel) else option


class AgentModels:
    def __init__(
        self,
        handle: SessionHandle,
        supervised: Callable[[Modality, object], object],
        hooks: Hooks,
        log: BoundLogger,
    ) -> None:
        """`supervised` gives the modality's model, with an agent's own at the head of its chain."""
        self._handle = handle
        self._supervised = supervised
        self._hooks = hooks
        self._log = log
        self._originals: WeakKeyDictionary[Agent, dict[str, Any]] = WeakKeyDictionary()
        self._has_started = False
        session = handle.session
        session.on("conversation_item_added", self._on_item)  # before the agent's `on_enter`
        # An agent may also change its own model at any time.
        session.on("speech_created", self._adopt)
        session.on("user_state_changed", self._adopt)
        before_each_agent(session, self._prepare)

    def release(self) -> None:
        """An agent may be used again, in another call."""
        for agent, originals in self._originals.items():
            agent.update_options(**originals)
            if originals.get("stt") is NOT_GIVEN:
                unset_stt(agent)

    def _prepare(self, agent: Agent) -> None:
        """What cannot be changed once the agent has been set up."""
        session = self._handle.session
        if isinstance(agent.stt, stt.STT):  # the stream is kept only if both agents have one STT
            self._adopt_model(agent, "stt")
        if isinstance(agent.llm, llm.RealtimeModel):
            self._adopt_model(agent, "llm")
        elif agent.llm and isinstance(session.llm, SupervisedRealtime):
            needs_ears = session.stt is None and not utils.is_given(agent.stt)
            if needs_ears and (ears := cast("Any", self._supervised("stt", None))):
                self._originals.setdefault(agent, {})["stt"] = NOT_GIVEN
                agent.update_options(stt=ears)

    def _on_item(self, event: ConversationItemAddedEvent) -> None:
        if event.item.type == "agent_handoff":
            self._hooks.use_current_context()
            self._adopt()
            self._has_started = True

    def _adopt(self) -> None:
        if agent := self._handle.agent:
            for option in PIPELINE:
                self._adopt_model(agent, option)

    def _adopt_model(self, agent: Agent, option: Modality) -> None:
        own = getattr(agent, option)
        if not utils.is_given(own) or own is None or isinstance(own, Supervised):
            return
        originals = self._originals.setdefault(agent, {})
        modality = modality_of(option, own)
        try:
            check_kind(modality, own)
        except TypeError as error:
            if not self._has_started:
                raise
            if originals.get(option) is not own:  # ending a live call would be worse
                self._log.error("agent_unsupervised", agent=agent.id, cause=str(error))
        else:
            options: dict[str, Any] = {option: self._supervised(modality, own)}
            agent.update_options(**options)
        originals[option] = own
