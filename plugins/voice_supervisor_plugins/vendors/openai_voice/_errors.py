"""The Realtime API's failures, as the errors that an HTTP request would have raised."""

import json
from collections.abc import Mapping
from typing import Any

import aiohttp
from livekit.agents import APIError, APIStatusError

from voice_supervisor.plugin_api.vendor import Kind, NoOutput

_LONGEST_BODY = 16 * 1024
# Web frameworks turn away a websocket that they have no route for with any of these statuses.
_NO_ROUTE_STATUSES = (404, 405, 426, 501)
# These mean the same only without a JSON body, which a real API error would have.
_BARE_NO_ROUTE_STATUSES = (400, 403, 500)
_STATUSES = {
    "invalid_api_key": 401,
    "authentication_error": 401,
    "permission_error": 403,
    "model_not_found": 404,
    "insufficient_quota": 429,
    "rate_limit_exceeded": 429,
    "rate_limit_error": 429,
    "session_expired": 503,  # it has the type of a bad request, but a new socket cures it
    "content_filter": 400,
    "invalid_request_error": 400,
}


class Refusal(APIStatusError):
    """A handshake that was answered as a plain request."""

    def __init__(self, status: int, body: object, headers: Mapping[str, str]) -> None:
        error = _object(_object(body).get("error")) or _object(body)
        message = str(error.get("message") or "the handshake was refused")
        # LiveKit ends a stream quietly on a 499.
        super().__init__(message, status_code=500 if status == 499 else status, body=error)
        self.headers = dict(headers)
        """They may say how long to wait."""


async def check_handshake(response: aiohttp.ClientResponse) -> None:
    """aiohttp's own error drops the body, which alone tells no credit from a rate limit."""
    if response.status == 101:
        return
    data = b""
    try:
        while len(data) < _LONGEST_BODY and (more := await response.content.read(_LONGEST_BODY)):
            data += more
        body = json.loads(data)
    except (ValueError, RecursionError, aiohttp.ClientError):
        body = None
    finally:
        response.close()

    refusal = Refusal(response.status, body, response.headers)
    if _suggests_no_realtime_api(response, body):
        raise _no_realtime_api_error(response.status, retryable=refusal.retryable)
    raise refusal


def _suggests_no_realtime_api(response: aiohttp.ClientResponse, body: object) -> bool:
    """Whether a refused handshake looks like a server that has no route for the websocket."""
    is_openai = (response.url.host or "").endswith(".openai.com")
    is_unknown_model = _object(_object(body).get("error")).get("code") == "model_not_found"
    if is_openai or is_unknown_model or "Retry-After" in response.headers:
        return False
    if response.status in _BARE_NO_ROUTE_STATUSES:
        return body is None
    return response.status < 400 or response.status in _NO_ROUTE_STATUSES


def _no_realtime_api_error(status: int, *, retryable: bool) -> NoOutput:
    """Build the error that tells the user to name a Speech API model.

    It is a `NoOutput` because the supervisor logs that message, where it logs only the status and
    code of an `APIStatusError`.
    """
    # A bare 500 may also be a passing fault, so the provider must soon be tried again.
    kind = Kind.SERVER if status == 500 else Kind.MODEL
    error = NoOutput(
        kind,
        f"the server seems to have no Realtime API (HTTP {status}); to use its Speech API, "
        "name the model, such as openai/tts-1?base_url=...",
    )
    error.retryable = retryable
    return error


def of_frame(error: object) -> APIError:
    body = _object(error)
    statuses = (_STATUSES.get(str(body.get(field))) for field in ("code", "type"))
    message = str(body.get("message") or "the response failed")
    return APIStatusError(message, status_code=next(filter(None, statuses), 500), body=body)


def of_unfinished(response: Mapping[str, Any]) -> APIError:
    details = _object(response.get("status_details"))
    if response.get("status") == "failed" or details.get("error"):
        return of_frame(details.get("error"))
    if (reason := details.get("reason")) == "content_filter":
        return of_frame({"code": reason, "message": "a safety filter stopped the response"})
    error = NoOutput(Kind.CUT, "the response was left incomplete")
    error.body = {"code": reason}
    return error


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
