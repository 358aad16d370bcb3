"""Checks the health store and the LiveKit server."""

import asyncio

import aiohttp
from google.protobuf.message import DecodeError
from livekit import api

from voice_supervisor._base import secrets, urls
from voice_supervisor._config.environment import lookup
from voice_supervisor._config.settings import Settings
from voice_supervisor._health.store import (
    StoreError,
    UnsupportedStore,
    check_store,
    default_worker_url,
)

from .findings import Finding, fatal

_STORE = "Health store"
_LIVEKIT = "LiveKit"
_LIVEKIT_VARIABLES = ("LIVEKIT_URL", "LIVEKIT_API_KEY", "LIVEKIT_API_SECRET")


async def check_health_store(settings: Settings, timeout: float) -> list[Finding]:
    """The store that a worker would use. Calls work without it, each on its own health."""
    is_chosen = "health_url" in settings.model_fields_set
    if is_chosen and not settings.health_url.is_shared:
        return [Finding("ok", _STORE, "memory://, so processes share nothing")]
    try:
        url = settings.health_url if is_chosen else default_worker_url()
        await asyncio.wait_for(check_store(url), timeout)
    except UnsupportedStore as error:
        return [fatal(_STORE, str(error))]
    except (StoreError, TimeoutError) as error:
        problem = str(error) or f"no answer in {timeout:g} s"
        return [Finding("warn", _STORE, f"unreachable, so calls will not share health: {problem}")]
    return [Finding("ok", _STORE, str(url) if is_chosen else f"{url}, the worker's default")]


async def check_livekit(timeout: float) -> list[Finding]:
    url, key, secret = values = [lookup(name) or "" for name in _LIVEKIT_VARIABLES]
    secrets.remember([secret])
    if unset := [name for name, value in zip(_LIVEKIT_VARIABLES, values, strict=True) if not value]:
        return [fatal(_LIVEKIT, f"set {', '.join(unset)}")]
    if not url.lower().startswith(("ws://", "wss://", "http://", "https://")):
        return [fatal(_LIVEKIT, "LIVEKIT_URL must begin with wss:// or ws://")]

    shown = urls.masked(url)
    try:
        async with (
            asyncio.timeout(timeout),
            api.LiveKitAPI(
                url, key, secret, timeout=aiohttp.ClientTimeout(total=None), failover=False
            ) as livekit,
        ):
            await livekit.room.list_rooms(api.ListRoomsRequest(names=["voice-supervisor-doctor"]))
    except api.ServerError as error:
        if error.status in (401, 403):
            problem = "refused LIVEKIT_API_KEY and LIVEKIT_API_SECRET"
        else:
            problem = f"answered HTTP {error.status}"
    except DecodeError:
        problem = "is not a LiveKit server"
    except TimeoutError:
        problem = f"is unreachable (no answer in {timeout:g} s)"
    except (aiohttp.ClientError, OSError, ValueError) as error:
        problem = f"is unreachable ({type(error).__name__})"
    else:
        return [Finding("ok", _LIVEKIT, f"{shown} accepted the key and secret")]
    return [fatal(_LIVEKIT, f"{shown} {problem}")]
