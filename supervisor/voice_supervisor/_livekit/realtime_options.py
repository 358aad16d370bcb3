"""The options of a realtime model and its sessions, which LiveKit's base classes do not expose."""

from collections.abc import Mapping
from typing import Any

from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, APIConnectOptions, llm


def conn_options_of(model: llm.RealtimeModel) -> APIConnectOptions:
    """Those by which its plugin would reconnect. LiveKit's defaults, if it does not show them."""
    in_options = getattr(getattr(model, "_opts", None), "conn_options", None)
    found = in_options or getattr(model, "_conn_options", None)
    return found if isinstance(found, APIConnectOptions) else DEFAULT_API_CONNECT_OPTIONS


def as_now_set(session: object, options: Mapping[str, Any]) -> dict[str, Any]:
    """These options of a session's, with any change that was since made through its model."""
    own = getattr(session, "_opts", None)
    return {name: getattr(own, name, value) for name, value in options.items()}
