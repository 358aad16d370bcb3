"""A scripted vendor on 127.0.0.1, which the real OpenAI, Groq and Inference plugins can talk to.

Simulated calls, tests and benchmarks use it in place of a real vendor:

    with SimulatedVendor(latency=INSTANT) as vendor:
        model = groq.LLM(base_url=vendor.url, api_key="any")
        vendor.set_faults("llm", Fault("500", requests=[1]))

This module routes and records requests, and assigns each its fault. The protocols themselves are
in `endpoints` (HTTP), `gateway`, `scripted_conversation` and `read_aloud` (websockets).
"""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, Self

from aiohttp import web

from voice_supervisor._base.fault_kinds import FILTERED, Fault, check_faults, first_hit
from voice_supervisor._base.records import MODALITIES, Modality
from voice_supervisor._faults.useless_replies import HistoryFilter

from . import audio, endpoints, recognition, voices
from .audio import Pcm
from .gateway import STTGatewaySession, TTSGatewaySession
from .read_aloud import ReadAloudSession
from .script import SimulatedReply, callers_messages, scripted_reply
from .scripted_conversation import ScriptedConversation
from .wire import (
    HANDSHAKE_FAULTS,
    ExchangeEnded,
    HttpExchange,
    Json,
    TrackRequest,
    VendorLatency,
    api_key,
    reject,
)

_HOST = "127.0.0.1"
_MAX_UPLOAD_BYTES = 25 * 1024 * 1024
# A request that hangs on purpose is not worth waiting for.
_SHUTDOWN_SECONDS = 0.01

_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_ServeSocket = Callable[[web.Request, web.WebSocketResponse, TrackRequest], Awaitable[None]]


@dataclass(frozen=True, kw_only=True)
class RecordedRequest:
    """A request that a simulated vendor received."""

    modality: Modality | None
    """None for a request that is not to a model, such as a plugin's warm-up."""
    path: str
    at: float
    """When it arrived, on the monotonic clock, which is also the event loop's."""
    key: str = field(repr=False)
    """The API key that came with it."""
    body: Json
    """Its JSON, its form or a websocket's query. An upload is under `file`, as bytes."""
    fault: Fault | None
    """The fault that it met."""


