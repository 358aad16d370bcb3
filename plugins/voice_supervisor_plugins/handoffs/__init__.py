"""Ready-made `on_handoff` hooks, which work with every model down.

supervisor.on_handoff(SipTransfer("+1 555 555 0100"))  # when its models fail
server.on_handoff(SipTransfer("+1 555 555 0100"))  # when a call's process dies

One that fails, or does not suit the caller, leaves the call to the next hook. They keep no state,
so one instance can serve many calls.
"""

from ._client import TellClient
from ._sip import SipDial, SipTransfer
from ._webhook import Webhook

__all__ = ["SipDial", "SipTransfer", "TellClient", "Webhook"]
