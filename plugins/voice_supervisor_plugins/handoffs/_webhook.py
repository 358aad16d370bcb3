"""Tells another service, in the Standard Webhooks scheme (https://www.standardwebhooks.com)."""

import asyncio
import base64
import hmac
import json
import time
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from pydantic import SecretStr

from voice_supervisor import Crash, Decision, Incident
from voice_supervisor.plugin_api.handoff import (
    addresses,
    duration,
    log,
    mask,
    retry_after,
    switch,
)

from ._base import Failed, Handoff, Unsuited, modality_of
from ._room import Caller, caller_of, ringing

_PAUSES = (0.25, 0.75)
_LONGEST_REPLY = 16 * 1024
_RING_AFTER = 2.0
_STANDARDS_SHORTEST_KEY = 24  # bytes


class _Refused(Failed):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        super().__init__(f"HTTP {response.status}")
        self.may_pass = response.status in (408, 429) or response.status >= 500
        self.wait = retry_after({k.lower(): v for k, v in response.headers.items()}, time.time())


class _OnlyNotified(Exception):
    pass


class Webhook(Handoff):
    """Posts the incident, signed. It only notifies, unless the reply is a 2xx with the JSON
    `{"decision": "handed_off"}`.

    Args:
        secret: `whsec_` and a key in base64, which should have at least 24 bytes.
        transcript: Send what the caller and the agent said, too.
        timeout: Seconds for all the tries together. The caller waits meanwhile.
    """

    _usual_decision = None

    def __init__(
        self,
        url: str | SecretStr,
        *,
        secret: str | SecretStr,
        transcript: bool = False,
        timeout: float = addresses.WEBHOOK_TIMEOUT,
    ) -> None:
        self._url = self._checked("url", addresses.webhook_url, url)
        self._secret = self._checked("secret", addresses.webhook_secret, secret)
        if len(addresses.signing_key(self._secret)) < _STANDARDS_SHORTEST_KEY:
            fix = f"use at least {_STANDARDS_SHORTEST_KEY} bytes, as from `openssl rand -base64 32`"
            log.warning("webhook_secret_short", fix=fix)
        self._sends_transcript = self._checked("transcript", switch, transcript)
        self._timeout = self._checked("timeout", duration, timeout)
        self.needs_seconds = self._timeout + 5
        self._action = f"post the incident to {urlsplit(self._url.get_secret_value()).hostname}"

    async def _hand_off(self, incident: Incident | Crash) -> Decision | None:
        caller = None
        with suppress(Unsuited):
            caller = caller_of(incident)
        body = json.dumps(self._payload(incident, caller)).encode()
        with suppress(_OnlyNotified):
            async with AsyncExitStack() as stack:
                if caller:  # the receiver may move the caller before it replies
                    await stack.enter_async_context(caller.room_kept())
                await stack.enter_async_context(ringing(incident, after=_RING_AFTER))
                if not _takes_the_call(await self._deliver(incident.id, body)):
                    raise _OnlyNotified
                return Decision.HANDED_OFF
        return None

    async def _deliver(self, message_id: str, body: bytes) -> bytes:
        now = asyncio.get_running_loop().time
        deadline = now() + self._timeout
        # Nothing is decompressed, so the bound on the reply is one on memory.
        http = aiohttp.ClientSession(auto_decompress=False, headers={"Accept-Encoding": "identity"})
        async with http, asyncio.timeout_at(deadline):
            for pause in _PAUSES:
                try:
                    return await self._post(http, message_id, body)
                except _Refused as refusal:
                    pause = max(pause, refusal.wait)
                    if not refusal.may_pass or now() + pause >= deadline:
                        raise
                except aiohttp.ClientError:
                    if now() + pause >= deadline:
                        raise
                await asyncio.sleep(pause)
            return await self._post(http, message_id, body)

    async def _post(self, http: aiohttp.ClientSession, message_id: str, body: bytes) -> bytes:
        timestamp = str(int(time.time()))
        signed = f"{message_id}.{timestamp}.".encode() + body
        signature = hmac.digest(addresses.signing_key(self._secret), signed, "sha256")
        headers = {
            "Content-Type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        url = self._url.get_secret_value()
        async with http.post(url, data=body, headers=headers, allow_redirects=False) as response:
            if not 200 <= response.status < 300:
                raise _Refused(response)
            try:
                await response.content.readexactly(_LONGEST_REPLY + 1)
            except asyncio.IncompleteReadError as whole:
                return whole.partial
            return b""  # too long to be a decision

    def _payload(self, incident: Incident | Crash, caller: Caller | None) -> dict[str, Any]:
        limit, attempts, transcript = (
            ("process_died", (), ())
            if isinstance(incident, Crash)
            else (incident.limit, incident.attempts, incident.transcript)
        )
        data: dict[str, Any] = {
            "incident_id": incident.id,
            "call_id": incident.call_id,
            "room": caller.room_name if caller else None,
            "caller": caller.identity if caller else None,
            "modality": modality_of(incident),
            "limit": limit,
            "attempts": [
                {"provider": attempt.provider, "kind": attempt.kind, "cause": attempt.cause}
                for attempt in attempts
            ],
        }
        if self._sends_transcript:
            data["transcript"] = [
                {"role": message.role, "text": mask(message.text_content)}
                for message in transcript
                if message.role in ("user", "assistant") and message.text_content
            ]
        timestamp = datetime.fromtimestamp(time.time(), UTC).isoformat(timespec="milliseconds")
        return {"type": "call.escalated", "timestamp": timestamp, "data": data}


def _takes_the_call(reply: bytes) -> bool:
    try:
        answer = json.loads(reply)
    except (ValueError, RecursionError):
        return False
    return isinstance(answer, dict) and answer.get("decision") == Decision.HANDED_OFF
