"""A simulated vendor's realtime model, used as a TTS over OpenAI's Realtime websocket.

The `openai/gpt-realtime-*` voices work in this way. For each text, the client asks for a response
outside the conversation, and gets audio with a transcript that it checks against the text.
"""

import asyncio
import base64
from collections.abc import Callable
from typing import Any

from aiohttp import web
from livekit.agents.utils import shortuuid

from voice_supervisor._base.fault_kinds import MID_STREAM_KINDS, Fault

from .audio import RATE, Pcm
from .conversation import send_event, text_of
from .endpoints import SPEECH_CHUNK_SECONDS, damage_speech
from .wire import ExchangeEnded, HttpExchange, Json, TrackRequest, VendorLatency


class ReadAloudSession:
    """One socket, on which several texts may be read at once. Each text is one TTS request.

    Args:
        request: The HTTP request that opened the socket.
        speak: Returns the audio for a text.
        track_request: Records a request with the vendor, and gives the fault for it.
    """

    def __init__(
        self,
        request: web.Request,
        socket: web.WebSocketResponse,
        latency: VendorLatency,
        track_request: TrackRequest,
        *,
        speak: Callable[[str], Pcm],
    ) -> None:
        self._request = request
        self._socket = socket
        self._latency = latency
        self._track_request = track_request
        self._speak = speak
        self._tasks: dict[str, asyncio.Task[None]] = {}  # by response id

    async def run(self) -> None:
        """Serve the socket until the client leaves."""
        await self._send("session.created", session={"type": "realtime"})
        async with asyncio.TaskGroup() as tasks:
            async for message in self._socket:
                await self._handle_event(message.json(), tasks)
            for task in self._tasks.values():
                task.cancel()

    async def _handle_event(self, event: Json, tasks: asyncio.TaskGroup) -> None:
        match event["type"]:
            case "session.update":
                await self._send("session.updated", session=event["session"])
            case "response.create":
                response_id = shortuuid("resp_")
                options = event.get("response") or {}
                self._tasks[response_id] = tasks.create_task(self._respond(response_id, options))
            case "response.cancel":
                if task := self._tasks.get(event.get("response_id", "")):
                    task.cancel()

    async def _respond(self, response_id: str, options: Json) -> None:
        """Stream one response, from `response.created` to `response.done`."""
        text = " ".join(text_of(item) for item in options.get("input", ()))
        response = {"id": response_id, "metadata": options.get("metadata")}
        await self._send("response.created", response={**response, "status": "in_progress"})

        try:
            with self._track_request(input=text) as fault:
                outcome = await self._read(text, response_id, fault)
        except (ExchangeEnded, ConnectionError):
            await self._socket.close()
        else:
            await self._send("response.done", response=response | outcome)
        finally:
            del self._tasks[response_id]

    async def _read(self, text: str, response_id: str, fault: Fault | None) -> dict[str, Any]:
        """Send the transcript and the audio, and return the fields that say how that went."""
        if fault and fault.rejection:
            details = {"type": "failed", "error": fault.rejection.body}
            return {"status": "failed", "status_details": details}

        exchange = HttpExchange(self._request, fault)
        await exchange.wait_to_answer(self._latency.tts)
        if exchange.fault_kind == "keepalive":
            await asyncio.Event().wait()  # The socket answers pings, and sends nothing else.
        if exchange.fault_kind == "crash":
            await self._socket.send_str("{not json")

        await self._send(
            "response.output_audio_transcript.delta", response_id=response_id, delta=text
        )
        await self._send_audio(text, response_id, exchange)

        if exchange.fault_kind == "cut":
            return {"status": "incomplete"}
        if exchange.fault_kind in MID_STREAM_KINDS:
            await exchange.break_off()
        return {"status": "completed"}

    async def _send_audio(self, text: str, response_id: str, exchange: HttpExchange) -> None:
        pcm = damage_speech(self._speak(text), exchange, RATE)
        chunk_size = round(SPEECH_CHUNK_SECONDS * RATE)
        pause = max(self._latency.per_chunk, exchange.damage.delay * SPEECH_CHUNK_SECONDS)
        for start in range(0, len(pcm), chunk_size):
            encoded = base64.b64encode(pcm[start : start + chunk_size].tobytes()).decode()
            await self._send("response.output_audio.delta", response_id=response_id, delta=encoded)
            await asyncio.sleep(pause)

    async def _send(self, kind: str, **fields: Any) -> None:
        await send_event(self._socket, kind, **fields)
