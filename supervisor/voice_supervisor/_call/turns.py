"""What is remembered for the length of one of the agent's turns."""

from dataclasses import dataclass, field

from livekit.agents.voice import SpeechCreatedEvent, SpeechHandle

from voice_supervisor._providers.candidate import Candidate


@dataclass
class AgentTurn:
    """One speech, however many requests, tool steps and sentences it takes."""

    lost_in: set[str] = field(default_factory=set)
    llm: Candidate | None = None


class AgentTurns:
    def __init__(self) -> None:
        self.may_have_acted = False
        """The latest reply was asked of a model that must not be asked for it twice."""
        self._turns: dict[SpeechHandle, AgentTurn] = {}  # oldest first

    def on_speech_created(self, event: SpeechCreatedEvent) -> None:
        self.of(event.speech_handle)

    def is_holding_up(self, speech: SpeechHandle) -> bool:
        """Whether a later speech, such as the application's own apology, is queued behind it."""
        speeches = list(self._turns)
        later = speeches[speeches.index(speech) + 1 :] if speech in self._turns else []
        return any(other.scheduled and not other.interrupted for other in later)

    def of(self, speech: SpeechHandle | None) -> AgentTurn:
        if speech is None or speech.done():
            return AgentTurn()
        if speech not in self._turns:
            self._turns[speech] = AgentTurn()
            speech.add_done_callback(self._turns.__delitem__)  # LiveKit keeps it for the call
        return self._turns[speech]
