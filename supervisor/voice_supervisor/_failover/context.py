"""The collaborators that every supervised model is given."""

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
from voice_supervisor._providers.streams import StreamCloser

from .chain import Chain
from .control_phrase import ControlPhrase


@dataclass(frozen=True, kw_only=True)
class ModalityContext:
    """One supervised model's collaborators. A constructor takes those that it needs."""

    chain: Chain
    pool: ProviderPool
    budget: ModalityBudget
    handle: SessionHandle
    turns: AgentTurns
    notices: NoticeScheduler
    streams: StreamCloser
    control_phrase: ControlPhrase
    tasks: Tasks
    vad: vad.VAD
    settings: Settings
    log: BoundLogger
