"""What the supervisor needs to know about a plugin beyond its public API."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import openai
from livekit.agents import stt, tts

_KEY_NAME = re.compile(r"(^|_)(key|secret|token)$")


def unwrap(plugin: Any) -> Any:
    """The plugin inside LiveKit's stream adapters, or the test kit's faults."""
    for name in ("wrapped", "wrapped_stt", "_wrapped_tts"):
        if (inner := getattr(plugin, name, None)) is not None:
            return unwrap(inner)
    return plugin


def is_streaming(plugin: Any) -> bool:
    """A stream adapter only makes one request after another, which the supervisor does itself."""
    is_adapter = isinstance(plugin, stt.StreamAdapter | tts.StreamAdapter)
    return bool(plugin.capabilities.streaming) and not is_adapter


def package_of(kind: type) -> str | None:
    """The LiveKit plugin that a class comes from, or derives from."""
    matches = (re.match(r"livekit\.plugins\.(\w+)", cls.__module__) for cls in kind.__mro__)
    return next((match[1] for match in matches if match), None)


def vendor_of(plugin: Any) -> str:
    plugin = unwrap(plugin)
    if package := package_of(type(plugin)):
        return package
    return type(plugin).__name__ if plugin.provider == "unknown" else str(plugin.provider)


def endpoint_of(plugin: Any) -> str:
    urls = (getattr(holder, "base_url", None) for holder in _holders(plugin))
    return next((str(url) for url in urls if url), "")


def keys_of(plugin: Any) -> list[str]:
    return [
        value
        for holder in _holders(plugin)
        for name, value in getattr(holder, "__dict__", {}).items()
        if isinstance(value, str) and value and _KEY_NAME.search(name)
    ]


def _holders(plugin: Any) -> Iterator[Any]:
    plugin = unwrap(plugin)
    yield from (getattr(plugin, "_client", None), getattr(plugin, "_opts", None), plugin)


async def keep_warm(plugin: Any, timeout: float) -> None:
    """Open or refresh a connection, without a billable request."""
    inner = unwrap(plugin)
    if isinstance(client := getattr(inner, "_client", None), openai.AsyncOpenAI):
        await client.get("/models", cast_to=str, options={"timeout": timeout})
    elif vendor_of(inner) == "groq" and hasattr(inner, "_ensure_session"):
        async with inner._ensure_session().get(f"{endpoint_of(inner)}/models") as response:
            await response.read()
    else:
        plugin.prewarm()


async def close_http_client(plugin: Any) -> None:
    """OpenAI's STT, and so Groq's, leaves its own open."""
    if isinstance(client := getattr(unwrap(plugin), "_client", None), openai.AsyncOpenAI):
        await client.close()


def prewarm_task(plugin: Any) -> Any:
    return getattr(unwrap(plugin), "_prewarm_task", None)
