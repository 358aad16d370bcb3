"""LiveKit Inference, a gateway to other vendors' models: `livekit/deepgram/nova-3:es`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, APIError, inference

from voice_supervisor.plugin_api.vendor import (
    Failure,
    Kind,
    MisnamedProvider,
    Modality,
    UnavailableProvider,
    causes,
    intercept,
    is_supervised,
    lookup,
)

from . import assemblyai, cartesia, deepgram, elevenlabs
from ._languages import one_language, without_region
from ._signatures import with_options_of
from ._speech import EndedStream, Refusal, SpeechVendor
from .openai import OpenAICompatible, has_client

_NO_CREDIT = "MaxGatewayCredits"  # a 429 of any other category is a rate limit
_SECRET_VARIABLES = ["LIVEKIT_INFERENCE_API_SECRET", "LIVEKIT_API_SECRET"]


class _GatewayOptions:
    """LiveKit's default `APIConnectOptions`, but for no retries when it is we who connect."""

    timeout = DEFAULT_API_CONNECT_OPTIONS.timeout
    retry_interval = DEFAULT_API_CONNECT_OPTIONS.retry_interval

    def __init__(self, plugin: Any) -> None:
        self._plugin = plugin

    @property
    def max_retry(self) -> int:
        return 0 if is_supervised(self._plugin) else DEFAULT_API_CONNECT_OPTIONS.max_retry


class Inference(SpeechVendor, OpenAICompatible):
    name = "livekit"
    module = "livekit.agents.inference"
    repeatable = True
    default_models = {
        "stt": "deepgram/nova-3",
        "llm": "openai/gpt-5.6-luna",
        "tts": "cartesia/sonic-3",
        "realtime": "openai/gpt-realtime-2.1",
    }
    phrases = {_NO_CREDIT: Kind.CREDIT}

    def recognises(self, plugin: Any) -> bool:
        return isinstance(
            plugin, inference.STT | inference.LLM | inference.TTS | inference.RealtimeModel
        )

    def constructor(self, module: Any, modality: Modality, model: str) -> Callable[..., Any]:
        name = "RealtimeModel" if modality == "realtime" else modality.upper()
        return _with_credentials(getattr(module, name))

    def is_tapped(self, plugin: Any) -> bool:
        # The TTS quotes its errors whole. From 1.9 it reads in a task of its own, where one that
        # we raised would be lost.
        return not isinstance(plugin, inference.TTS)

    def prepare(self, plugin: Any) -> None:
        super().prepare(plugin)
        if has_client(plugin):
            intercept(plugin, plugin, "emit", _emit_with_category)
        # These tell the gateway how often to retry. An application's own choice is left alone.
        options = getattr(plugin, "_opts", None)
        is_default = getattr(options, "conn_options", None) is DEFAULT_API_CONNECT_OPTIONS
        if options and is_default and isinstance(plugin, inference.STT | inference.TTS):
            options.conn_options = _GatewayOptions(plugin)

    def secrets(self, plugin: Any) -> list[str]:
        """Not the LLM's token, which is made from these anew for each request."""
        if not self.recognises(plugin):
            return super().secrets(plugin)
        options = getattr(plugin, "_inference_opts", plugin._opts)
        return [options.api_key, options.api_secret]

    def diagnose(self, error: Exception) -> tuple[Failure, str] | None:
        if _NO_CREDIT in str(error):
            return Failure(Kind.CREDIT), "no gateway credits"
        return super().diagnose(error)

    def refusal(self, error: Exception) -> Refusal | None:
        if isinstance(error, EndedStream):
            return super().refusal(error)
        # The LLM's errors are read as OpenAI's are. A plain one is the STT's or the TTS's frame,
        # whose number is the gateway's own and no close code.
        found = super().refusal(error) if type(error) is APIError else None
        return found and replace(found, number=found.status or 0)

    def language(self, plugin: Any) -> str | None:
        known = _languages(plugin.model)
        return one_language(super().language(plugin)) or one_language(known)

    def language_options(self, modality: Modality, model: str, language: str) -> dict[str, Any]:
        is_in_its_name = modality == "stt" and ":" in model
        if is_in_its_name or not _speaks(model, without_region(language)):
            return {}
        is_nova = model.startswith("deepgram/nova")
        return {"language": (deepgram.accepted_form if is_nova else without_region)(language)}

    def speaks(self, plugin: Any, language: str) -> bool:
        return _speaks(plugin.model, language)

    async def keep_warm(self, plugin: Any, timeout: float) -> None:
        if has_client(plugin):  # an idle backup's token would expire
            key, secret = self.secrets(plugin)
            plugin._client.api_key = inference._utils.create_access_token(key, secret)
        await super().keep_warm(plugin, timeout)


def _emit_with_category(emit: Callable[..., None], /, event: str, *arguments: Any) -> None:
    if event == "error":
        _keep_category(*arguments)
    emit(event, *arguments)


def _keep_category(event: Any) -> None:
    """The SDK keeps only a body's `error`, and the response is gone when that is raised."""
    for link in causes(event.error):
        with suppress(AttributeError, RuntimeError):  # it has no response, or that was not read
            if _NO_CREDIT in vars(link).get("response", link).text and _NO_CREDIT not in str(
                event.error
            ):
                event.error.message += f" ({_NO_CREDIT})"


def _speaks(model: str, language: str) -> bool:
    return language in (_languages(model) or [language])


def _languages(name: str) -> list[str]:
    """All that the model behind the gateway has, where that is known."""
    vendor, _, model = name.partition(":")[0].partition("/")
    if vendor == "deepgram" and (only := deepgram.only_language(model)):
        return [only]
    if model in (*cartesia.ENGLISH_ONLY, *elevenlabs.ENGLISH_ONLY):
        return ["en"]
    return list(assemblyai.LANGUAGES.get(model, ()))


def _with_credentials(plugin: type[Any]) -> Callable[..., Any]:
    """Its constructor, given the variables that it would read, which may be in `.env`."""

    def build(*, api_key: str = "", api_secret_env: str = "", **options: Any) -> Any:
        if "api_secret" in options:
            raise MisnamedProvider(
                "put the secret in a variable, and name it with api_secret_env=MY_SECRET"
            )
        if api_key in ("", lookup("LIVEKIT_API_KEY")):  # no `api_key_env` chose another
            api_key = lookup("LIVEKIT_INFERENCE_API_KEY") or api_key
        names = [api_secret_env] if api_secret_env else _SECRET_VARIABLES
        secret = next(filter(None, map(lookup, names)), None)
        if not (api_key and secret):
            # What was given as a variable's name is not shown, as it may be the secret itself.
            missing = "api_secret_env's variable" if api_secret_env else "LIVEKIT_API_SECRET"
            missing = missing if api_key else "LIVEKIT_API_KEY"
            raise UnavailableProvider(f"{missing} is not set; add it to the environment or .env")
        if address := lookup("LIVEKIT_INFERENCE_URL"):
            options.setdefault("base_url", address)
        return plugin(api_key=api_key, api_secret=secret, **options)

    return with_options_of(plugin, build, "api_secret_env")
