"""Ready-made `on_handoff` hooks, which pass a call on when the agent cannot continue.

They need no model, so they work while every provider is down:

    supervisor.on_handoff(SipTransfer("+1 555 555 0100"))

Under a `SupervisedServer`, that one line also serves a call whose process dies.

A handoff that fails, or that does not apply to the caller, logs why and leaves the call to the next
hook. Handoffs keep no state, so one instance can serve many calls.
"""

from ._sip import SipDial, SipTransfer
from ._tell_client import TellClient
from ._webhook import Webhook

__all__ = ["SipDial", "SipTransfer", "TellClient", "Webhook"]
