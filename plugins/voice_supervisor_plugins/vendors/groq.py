"""Groq. Its STT and LLM are built on OpenAI's SDK, and its TTS on aiohttp."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import date
from typing import Any

import aiohttp
from livekit.agents import APIStatusError

from voice_supervisor.plugin_api.vendor import Kind

from .openai import OpenAICompatible, has_client

_LONGEST_ERROR = 16 * 1024


class Groq(OpenAICompatible):
    name, api_key_env = "groq", "GROQ_API_KEY"
    preload = ("livekit.plugins.groq",)
    default_models = {
        "stt": "whisper-large-v3-turbo",
        "llm": "openai/gpt-oss-120b",  # the plugin's own has been retired
        "tts": "canopylabs/orpheus-v1-english",
    }
    max_characters = 200
    retirements = {"llama-3.3-70b-versatile": (date(2026, 8, 16), "use groq/openai/gpt-oss-120b")}
    common_error_codes = {
        "blocked_api_access": Kind.CREDIT,
        "model_decommissioned": Kind.MODEL,
        "model_terms_required": Kind.MODEL,
        "tool_use_failed": Kind.BAD_SAMPLE,
        "json_validate_failed": Kind.BAD_SAMPLE,
        "output_parse_failed": Kind.BAD_SAMPLE,
    }
    explanations = {
        "model_terms_required": (
            "unaccepted terms; an admin must accept them in the vendor's console"
        ),
        "model_decommissioned": "retired model",
    }

    async def keep_warm(self, plugin: Any, timeout: float) -> None:
        if has_client(plugin):
            await super().keep_warm(plugin, timeout)
        else:
            async with plugin._ensure_session().get(f"{self.endpoint(plugin)}/models") as response:
                await response.read()

    @asynccontextmanager
    async def examining(self, plugin: Any) -> AsyncIterator[None]:
        """The TTS drops error bodies, which leaves unaccepted terms and no credit a bare 400."""
        if has_client(plugin):
            yield
            return
        body: object = None

        async def keep(response: aiohttp.ClientResponse) -> None:
            nonlocal body
            if not response.ok:
                with suppress(ValueError):
                    body = json.loads(await response.content.read(_LONGEST_ERROR))

        shared = plugin._ensure_session()
        async with aiohttp.ClientSession(
            connector=shared.connector, connector_owner=False, raise_for_status=keep
        ) as plugin._session:
            try:
                yield
            except APIStatusError as error:
                error.body = error.body or body
                raise
            finally:
                plugin._session = shared
