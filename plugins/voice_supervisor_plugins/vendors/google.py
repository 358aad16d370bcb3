"""Google: Gemini, on its own API or through another's, Gemini Live, and Cloud's STT and TTS."""

import re
from collections.abc import Callable, Mapping
from datetime import date
from typing import Any

from livekit.agents import APIStatusError, llm

from voice_supervisor.plugin_api.vendor import (
    Failure,
    Kind,
    Modality,
    ReplyReader,
    Vendor,
    causes,
    intercept,
    is_a,
)

from . import _gemini_live as live

_CHECKS_SIGNATURES = re.compile(r"gemini-(?![12]\b)", re.IGNORECASE)
_STAND_IN = "skip_thought_signature_validator"  # Google's own, for another model's history
_BLOCKED = re.compile(
    r"SAFETY|PROHIBITED_CONTENT|RECITATION|BLOCKLIST|SPII|LANGUAGE|MODEL_ARMOR|ESCALATION"
)
_BAD_CALL = re.compile(r"MALFORMED_|_TOOL_CALL")
_LLM = "livekit.plugins.google.llm.LLM"
_CLOUD_TTS = "livekit.plugins.google.tts.TTS"
_NO_RESPONSE = "no response generated"
_VOICES_LANGUAGE = re.compile(r"([a-z]{2,3})-[A-Z]{2}-")
# Cloud wants a region. These are the usual ones that are not the language's code in capitals.
_REGIONS = {
    "ar": "XA", "cs": "CZ", "da": "DK", "el": "GR", "en": "US", "es": "US", "he": "IL",
    "hi": "IN", "ja": "JP", "ko": "KR", "nb": "NO", "pt": "BR", "sv": "SE", "uk": "UA",
    "vi": "VN", "zh": "CN", "ca": "ES", "bn": "IN", "ta": "IN", "te": "IN", "ms": "MY",
}  # fmt: skip


class GeminiReader(ReplyReader):
    streams = ("livekit.plugins.google",)
    method = "_parse_part"

    def attach(self, stream: Any) -> None:
        super().attach(stream)
        self.tap(stream, "_client.aio.models.generate_content_stream", self._read_response)

    def read(self, _: object = None, part: object = None, *__: object) -> None:
        self.note(part, "text", "executable_code", "code_execution_result", "tool_call")

    def _read_response(self, response: Any) -> None:
        self.sees_the_end = True
        for candidate in (response.candidates or ())[:1]:
            if not (reason := str(candidate.finish_reason or "")):
                continue
            self.is_filtered |= bool(_BLOCKED.search(reason))
            self.tool_calls_begun += bool(_BAD_CALL.search(reason))
            if getattr(candidate, "continuation_token", None):
                self.has_ended = True  # but the plugin may ask for more, so it is not hurried
            else:
                self.end()


