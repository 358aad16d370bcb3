"""The connection options of a realtime model, which LiveKit's base class does not expose."""

from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, APIConnectOptions, llm


def conn_options_of(model: llm.RealtimeModel) -> APIConnectOptions:
    """Those by which its plugin would reconnect. LiveKit's defaults, if it does not show them."""
    in_options = getattr(getattr(model, "_opts", None), "conn_options", None)
    found = in_options or getattr(model, "_conn_options", None)
    return found if isinstance(found, APIConnectOptions) else DEFAULT_API_CONNECT_OPTIONS
