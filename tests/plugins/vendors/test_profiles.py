"""What the profiles know, seen in the records of a call."""

import contextlib
import subprocess
import sys

import pytest
from livekit.agents import APIError, APIStatusError
from livekit.plugins import groq, openai
from openai.types.chat.chat_completion_chunk import Choice

from support.calls import chat, models
from voice_supervisor.plugin_api.vendor import Kind
from voice_supervisor.testing import FakeLLM
from voice_supervisor_plugins.vendors.groq import Groq
from voice_supervisor_plugins.vendors.openai import ChatCompletionsReader, OpenAI

URL = "http://127.0.0.1:9/v1"


def raising(error):
    def reply(_):
        raise error

    return FakeLLM("primary", reply)


@pytest.mark.parametrize(
    ("status", "code", "kind", "is_providers_fault"),
    [
        (503, "", Kind.SERVER, True),
        (498, "", Kind.SERVER, True),
        (429, "slow_down", Kind.RATE_LIMIT, True),
        (429, "insufficient_quota", Kind.CREDIT, True),
        (429, "project_spend_limit_exceeded", Kind.CREDIT, True),
        (400, "blocked_api_access", Kind.CREDIT, True),
        (403, "", Kind.AUTH, True),
        (400, "model_terms_required", Kind.MODEL, True),
        (413, "rate_limit_exceeded", Kind.TOO_LONG, False),
        (None, "tool_use_failed", Kind.BAD_SAMPLE, False),
        (None, "rate_limit_exceeded", Kind.RATE_LIMIT, True),
        (422, "", Kind.BAD_SAMPLE, False),
        (400, "content_filter", Kind.FILTERED, False),
        (400, "audio_too_short", Kind.MISS, False),
        (400, "", Kind.REJECTED, False),
    ],
)
async def test_an_errors_code_says_its_kind(status, code, kind, is_providers_fault):
    error = APIStatusError("no", status_code=status or -1, body={"code": code})
    async with models(llm=[raising(error)], max_rounds=1) as call:
        with contextlib.suppress(APIError):
            await call.session.llm.chat(chat_ctx=chat()).collect()
    assert {attempt.kind for attempt in call.errors} == ({kind} - {Kind.MISS})
    assert kind.is_providers_fault is is_providers_fault


def test_no_profile_imports_its_plugin():
    program = (
        "import sys, voice_supervisor_plugins.vendors;"
        "sys.exit(any(name.startswith('livekit.plugins.') for name in sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(("plugins", "profile"), [(groq, Groq()), (openai, OpenAI())])
@pytest.mark.parametrize("kind", ["STT", "LLM", "TTS"])
async def test_a_plugins_endpoint_and_key_can_be_read(plugins, profile, kind):
    plugin = getattr(plugins, kind)(base_url=URL, api_key="secret-key")
    assert profile.endpoint(plugin).rstrip("/") == URL
    assert "secret-key" in profile.secrets(plugin)
    await plugin.aclose()


@pytest.mark.parametrize(
    ("delta", "is_life"),
    [
        ({"reasoning": "hm"}, True),
        ({"reasoning_content": "hm"}, True),
        ({"content": "<t>hm"}, True),
        ({"role": "assistant", "content": ""}, False),
        ({"reasoning": "\n"}, False),
    ],
)
def test_reasoning_is_a_sign_of_life_and_a_keep_alive_is_not(delta, is_life):
    signs = []
    ChatCompletionsReader(lambda: signs.append(True), None).read("1", Choice(index=0, delta=delta))
    assert bool(signs) == is_life
