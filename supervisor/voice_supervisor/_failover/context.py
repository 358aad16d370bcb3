"""The parts of a call that a supervised STT, LLM, TTS or realtime model works with."""

from dataclasses import dataclass

from livekit.agents import vad
from structlog.stdlib import BoundLogger

from voice_supervisor._base.tasks import Tasks
from voice_supervisor._call.budget import ModalityBudget
from voice_supervisor._call.turns import AgentTurns
from voice_supervisor._config.settings import Settings
from voice_supervisor._livekit.required import SessionHandle
from voice_supervisor._notices.scheduler import NoticeScheduler
from voice_supervisor._providers.pool import ProviderPool
from voice_supervisor._providers.stream_closer import StreamCloser

from .chain import Chain
from .control_phrase import ControlPhrase


@dataclass(frozen=True, kw_only=True)
class ModalityContext:
    """The collaborators of one supervised model, which the call's wiring hands to it.

    The model passes the context on to its own parts, and each takes the fields that it needs.
    """

    chain: Chain
    """This model's providers, in order."""
    pool: ProviderPool
    """Builds every provider of this modality, and retries any that could not be built."""
    budget: ModalityBudget
    """Counts this modality's lost turns, and escalates the call when a limit trips."""

    # The rest are the same for every model in the call.
    handle: SessionHandle
    """The `AgentSession`, and what is known of its state."""
    turns: AgentTurns
    notices: NoticeScheduler
    """Plays the short clips that ask the caller to hold on, or apologise for a failure."""
    streams: StreamCloser
    """Closes the providers' streams."""
    control_phrase: ControlPhrase
    """Speech that is known to hold words, with which a provider's hearing is tested."""
    tasks: Tasks
    """Owns background tasks, and cancels them when the call ends."""
    vad: vad.VAD
    settings: Settings
    log: BoundLogger