class SimulatedVendor:
    """Serves every modality at `url` while it is entered. Its attributes may change at any time.

    The server runs on a thread of its own. It can therefore serve a subprocess that its owner is
    blocked on, and its tasks are never mistaken for the call's. `transcribe`, `reply` and `speak`
    run on that thread.

    Args:
        voice: The recordings that the streaming TTS, conversations and the default `speak` use.
        latency: How long healthy requests take.
        transcribe: Returns the words in some audio. By default it finds the simulated caller's.
        reply: Returns the answer to a chat completion request. By default it follows the script.
        speak: Returns the audio for a text. All audio here is 16-bit mono at 24 kHz.
        models: What `GET /models` lists. Requests for other models are served all the same.
        converses: Whether its Realtime API is a speech-to-speech model. Otherwise that API reads
            text aloud, as it does for OpenAI's default voice, and counts as its TTS.

    Attributes:
        requests: Every request so far, in order of arrival.
        finished: Each request to a model that has ended, and the time at which it ended.
    """

    def __init__(
        self,
        *,
        voice: voices.Voice = "primary",
        latency: VendorLatency | None = None,
        transcribe: Callable[[Pcm], str] = recognition.transcribe,
        reply: Callable[[Json], SimulatedReply] = scripted_reply,
        speak: Callable[[str], Pcm] | None = None,
        models: tuple[str, ...] = (),
        converses: bool = False,
    ) -> None:
        self.latency = latency or VendorLatency()
        self.voice = voice
        self.transcribe = transcribe
        self.reply = reply
        self.speak = speak or partial(voices.speak, voice=voice)
        self.models = models
        self.converses = converses
        self.requests: list[RecordedRequest] = []
        self.finished: list[tuple[RecordedRequest, float]] = []
        # Faults and their request counter are one value, so that another thread sees both change.
        self._faults: dict[Modality, tuple[tuple[Fault, ...], Iterator[int]]] = {}
        self._history_filter = HistoryFilter()
        self.heal()

    def set_faults(self, modality: Modality, *faults: Fault) -> None:
        """Replace a modality's faults. Their `requests` are counted from the next request."""
        check_faults(modality, faults)
        self._faults[modality] = (faults, count(1))

    def heal(self) -> None:
        """Remove the faults of every modality."""
        for modality in MODALITIES:
            self.set_faults(modality)

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self._loop = cleanup.enter_context(closing(asyncio.SelectorEventLoop()))
            thread = threading.Thread(target=self._loop.run_forever, name="vendor", daemon=True)
            thread.start()
            cleanup.callback(thread.join)
            cleanup.callback(self._loop.call_soon_threadsafe, self._loop.stop)

            self._run_on_server_thread(self._start_server())
            self._stop_thread = cleanup.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        with self._stop_thread:
            self._run_on_server_thread(self._runner.cleanup())

    def _run_on_server_thread(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start_server(self) -> None:
        app = web.Application(client_max_size=_MAX_UPLOAD_BYTES)
        app.add_routes(
            [
                web.post("/v1/audio/transcriptions", self._http_handler("stt", self._transcribe)),
                web.post("/v1/chat/completions", self._http_handler("llm", self._complete)),
                web.post("/v1/audio/speech", self._http_handler("tts", self._synthesize)),
                web.get("/v1/realtime", self._handle_realtime),
                web.get("/v1/stt", partial(self._handle_socket, "stt", self._stream_transcripts)),
                web.get("/v1/tts", partial(self._handle_socket, "tts", self._stream_speech)),
                web.get("/v1/models", self._list_models),
                web.get("/v1/", self._list_models),  # OpenAI's TTS warms its connection here.
            ]
        )
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=_SHUTDOWN_SECONDS
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, _HOST, 0).start()

        port = self._runner.addresses[0][1]
        self.url = f"http://{_HOST}:{port}/v1"

    # HTTP endpoints

    def _http_handler(
        self, modality: Modality, serve: Callable[[HttpExchange, Json], Awaitable[None]]
    ) -> _Handler:
        """Wrap `serve` in the steps that all requests share: recording, faults and latency."""

        async def handle(request: web.Request) -> web.StreamResponse:
            body = await _read_form(request) if modality == "stt" else await request.json()
            with self._track_request(request, modality, body) as fault:
                exchange = HttpExchange(request, fault)
                try:
                    await exchange.wait_to_answer(getattr(self.latency, modality))
                    await serve(exchange, body)
                except ExchangeEnded as ended:
                    return ended.response
                except ConnectionError:
                    pass  # The client has gone, as it does when another provider answers first.
                return exchange.response

        return handle

    async def _transcribe(self, exchange: HttpExchange, body: Json) -> None:
        text = self.transcribe(audio.decode(body["file"]))
        await endpoints.send_transcript(exchange, text)

    async def _complete(self, exchange: HttpExchange, body: Json) -> None:
        filters_history = exchange.fault_kind == "filtered-history"
        if filters_history and self._history_filter.refuses(callers_messages(body)):
            reject(FILTERED)
        if exchange.fault_kind == "restart":
            body = {**body, "messages": _without_partial_reply(body["messages"])}
        await endpoints.send_completion(exchange, body, self.reply(body), self.latency.per_chunk)

    async def _synthesize(self, exchange: HttpExchange, body: Json) -> None:
        pcm = self.speak(body["input"])
        await endpoints.send_speech(exchange, body, pcm, self.latency.per_chunk)

    async def _list_models(self, request: web.Request) -> web.Response:
        self._record_request(request, None, {}, None)
        models = [{"id": model, "object": "model", "created": 0} for model in self.models]
        return web.json_response({"object": "list", "data": models})

    # Websocket endpoints

    async def _handle_realtime(self, request: web.Request) -> web.StreamResponse:
        if self.converses:
            return await self._handle_socket("realtime", self._converse, request)
        return await self._handle_socket("tts", self._read_aloud, request)

    async def _handle_socket(
        self, modality: Modality, serve: _ServeSocket, request: web.Request
    ) -> web.StreamResponse:
        """Accept a websocket and pass it to `serve`, unless a fault refuses the handshake."""

        def track_request(**fields: Any) -> AbstractContextManager[Fault | None]:
            return self._track_request(request, modality, {**request.query, **fields})

        # A fault that is limited to certain request numbers never refuses a handshake, which has no
        # number.
        faults, _ = self._faults[modality]
        if any(fault.kind in HANDSHAKE_FAULTS and fault.requests is None for fault in faults):
            with track_request() as fault:
                try:
                    await HttpExchange(request, fault).wait_to_answer(0)
                except ExchangeEnded as ended:
                    return ended.response

        await asyncio.sleep(self.latency.handshake)
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await serve(request, socket, track_request)
        return socket

    async def _converse(
        self, request: web.Request, socket: web.WebSocketResponse, track: TrackRequest
    ) -> None:
        conversation = ScriptedConversation(
            socket,
            self.latency,
            voice=self.voice,
            transcribe=self.transcribe,
            reply=self.reply,
            track_request=track,
        )
        with closing(conversation):
            await conversation.open()
            async for message in socket:
                await conversation.handle_event(message.json())

    async def _read_aloud(
        self, request: web.Request, socket: web.WebSocketResponse, track: TrackRequest
    ) -> None:
        await ReadAloudSession(request, socket, self.latency, track, speak=self.speak).run()

    async def _stream_transcripts(
        self, request: web.Request, socket: web.WebSocketResponse, track: TrackRequest
    ) -> None:
        stt = STTGatewaySession(request, socket, self.latency, track, transcribe=self.transcribe)
        await stt.run()

    async def _stream_speech(
        self, request: web.Request, socket: web.WebSocketResponse, track: TrackRequest
    ) -> None:
        await TTSGatewaySession(request, socket, self.latency, track, voice=self.voice).run()

    # The record of requests

    @contextmanager
    def _track_request(
        self, request: web.Request, modality: Modality, body: Json
    ) -> Iterator[Fault | None]:
        """Count a request, record when it begins and ends, and give the fault that it meets."""
        faults, request_numbers = self._faults[modality]
        fault = first_hit(faults, next(request_numbers))
        recorded = self._record_request(request, modality, body, fault)
        try:
            yield fault
        finally:
            self.finished.append((recorded, time.monotonic()))

    def _record_request(
        self, request: web.Request, modality: Modality | None, body: Json, fault: Fault | None
    ) -> RecordedRequest:
        recorded = RecordedRequest(
            modality=modality,
            path=request.path,
            at=time.monotonic(),
            key=api_key(request),
            body=body,
            fault=fault,
        )
        self.requests.append(recorded)
        return recorded


async def _read_form(request: web.Request) -> Json:
    form = await request.post()
    return {
        name: value.file.read() if isinstance(value, web.FileField) else value
        for name, value in form.items()
    }


def _without_partial_reply(messages: list[Json]) -> list[Json]:
    """Remove the half-said reply from the end of a chat, so that the model starts it again."""
    kept = messages[:-2]
    # A request to continue may follow the reply, so the reply is one of the last two messages.
    for message in messages[-2:]:
        is_speech = message["role"] == "assistant" and not message.get("tool_calls")
        if not is_speech:
            kept.append(message)
    return kept