class Google(Vendor):
    name = "google"
    readers = (GeminiReader,)
    private_fields = ("google",)
    repeatable = True
    read_only_tools = (
        "GoogleSearch",
        "GoogleMaps",
        "URLContext",
        "FileSearch",
        "VertexRAGRetrieval",
    )
    least_timeout = 10.0  # the plugin sends it as the request's deadline
    default_models = {"realtime": "gemini-3.8-live"}  # the plugin's own is a preview
    retirements = dict.fromkeys(
        ("gemini-2.0-flash-live-001", "gemini-live-2.5-flash-preview"),
        (date(2025, 12, 9), "use gemini-3.8-live"),
    )
    common_error_codes = {
        "API_KEY_*": Kind.AUTH,
        "BILLING_DISABLED": Kind.CREDIT,
    }

    def prepare(self, plugin: Any) -> None:
        if is_a(plugin, _CLOUD_TTS):
            intercept(plugin, plugin, "update_options", _keeping_voice)
        if client := _api_client(plugin):
            intercept(plugin, client, "_async_request", _once)

    def adopt_call(self, plugin: Any, call: llm.FunctionCall) -> llm.FunctionCall:
        """From Gemini 3 on, each of a turn's tool calls must be signed."""
        if not _CHECKS_SIGNATURES.search(plugin.model):
            return call
        if is_a(plugin, _LLM):
            plugin._thought_signatures.setdefault(call.call_id, _STAND_IN.encode())
        elif not call.extra.get("google"):
            extra = {**call.extra, "google": {"thought_signature": _STAND_IN}}
            return call.model_copy(update={"extra": extra})
        return call

    def prepare_session(self, session: Any, renew_soon: Callable[[], None]) -> float:
        session._handle_go_away = lambda _: renew_soon()  # its own reconnects in mid-turn
        return live.LONGEST_SESSION

    def start_afresh(self, session: Any) -> None:
        session._session_resumption_handle = None  # with one, the plugin sends no history

    def resume(self, session: Any) -> bool:
        if can_resume := session.session_resumption_handle is not None:
            session._session_should_close.set()  # as the plugin does on a GoAway
        return can_resume

    def turn_wait(self, plugin: Any) -> float:
        return live.turn_wait(plugin)

    def session_error(self, session: Any) -> Exception | None:
        return getattr(session, "_session_error", None)

    def is_empty_reply(self, error: Exception) -> bool:
        return (
            isinstance(error, APIStatusError)
            and error.message == _NO_RESPONSE
            and str(error.body).endswith(("STOP", "MAX_TOKENS"))
        )

    def diagnose(self, error: Exception) -> tuple[Failure, str] | None:
        if ending := live.diagnose(error):
            return ending
        if not isinstance(error, APIStatusError):
            *_, root = causes(error, contexts=False)
            if getattr(root, "title", None) == "GenerateContentConfig":  # pydantic's error
                names = {str(each["loc"][0]) for each in getattr(root, "errors", list)()}
                return Failure(Kind.REJECTED), f"does not take {', '.join(sorted(names))}"
            if type(root).__name__ in ("RefreshError", "DefaultCredentialsError"):
                is_passing = getattr(root, "retryable", False)
                return None if is_passing else (Failure(Kind.AUTH), "no usable credentials")
            return None
        if error.status_code < 0:
            return _diagnose_ending(error)
        return _diagnose_status(error)

    def language(self, plugin: Any) -> str | None:
        if languages := getattr(getattr(plugin, "_config", None), "languages", None):
            return str(languages[0]) if len(languages) == 1 else None
        return getattr(_voice(plugin), "language_code", None) or super().language(plugin)

    def language_options(self, modality: Modality, model: str, language: str) -> dict[str, Any]:
        if modality == "realtime":  # it finds the language itself, and hangs up on many codes
            return {}
        if "-" not in language:
            language = f"{language}-{_REGIONS.get(language, language.upper())}"
        # Cloud's STT takes `languages`, and Gemini's takes `language`.
        return {"language": language} | ({"languages": language} if modality == "stt" else {})

    def speaks(self, plugin: Any, language: str) -> bool:
        own = _VOICES_LANGUAGE.match(getattr(_voice(plugin), "name", ""))
        return not own or {"cmn": "zh", "yue": "zh"}.get(own[1], own[1]) == language

    def endpoint(self, plugin: Any) -> str:
        if isinstance(plugin, llm.RealtimeModel):
            return live.endpoint(plugin)
        if client := _api_client(plugin):
            url = getattr(_request_options(plugin), "base_url", None)
            url = url or client._http_options.base_url or ""
            return f"{url}#{client.project}/{client.location}" if client.project else str(url)
        if location := getattr(plugin, "_location", None):
            service = "texttospeech" if is_a(plugin, _CLOUD_TTS) else "speech"
            region = "" if location == "global" else f"{location}-"
            # An account has its own quota, and its secret may be in a file that we never read.
            account = getattr(plugin, "_credentials_file", None) or getattr(
                getattr(plugin, "_credentials", None), "service_account_email", ""
            )
            return f"https://{region}{service}.googleapis.com#{account}"
        return super().endpoint(plugin)

    def secrets(self, plugin: Any) -> list[str]:
        headers = getattr(_request_options(plugin), "headers", None) or {}
        account = getattr(plugin, "_credentials_info", None) or {}
        found = [
            getattr(_api_client(plugin), "api_key", None),
            *(v for k, v in headers.items() if k.lower() in ("x-goog-api-key", "authorization")),
            *map(account.get, ("private_key", "private_key_id")),
        ]
        return [*super().secrets(plugin), *filter(None, found)]

    async def keep_warm(self, plugin: Any, timeout: float) -> None:
        if is_a(plugin, _LLM):
            # To where its requests go, which `prewarm` overlooks.
            config = {"page_size": 1, "http_options": _request_options(plugin)}
            await plugin._client.aio.models.list(config=config)


