"""AWS: Bedrock, Polly and Transcribe."""

import os
import re
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from livekit.agents import llm, stt

from voice_supervisor.plugin_api.vendor import (
    Failure,
    Kind,
    Modality,
    ReplyReader,
    Vendor,
    causes,
    intercept,
)

# By an error's code or class, in lower case and without its suffix.
_KINDS = {
    name: kind
    for kind, names in {
        Kind.AUTH: (
            "accessdenied unrecognizedclient invalidsignature incompletesignature expiredtoken "
            "invalidclienttokenid signaturedoesnotmatch nocredentials partialcredentials "
            "credentialretrieval tokenretrieval unauthorizedssotoken smithyidentity identitychain"
        ),
        Kind.RATE_LIMIT: "throttling toomanyrequests limitexceeded servicequotaexceeded",
        Kind.MODEL: "resourcenotfound",
        Kind.TOO_LONG: "textlengthexceeded",
        Kind.REJECTED: "validation paramvalidation badrequest",
        Kind.TIMEOUT: "modeltimeout readtimeout connecttimeout clienttimeout",
        Kind.SERVER: (
            "internalserver internalfailure servicefailure serviceunavailable conflict "
            "modelerror modelstreamerror modelnotready"
        ),
        Kind.CONNECTION: "awscrt",
    }.items()
    for name in names.split()
}
# Bedrock calls all of these a `ValidationException`.
_VALIDATION = {
    Kind.TOO_LONG: r"(input|prompt) is too long|too many (input )?tokens|context (length|window)",
    Kind.MODEL: r"model identifier is invalid|on-demand throughput|end of its life",
    Kind.FILTERED: r"content filter",
}
_SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_ENGLISH_VOICES = frozenset(
    [
        "Amy",
        "Aria",
        "Arthur",
        "Ayanda",
        "Brian",
        "Danielle",
        "Emma",
        "Gregory",
        "Ivy",
        "Joanna",
        "Joey",
        "Justin",
        "Kendra",
        "Kevin",
        "Kimberly",
        "Matthew",
        "Niamh",
        "Nicole",
        "Olivia",
        "Russell",
        "Ruth",
        "Salli",
        "Stephen",
    ]
)
# Transcribe wants a region. These are the usual ones that are not the language's code in capitals.
_REGIONS = {
    "ar": "SA", "ca": "ES", "cs": "CZ", "da": "DK", "el": "GR", "en": "US", "es": "US", "he": "IL",
    "hi": "IN", "ja": "JP", "ko": "KR", "ms": "MY", "pt": "BR", "sv": "SE", "uk": "UA", "vi": "VN",
    "zh": "CN",
}  # fmt: skip


class ConverseReader(ReplyReader):
    streams = ("livekit.plugins.aws",)
    method = "_parse_chunk"

    def read(self, _: object = None, chunk: object = None, *__: object) -> None:
        if not isinstance(chunk, Mapping):
            return
        self.sees_the_end |= "messageStart" in chunk or "contentBlockDelta" in chunk
        self.tool_calls_begun += "toolUse" in chunk.get("contentBlockStart", {}).get("start", {})
        delta = SimpleNamespace(**chunk.get("contentBlockDelta", {}).get("delta", {}))
        self.note(delta, "text", "toolUse", "reasoningContent")
        if "messageStop" in chunk:
            reason = chunk["messageStop"].get("stopReason")
            self.is_filtered |= reason in ("content_filtered", "guardrail_intervened", "refusal")
            self.tool_calls_begun += reason == "malformed_tool_use"
            self.end()


