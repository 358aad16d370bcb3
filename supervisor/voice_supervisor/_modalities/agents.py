"""Gives the session, and each agent that brings a model of its own, a supervised one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from livekit.agents import Agent, ConversationItemAddedEvent, utils, vad

from voice_supervisor._base.records import MODALITIES, Modality
from voice_supervisor._failover.chain import Chain
from voice_supervisor._livekit import session as lk
from voice_supervisor._providers.candidate import Candidate, check_kind
from voice_supervisor._wiring import Call

from .llm.history import Origins
from .llm.model import SupervisedLLM
from .stt.model import SupervisedSTT
from .supervised import Supervised
from .tts.model import SupervisedTTS


class Models:
    def __init__(
        self, call: Call, chains: Mapping[Modality, Sequence[Candidate]], detector: vad.VAD
    ) -> None:
        self._call, self._chains, self._vad = call, chains, detector
        self._origins = Origins()
        self._by_head: dict[tuple[Candidate, ...], Supervised] = {}
        self._originals: WeakKeyDictionary[Agent, dict[str, Any]] = WeakKeyDictionary()
        self._has_started = False

    def supervised(self, modality: Modality, own: object = None) -> Supervised | None:
        """The modality's chain, with `own` at its head."""
        stage = self._call.stages[modality]
        head = [] if own is None else stage.enlist([own])
        candidates = tuple(dict.fromkeys([*head, *self._chains[modality]]))
        if candidates and candidates not in self._by_head:
            chain = Chain(stage, candidates)
            if modality == "stt":
                self._by_head[candidates] = SupervisedSTT(chain, self._vad)
            elif modality == "llm":
                self._by_head[candidates] = SupervisedLLM(chain, self._origins)
            else:
                self._by_head[candidates] = SupervisedTTS(chain)
        return self._by_head.get(candidates)

    def follow_agents(self) -> None:
        session = self._call.session
        session.on("conversation_item_added", self._on_item)  # before the agent's `on_enter`
        # An agent may also change its own model at any time.
        session.on("speech_created", self._adopt)
        session.on("user_state_changed", self._adopt)

    def release_agents(self) -> None:
        """An agent may be used again, in another call."""
        for agent, originals in self._originals.items():
            agent.update_options(**originals)

    def _on_item(self, event: ConversationItemAddedEvent) -> None:
        if event.item.type == "agent_handoff":
            self._call.hooks.use_current_context()
            self._adopt()
            self._has_started = True

    def _adopt(self) -> None:
        if (agent := lk.running_agent(self._call.session)) is None:
            return
        for modality in MODALITIES:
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
                    self._call.log.error("agent_unsupervised", agent=agent.id, cause=str(error))
            else:
                options: dict[str, Any] = {modality: self.supervised(modality, own)}
                agent.update_options(**options)
            originals[modality] = own
