"""Builds the ready-made handoffs that the settings ask for.

The supervisor calls `from_settings` through the `voice_supervisor.handoffs` entry point, and asks
these hooks after any that the application added in code.
"""

from collections.abc import Iterator

from voice_supervisor import Settings

from . import SipDial, SipTransfer, TellClient, Webhook
from ._base import Handoff


def from_settings(settings: Settings) -> Iterator[Handoff]:
    """Yield the configured handoffs in the order in which they are to be tried."""
    # The webhook usually only notifies, so it goes first. Once a hook has taken the call, no later
    # one is asked.
    if settings.webhook_url and settings.webhook_secret:
        yield Webhook(
            settings.webhook_url,
            secret=settings.webhook_secret,
            transcript=settings.webhook_transcript,
            timeout=settings.webhook_timeout,
        )
    if settings.transfer_to:
        yield SipTransfer(settings.transfer_to, ring_timeout=settings.ring_timeout)
    if settings.dial_to and settings.dial_trunk_id:
        yield SipDial(
            settings.dial_to, trunk_id=settings.dial_trunk_id, ring_timeout=settings.ring_timeout
        )
    if settings.tell_client:
        yield TellClient()