def _without_retries(create: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """A client that tries once, and not five times."""
    if config := options.get("config"):
        options["config"] = config.merge(type(config)(retries={"total_max_attempts": 1}))
    return create(*arguments, **options)


class AWS(Vendor):
    name = "aws"
    readers = (ConverseReader,)
    repeatable = True

    def prepare(self, plugin: Any) -> None:
        if isinstance(plugin, llm.LLM):
            intercept(plugin, vars(plugin)["_session"], "create_client", _without_retries)

    def diagnose(self, error: Exception) -> tuple[Failure, str] | None:
        """Polly's errors, and those in a stream, come as connection errors; Transcribe's bare."""
        for link in causes(error, contexts=False):
            response = getattr(link, "response", None)
            response = response if isinstance(response, Mapping) else {}
            code = str(response.get("Error", {}).get("Code") or type(link).__name__)
            metadata = response.get("ResponseMetadata", {})
            status = metadata.get("HTTPStatusCode", 0)
            kind = _kind(code, status, str(link))
            if kind is not None:
                wait = str(metadata.get("HTTPHeaders", {}).get("retry-after", ""))
                failure = Failure(kind, min(float(wait), 3600.0) if wait.isdecimal() else 0.0)
                code = code if code.isalpha() else ""
                return failure, f"HTTP {status} {code}".strip() if status else code or "error"
        return None

    def language(self, plugin: Any) -> str | None:
        return getattr(getattr(plugin, "_config", None), "language", None) or super().language(
            plugin
        )

    def language_options(self, modality: Modality, model: str, language: str) -> dict[str, Any]:
        if modality == "tts":  # the voice decides, and Polly refuses a language that it lacks
            return {}
        region = "" if "-" in language else f"-{_REGIONS.get(language, language.upper())}"
        return {"language": language + region}

    def speaks(self, plugin: Any, language: str) -> bool:
        voice = getattr(getattr(plugin, "_opts", None), "voice", None)
        return language == "en" or voice not in _ENGLISH_VOICES

    def endpoint(self, plugin: Any) -> str:
        if isinstance(plugin, llm.RealtimeModel):
            return f"https://bedrock-runtime.{vars(plugin)['_opts'].region}.amazonaws.com"
        service = _service(plugin)
        session = getattr(plugin, "_session", None)
        if session is None:
            region = getattr(getattr(plugin, "_config", None), "region", "")
            return f"https://{service}.{region}.amazonaws.com"
        try:
            region = session.get_config_variable("region")
            profile = session.profile
        except Exception:  # an unknown profile, which its first request will report
            return ""
        own = os.environ.get(f"AWS_ENDPOINT_URL_{service.upper().replace('-', '_')}")
        url = own or os.environ.get("AWS_ENDPOINT_URL")
        return f"{url or f'https://{service}.{region}.amazonaws.com'}#{region}/{profile or ''}"

    def secrets(self, plugin: Any) -> list[str]:
        """Those at hand. Asking the SDK could wait on the network, for ones that rotate."""
        given = getattr(getattr(plugin, "_session", plugin), "_credentials", None)
        if getattr(given, "method", None) == "explicit":
            found = [getattr(given, name) for name in ("access_key", "secret_key", "token")]
        elif hasattr(given, "secret_access_key"):
            found = list(vars(given).values())
        else:
            found = [os.environ.get(name) for name in _SECRETS]
        if _service(plugin) == "bedrock-runtime":
            found.append(os.environ.get("AWS_BEARER_TOKEN_BEDROCK"))
        return [each for each in found if each]


def _service(plugin: Any) -> str:
    if isinstance(plugin, stt.STT | llm.RealtimeModel):
        return "transcribestreaming"
    return "bedrock-runtime" if isinstance(plugin, llm.LLM) else "polly"


def _kind(code: str, status: int, message: str) -> Kind | None:
    kind = _KINDS.get(re.sub(r"(exception|error)$", "", code.lower()))
    if kind is Kind.REJECTED:
        said = (k for k, words in _VALIDATION.items() if re.search(words, message, re.IGNORECASE))
        return next(said, kind)
    if kind or status < 400:
        return kind
    by_status = {401: Kind.AUTH, 403: Kind.AUTH, 404: Kind.MODEL, 429: Kind.RATE_LIMIT}
    return by_status.get(status, Kind.REJECTED if status < 500 else Kind.SERVER)
