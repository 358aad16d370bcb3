"""`local/<model>?base_url=...`: a server of your own with OpenAI's API."""

import functools
from typing import Any

from livekit.plugins import openai

from voice_supervisor.plugin_api.vendor import LastResort, MisnamedProvider

# Given nothing, the plugin would send this server the key in OPENAI_API_KEY.
_NO_KEY = "no-key-was-given"


class LLM(LastResort, openai.LLM):
    # Options are checked against this signature.
    @functools.wraps(openai.LLM.__init__)  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        if not (options.get("model") and options.get("base_url")):
            raise MisnamedProvider("write local/MODEL?base_url=http://HOST:PORT/v1")
        options.setdefault("api_key", _NO_KEY)
        super().__init__(**options)

    def stand_by(self) -> None:
        self.prewarm()
