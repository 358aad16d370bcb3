"""Groq. Its STT and LLM are built on OpenAI's SDK, and its TTS on aiohttp."""

from collections.abc import Callable
from datetime import date
from typing import Any

import aiohttp
from livekit.agents import tts

from voice_supervisor.plugin_api.vendor import Kind, intercept

from ._error_bodies import ErrorKeepingSession
from .openai import OpenAICompatible, has_client

_ONLY_LANGUAGE = {"english": "en", "arabic": "ar"}  # by a word in the name of an Orpheus model


def _keeping_errors(find: Callable[[], aiohttp.ClientSession]) -> ErrorKeepingSession:
    """The TTS's session. With its own, unaccepted terms and no credit are a bare 400."""
    return ErrorKeepingSession(find, _as_reason)


def _as_reason(response: aiohttp.ClientResponse, body: str) -> None:
    """The reason is all that the plugin's error keeps, so the body takes its place."""
    if body.lstrip().startswith("{"):
        response.reason = body


def _only_language(plugin: Any) -> str | None:
    return next((code for word, code in _ONLY_LANGUAGE.items() if word in plugin.model), None)


class Groq(OpenAICompatible):
    name = "groq"
    api_key_env = "GROQ_API_KEY"
    repeatable = True
    preload = ("livekit.plugins.groq",)
    default_models = {
        "stt": "whisper-large-v3-turbo",
        "llm": "openai/gpt-oss-120b",  # the plugin's own has been retired
        "tts": "canopylabs/orpheus-v1-english",
    }
    max_characters = 200
    # Groq's notices, as its users quote them. Enterprise contracts may keep a model for longer.
    retirements = {
        model: (end, f"use groq/openai/gpt-oss-{size}")
        for model, end, size in [
            ("meta-llama/llama-4-scout-17b-16e-instruct", date(2026, 7, 17), "120b"),
            ("qwen/qwen3-32b", date(2026, 7, 17), "120b"),
            ("llama-3.1-8b-instant", date(2026, 8, 16), "20b"),
            ("llama-3.3-70b-versatile", date(2026, 8, 16), "120b"),
        ]
    }
    common_error_codes = {
        "blocked_api_access": Kind.CREDIT,
        "organization_restricted": Kind.AUTH,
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

    def prepare(self, plugin: Any) -> None:
        super().prepare(plugin)
        if isinstance(plugin, tts.TTS):
            intercept(plugin, plugin, "_ensure_session", _keeping_errors)

    def runs_tools(self, plugin: Any) -> bool:
        """Its compound systems search and run code on the server, whichever plugin asks them."""
        return str(plugin.model).startswith(("groq/compound", "compound-"))

    def language(self, plugin: Any) -> str | None:
        return _only_language(plugin) or super().language(plugin)

    def speaks(self, plugin: Any, language: str) -> bool:
        return _only_language(plugin) in (None, language)

    async def keep_warm(self, plugin: Any, timeout: float) -> None:
        if has_client(plugin):
            await super().keep_warm(plugin, timeout)
        else:
            async with plugin._ensure_session().get(f"{self.endpoint(plugin)}/models") as response:
                await response.read()
