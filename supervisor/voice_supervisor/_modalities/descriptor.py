"""What a modality gives the supervisor, and what it is given."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from livekit.agents import vad
from structlog.stdlib import BoundLogger

from voice_supervisor._base.tasks import Tasks
from voice_supervisor._call.budget import ModalityBudget
from voice_supervisor._call.turns import Turns
from voice_supervisor._config.settings import Settings
from voice_supervisor._failover.chain import Chain
from voice_supervisor._livekit.required import ModelError, SessionHandle
from voice_supervisor._notices.scheduler import NoticeScheduler
from voice_supervisor._providers.roster import Roster
from voice_supervisor._providers.streams import Streams

from .control_phrase import ControlPhrase


@dataclass(frozen=True, kw_only=True)
class Parts:
    """One supervised model's collaborators. A constructor takes those that it needs."""

    chain: Chain
    roster: Roster
    budget: ModalityBudget
    handle: SessionHandle
    turns: Turns
    notices: NoticeScheduler
    streams: Streams
    control_phrase: ControlPhrase
    tasks: Tasks
    vad: vad.VAD
    settings: Settings
    log: BoundLogger


class Descriptor(ABC):
    """One modality, in one call."""

    error_type: ClassVar[type[ModelError]]

    @staticmethod
    @abstractmethod
    def from_inference(model: str) -> object:
        """To `AgentSession`, a model's name means LiveKit Inference."""

    @abstractmethod
    def supervise(self, parts: Parts) -> Any:
        """The model that the session sees in place of a chain."""
