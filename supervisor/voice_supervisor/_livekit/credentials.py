"""The address and key that a server was given in code, or on the command line."""

import os

from livekit.agents import AgentServer

from .probe import Feature


def export_credentials(server: AgentServer) -> None:
    """LiveKit does this only as the worker starts, which is too late for checking Inference."""
    if Feature.CREDENTIALS_IN_CODE.is_available:
        given = {"URL": server._ws_url, "API_KEY": server._api_key}
        given["API_SECRET"] = server._api_secret
        os.environ.update({f"LIVEKIT_{name}": value for name, value in given.items() if value})
