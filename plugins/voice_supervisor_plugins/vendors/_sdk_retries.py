"""OpenAI's and Anthropic's SDKs come from one generator, and retry in the same way."""

from collections.abc import Callable
from typing import Any

from voice_supervisor.plugin_api.vendor import intercept


def turn_off_retries(plugin: Any) -> None:
    """For the supervisor's requests alone. The client may be the application's."""
    if plugin._client.max_retries:
        intercept(plugin, plugin._client, "request", _once)


def _once(request: Callable[..., Any], /, cast_to: object, options: Any, **more: Any) -> Any:
    options.max_retries = 0  # they are made anew for each request
    return request(cast_to, options, **more)
