"""Supervises the models that an agent brings with it.

In LiveKit, an agent's own `stt`, `llm` or `tts` overrides the session's, and so would bypass
failover. `AgentModels` replaces each with a supervised model whose first choice is the agent's own,
and puts the originals back when the call ends.
"""

from collections.abc import Callable
from typing import Any, cast
from weakref import WeakKeyDictionary

from livekit.agents import NOT_GIVEN, Agent, ConversationItemAddedEvent, llm, stt, utils
from structlog.stdlib import BoundLogger

from voice_supervisor._base.records import PIPELINE, Modality
from voice_supervisor._events.hooks import Hooks
from voice_supervisor._livekit.optional import before_each_agent
from voice_supervisor._livekit.required import SessionHandle, unset_stt
from voice_supervisor._providers.plugin_types import check_plugin_type

from .realtime.model import SupervisedRealtime
from .supervised import Supervised


def modality_of(option: Modality, model: object) -> Modality:
    """Return the modality of a model given as this option. A realtime model is given as `llm`."""
    if option == "llm" and isinstance(model, llm.RealtimeModel):
        return "realtime"
    return option


class AgentModels:
    """Watches one session's agents, and swaps supervised models in for their own."""

    def __init__(
        self,
        handle: SessionHandle,
        supervised: Callable[[Modality, object], object],
        hooks: Hooks,
        log: BoundLogger,
    ) -> None:
        """`supervised` returns a modality's supervised model, with the given model as first choice.

        Given None, it returns one for the call's own chain, or None if that chain is empty.
        """
        self._handle = handle
        self._supervised = supervised
        self._hooks = hooks
        self._log = log
        self._originals: WeakKeyDictionary[Agent, dict[str, Any]] = WeakKeyDictionary()
        """For each agent, the options that were replaced and their earlier values."""
        self._has_started = False

        session = handle.session
        before_each_agent(session, self._prepare_agent)
        # A handoff's item is added before the new agent's `on_enter`.
        session.on("conversation_item_added", self._on_item_added)
        # An agent may also change its own model at any time.
        session.on("speech_created", self._supervise_current_agent)
        session.on("user_state_changed", self._supervise_current_agent)

    def release(self) -> None:
        """Give each agent its own models back, since it may be used again in another call."""
        for agent, originals in self._originals.items():
            agent.update_options(**originals)
            if originals.get("stt") is NOT_GIVEN:
                unset_stt(agent)

    def _prepare_agent(self, agent: Agent) -> None:
        """Replace the models that cannot be changed once LiveKit has set the agent up."""
        # LiveKit keeps the STT stream over a handoff only if both agents have the same STT.
        if isinstance(agent.stt, stt.STT):
            self._supervise_model(agent, "stt")

        if isinstance(agent.llm, llm.RealtimeModel):
            self._supervise_model(agent, "llm")
        elif agent.llm and isinstance(self._handle.session.llm, SupervisedRealtime):
            self._lend_stt(agent)

    def _lend_stt(self, agent: Agent) -> None:
        """Give the call's STT to an agent with a text LLM, which a realtime session leaves deaf."""
        if self._handle.session.stt is not None or utils.is_given(agent.stt):
            return
        if supervised_stt := cast("Any", self._supervised("stt", None)):
            self._originals.setdefault(agent, {})["stt"] = NOT_GIVEN
            agent.update_options(stt=supervised_stt)

    def _on_item_added(self, event: ConversationItemAddedEvent) -> None:
        if event.item.type == "agent_handoff":
            self._hooks.use_current_context()
            self._supervise_current_agent()
            self._has_started = True

    def _supervise_current_agent(self) -> None:
        if agent := self._handle.agent:
            for option in PIPELINE:
                self._supervise_model(agent, option)

    def _supervise_model(self, agent: Agent, option: Modality) -> None:
        """Replace one of the agent's models, if it has its own.

        A model that cannot be supervised raises `TypeError` for the call's first agent. Later it is
        logged once and left in place, since ending a live call would be worse.
        """
        own = getattr(agent, option)
        if not utils.is_given(own) or own is None or isinstance(own, Supervised):
            return

        originals = self._originals.setdefault(agent, {})
        modality = modality_of(option, own)
        try:
            check_plugin_type(modality, own)
        except TypeError as error:
            if not self._has_started:
                raise
            if originals.get(option) is not own:
                self._log.error("agent_unsupervised", agent=agent.id, cause=str(error))
        else:
            options: dict[str, Any] = {option: self._supervised(modality, own)}
            agent.update_options(**options)
        originals[option] = own
