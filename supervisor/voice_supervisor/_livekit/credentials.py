"""Makes the LiveKit URL, key and secret of an `AgentServer` available before it runs."""

import os

from livekit.agents import AgentServer

from .probe import Feature


def export_credentials(server: AgentServer) -> None:
    """Copy the credentials that were given in code or on the command line into the environment.

    LiveKit does the same, but only once the worker starts. The checks that come before that need
    them already, to build any LiveKit Inference providers.
    """
    if not Feature.CREDENTIALS_IN_CODE.is_available:
        return

    variables = {
        "LIVEKIT_URL": server._ws_url,
        "LIVEKIT_API_KEY": server._api_key,
        "LIVEKIT_API_SECRET": server._api_secret,
    }
    os.environ.update({name: value for name, value in variables.items() if value})
