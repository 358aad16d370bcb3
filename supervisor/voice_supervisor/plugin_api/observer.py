"""For an observer of every call, such as metrics."""

from voice_supervisor._base import records
from voice_supervisor._base.secrets import mask
from voice_supervisor._livekit.worker_channel import in_worker

__all__ = ["in_worker", "mask", "records"]
