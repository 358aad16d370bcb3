"""For a ready-made handoff."""

from voice_supervisor._base.log import log
from voice_supervisor._base.secrets import mask
from voice_supervisor._call.handoffs import pretended
from voice_supervisor._config import addresses
from voice_supervisor._config.values import duration, switch
from voice_supervisor._events.hooks import SlowHook
from voice_supervisor._livekit.required import swap_delete_on_close
from voice_supervisor._notices.ringback import ringback
from voice_supervisor_policies.failures import retry_after

__all__ = [
    "SlowHook",
    "addresses",
    "duration",
    "log",
    "mask",
    "pretended",
    "retry_after",
    "ringback",
    "swap_delete_on_close",
    "switch",
]
