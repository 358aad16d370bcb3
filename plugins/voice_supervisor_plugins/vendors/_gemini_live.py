"""Gemini Live. It has no error events: the server closes the socket, with a code and a sentence."""

import math
import os
import re
from typing import Any

from voice_supervisor.plugin_api.vendor import Failure, Kind, causes, classify, is_about_the_call

LONGEST_SESSION = 9 * 60.0  # the server ends a connection at about 10 minutes
_USUAL_TURN_WAIT = 2.0  # Google gives no figure, so this errs on the long side

# Each close code covers several causes. The first match counts.
_REASONS = {
    r"credits are depleted|spending cap|billing (is )?(disabled|to be enabled)": Kind.CREDIT,
    r"exceeded your current quota|resource.{0,10}exhausted": Kind.RATE_LIMIT,
    r"API key|unregistered callers|denied access|permission.denied": Kind.AUTH,
    r"authentication credentials|has not been used in project|location is not supp": Kind.AUTH,
    r"not found for API version|not supported for bidi|publisher model": Kind.MODEL,
    r"failed to close the connection": Kind.CONNECTION,  # the time given by a GoAway ran out
}
_CLOSE_CODES = {1007: Kind.REJECTED, 1008: Kind.SERVER, 1011: Kind.SERVER}


def endpoint(plugin: Any) -> str:
    """As the SDK will choose it, when a session makes its client."""
    options = plugin._opts
    own = getattr(options.http_options, "base_url", None)
    if not options.vertexai:
        usual = os.environ.get("GOOGLE_GEMINI_BASE_URL")
        return own or usual or "https://generativelanguage.googleapis.com/"
    region = "" if options.location == "global" else f"{options.location}-"
    usual = os.environ.get("GOOGLE_VERTEX_BASE_URL")
    url = own or usual or f"https://{region}aiplatform.googleapis.com/"
    return f"{url}#{options.project}/{options.location}"


def turn_wait(plugin: Any) -> float:
    options = plugin._opts
    if options.proactivity:
        return math.inf
    detection = getattr(options.realtime_input_config, "automatic_activity_detection", None)
    silence = (getattr(detection, "silence_duration_ms", None) or 0) / 1000
    return max(silence, _USUAL_TURN_WAIT)


def diagnose(error: Exception) -> tuple[Failure, str] | None:
    """The plugin passes on its SDK's errors, and those of the websockets package, as they are."""
    for link in causes(error, contexts=False):
        package = type(link).__module__
        if package == "google.genai.errors" and (code := vars(link).get("code") or 0) >= 1000:
            return _closed(code, str(vars(link)["details"]))
        if package != "websockets.exceptions":
            continue
        if response := vars(link).get("response"):  # a refused handshake
            words = bytes(response.body or b"").decode(errors="replace")
            kind = classify(response.status_code, message=words)
            return Failure(kind), f"HTTP {response.status_code}"
        close = vars(link).get("rcvd")
        return _closed(close.code, close.reason) if close else _closed(1006, "")
    return None


def _closed(code: int, reason: str) -> tuple[Failure, str]:
    said = (kind for words, kind in _REASONS.items() if re.search(words, reason, re.IGNORECASE))
    kind = next(said, _CLOSE_CODES.get(code, Kind.CONNECTION))
    is_the_calls = kind is not Kind.CREDIT and is_about_the_call(kind, reason)
    return Failure(kind, is_about_the_call=is_the_calls), f"close {code}"