def _api_client(plugin: Any) -> Any:
    return getattr(getattr(plugin, "_client", None), "_api_client", None)


def _request_options(plugin: Any) -> Any:
    return getattr(getattr(plugin, "_opts", None), "http_options", None) or None


def _voice(plugin: Any) -> Any:
    return getattr(getattr(plugin, "_opts", None), "voice", None)


def _once(request: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """With no retry options, the SDK sleeps for up to 10 s after a failed connection."""
    from google.genai.types import HttpOptions, HttpRetryOptions

    # The request has been built by now, so its retries are all that is read from these.
    options["http_options"] = HttpOptions(retry_options=HttpRetryOptions(attempts=1))
    return request(*arguments, **options)


def _keeping_voice(update: Any, /, **options: Any) -> None:
    """Cloud's TTS forgets its voice and model when it is given only a language."""
    plugin = update.__self__
    voice = _voice(plugin)
    update(**options)
    if options.keys() == {"language"} and (
        not _VOICES_LANGUAGE.match(voice.name)
        or voice.name.startswith(_voice(plugin).language_code)
    ):
        plugin._opts.voice = type(voice)(voice, language_code=_voice(plugin).language_code)


def _diagnose_ending(error: APIStatusError) -> tuple[Failure, str] | None:
    """What the plugin raises for a response with the status 200."""
    reason = str(error.body) if error.message == _NO_RESPONSE else ""
    is_blocked = re.search(r'^generation blocked|"block_reason": ?"', error.message)
    if is_blocked or _BLOCKED.search(reason):
        return Failure(Kind.FILTERED), "withheld by a content filter"
    if '"block_reason"' in error.message:
        return Failure(Kind.BAD_SAMPLE), "feedback in place of a reply"
    if _BAD_CALL.search(reason):
        return Failure(Kind.BAD_SAMPLE), "gave a malformed tool call"
    if reason.endswith("None"):
        return Failure(Kind.CUT), "the stream ended early"
    return (Failure(Kind.EMPTY), "empty completion") if reason else None


def _diagnose_status(error: APIStatusError) -> tuple[Failure, str] | None:
    """The plugin's body is a sentence. The SDK's error has the JSON."""
    body = getattr(error.__cause__, "details", None)
    body = body.get("error", body) if isinstance(body, Mapping) else None
    if not isinstance(body, Mapping):
        return None
    details = {k: v for d in body.get("details") or () if isinstance(d, dict) for k, v in d.items()}
    cause = f"HTTP {error.status_code}"
    reason = str(details.get("reason"))
    if reason.startswith("API_KEY_"):
        return Failure(Kind.AUTH), f"{cause} api_key_refused"
    if body.get("status") == "FAILED_PRECONDITION" or reason == "BILLING_DISABLED":
        if re.search(r"location is not supported", str(body.get("message"))):
            return Failure(Kind.AUTH), f"{cause} unsupported_location"
        return Failure(Kind.CREDIT), f"{cause} billing_disabled"
    if error.status_code != 429:
        return None
    if re.search(r"credits are depleted|spending cap", str(body.get("message"))):
        return Failure(Kind.CREDIT), f"{cause} no_credit"
    if delay := re.fullmatch(r"(\d+(\.\d+)?)s", str(details.get("retryDelay"))):
        return Failure(Kind.RATE_LIMIT, min(float(delay[1]), 3600.0)), cause
    return None
