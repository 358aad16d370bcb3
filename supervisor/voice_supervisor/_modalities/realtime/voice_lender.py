"""Lends the call's TTS to an agent that has turned its own off, for a backup that gives only text.

`Agent(llm=<a realtime model>, tts=None)` is the usual way to hand a call to a model that speaks for
itself. The agent is left as it is until the pipeline, or another such backup, is given the call.
"""

from livekit.agents import Agent

from voice_supervisor._livekit.required import SessionHandle

from .model_connection import ModelConnection
from .model_selector import ModelSelector


class VoiceLender:
    """Sets the running agent's `tts`, and puts it back when the agent or its session is done."""

    def __init__(self, handle: SessionHandle, selector: ModelSelector) -> None:
        self._handle = handle
        self._selector = selector
        self._borrower: Agent | None = None

    def lend_if_needed(self, connection: ModelConnection) -> None:
        """See that the running agent can say what this connection writes."""
        agent = self._handle.agent
        if agent is not self._borrower:
            self.take_back()

        needs_voice = not (connection.gives_audio or self._handle.can_speak_text)
        if agent and needs_voice and self._selector.can_borrow_voice:
            agent.update_options(tts=self._handle.session.tts)
            self._borrower = agent

    def take_back(self) -> None:
        """Leave the agent with no TTS again, unless it has chosen one of its own meanwhile."""
        agent = self._borrower
        self._borrower = None
        if agent and agent.tts is self._handle.session.tts:
            agent.update_options(tts=None)
