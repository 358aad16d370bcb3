"""What the supervisor remembers for the length of each of the agent's turns.

A turn is one of LiveKit's speeches, however many LLM requests, tool steps and sentences it takes.
Those requests are served separately, and share what they need to know through an `AgentTurn`.
"""

from dataclasses import dataclass, field

from livekit.agents.voice import SpeechCreatedEvent, SpeechHandle

from voice_supervisor._providers.candidate import Candidate


@dataclass
class AgentTurn:
    """What the requests of one speech share."""

    lost_in: set[str] = field(default_factory=set)
    """The modalities that have lost this turn already, so that none is charged for it twice."""
    llm: Candidate | None = None
    """The LLM that served the turn's last step, and so is asked first for its next."""


class AgentTurns:
    """The turns of one call whose speeches have not finished."""

    def __init__(self) -> None:
        self.may_have_acted = False
        """Whether the latest LLM request may have had side effects, and must not be made again."""
        self.latest_reply: SpeechHandle | None = None
        """The newest speech whose words come from a model, and not from `say()`."""
        self._turns: dict[SpeechHandle, AgentTurn] = {}  # oldest first

    def on_speech_created(self, event: SpeechCreatedEvent) -> None:
        """Register each speech as the session creates it, so that their order is known."""
        self.of(event.speech_handle)
        if event.source != "say":
            self.latest_reply = event.speech_handle

    def of(self, speech: SpeechHandle | None) -> AgentTurn:
        """Return the speech's turn. With no speech, or a finished one, return a blank turn."""
        if speech is None or speech.done():
            return AgentTurn()

        if speech not in self._turns:
            self._turns[speech] = AgentTurn()
            # A weak reference would not do, since LiveKit keeps a speech for the whole call.
            speech.add_done_callback(self._turns.__delitem__)
        return self._turns[speech]

    def is_holding_up(self, speech: SpeechHandle) -> bool:
        """Whether a later speech, such as the application's own apology, is queued behind it."""
        if speech not in self._turns:
            return False

        speeches = list(self._turns)
        later = speeches[speeches.index(speech) + 1 :]
        return any(other.scheduled and not other.interrupted for other in later)
