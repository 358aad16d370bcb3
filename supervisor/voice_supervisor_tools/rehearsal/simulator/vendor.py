"""A scripted vendor on 127.0.0.1, which the real OpenAI, Groq and Inference plugins can talk to.

with Vendor(latency=INSTANT) as vendor:
    model = groq.LLM(base_url=vendor.url, api_key="any")
    vendor.set_faults("llm", Fault("500", requests=[1]))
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

from . import audio, endpoints, gateway, hearing, voices
from .audio import Pcm
from .endpoints import Json
from .realtime import NO_NEW_SOCKETS, ScriptedConversation
from .script import Reply, callers_messages, scripted_reply
from .wire import Ended, Exchange, VendorLatency, api_key, reject

_HOST = "127.0.0.1"
_MAX_UPLOAD = 25 << 20

_Serving = Callable[[], AbstractContextManager[Fault | None]]


@dataclass(frozen=True, kw_only=True)
class RecordedRequest:
    modality: Modality | None
    """None for a GET, such as a plugin's warm-up."""
    path: str
    at: float
    """On the monotonic clock, which is also the event loop's."""
    key: str = field(repr=False)
    body: Json
    """The JSON or the form. An upload is under `file`, as bytes."""
    fault: Fault | None


class SimulatedVendor:
    """Serves every modality at `url`. The public attributes may be changed at any time.

    It runs on a thread of its own, so it also serves a process that its owner is blocked on, and
    its tasks are never taken for the call's. The three callables run on that thread.

    Args:
        voice: The recordings that the websockets and the default `speak` use.
        transcribe: Given the uploaded audio. By default it finds the simulated caller's words.
        reply: Given the request's JSON. By default it follows the script.
        speak: Given the text. All audio here is 16-bit mono at 24 kHz.
        models: What `GET /models` lists. Requests for other models are served all the same.
        converses: Whether it has a Realtime API. That cannot read aloud for OpenAI's voice.
    """

    def __init__(
        self,
        *,
        voice: voices.Voice = "primary",
        latency: VendorLatency | None = None,
        transcribe: Callable[[Pcm], str] = hearing.transcribe,
        reply: Callable[[Json], Reply] = scripted_reply,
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
        """Each request to a model that has ended, and when."""
        self._faults: dict[Modality, tuple[tuple[Fault, ...], Iterator[int]]] = {}
        self._filter = HistoryFilter()
        self.heal()

    def set_faults(self, modality: Modality, *faults: Fault) -> None:
        """Replace a modality's faults. Their `requests` are counted from the next one."""
        check_faults(modality, faults)
        self._faults[modality] = faults, count(1)

    def heal(self) -> None:
        for modality in MODALITIES:
            self.set_faults(modality)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._loop = stack.enter_context(closing(asyncio.SelectorEventLoop()))
            thread = threading.Thread(target=self._loop.run_forever, name="vendor", daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(self._loop.call_soon_threadsafe, self._loop.stop)
            self._run(self._listen())
            self._shutdown = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        with self._shutdown:
            self._run(self._runner.cleanup())

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _listen(self) -> None:
        app = web.Application(client_max_size=_MAX_UPLOAD)
        app.add_routes(
            [
                web.post("/v1/audio/transcriptions", self._handler("stt", self._transcribe)),
                web.post("/v1/chat/completions", self._handler("llm", self._complete)),
                web.post("/v1/audio/speech", self._handler("tts", self._synthesize)),
                web.get("/v1/realtime", self._socket_handler("realtime", self._converse)),
                web.get("/v1/stt", self._socket_handler("stt", self._stream_transcripts)),
                web.get("/v1/tts", self._socket_handler("tts", self._stream_speech)),
                web.get("/v1/models", self._list_models),
                web.get("/v1/", self._list_models),  # OpenAI's TTS warms its connection here
            ]
        )
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, _HOST, 0).start()
        self.url = f"http://{_HOST}:{self._runner.addresses[0][1]}/v1"

    def _handler(
        self, modality: Modality, serve: Callable[[Exchange, Json], Awaitable[None]]
    ) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
        async def handle(request: web.Request) -> web.StreamResponse:
            body = await (_read_form(request) if modality == "stt" else request.json())
            with self._serving(request, modality, body) as fault:
                exchange = Exchange(request, fault)
                try:
                    await exchange.admit(getattr(self.latency, modality))
                    await serve(exchange, body)
                except Ended as ended:
                    return ended.response
                except ConnectionError:
                    pass  # the client has gone, as the loser of a race does
                return exchange.response

        return handle

    @contextmanager
    def _serving(
        self, request: web.Request, modality: Modality, body: Json
    ) -> Iterator[Fault | None]:
        """Counts and logs one request, and gives the fault that it meets."""
        faults, numbers = self._faults[modality]
        logged = self._log(request, modality, body, first_hit(faults, next(numbers)))
        try:
            yield logged.fault
        finally:
            self.finished.append((logged, time.monotonic()))

    def _socket_handler(
        self,
        modality: Modality,
        serve: Callable[[web.Request, web.WebSocketResponse, _Serving], Awaitable[None]],
    ) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
        async def handle(request: web.Request) -> web.StreamResponse:
            if modality == "realtime" and not self.converses:
                raise web.HTTPNotFound
            serving = partial(self._serving, request, modality, dict(request.query))
            faults, _ = self._faults[modality]
            if any(fault.kind in NO_NEW_SOCKETS and fault.requests is None for fault in faults):
                with serving() as fault:
                    try:
                        await Exchange(request, fault).admit(0)
                    except Ended as ended:
                        return ended.response
            await asyncio.sleep(self.latency.handshake)
            socket = web.WebSocketResponse()
            await socket.prepare(request)
            await serve(request, socket, serving)
            return socket

        return handle

    async def _converse(
        self, request: web.Request, socket: web.WebSocketResponse, serving: _Serving
    ) -> None:
        conversation = ScriptedConversation(
            socket,
            self.latency,
            voice=self.voice,
            transcribe=self.transcribe,
            reply=self.reply,
            request=serving,
        )
        with closing(conversation):
            await conversation.open()
            async for message in socket:
                await conversation.take(message.json())

    async def _stream_transcripts(
        self, request: web.Request, socket: web.WebSocketResponse, serving: _Serving
    ) -> None:
        arguments = request, socket, self.latency, serving
        await gateway.Transcriber(*arguments, transcribe=self.transcribe).run()

    async def _stream_speech(
        self, request: web.Request, socket: web.WebSocketResponse, serving: _Serving
    ) -> None:
        await gateway.Voice(request, socket, self.latency, serving, voice=self.voice).run()

    async def _transcribe(self, exchange: Exchange, body: Json) -> None:
        await endpoints.send_transcript(exchange, self.transcribe(audio.decode(body["file"])))

    async def _complete(self, exchange: Exchange, body: Json) -> None:
        if exchange.kind == "filtered-history" and self._filter.refuses(callers_messages(body)):
            reject(FILTERED)
        if exchange.kind == "restart":
            body = {**body, "messages": _without_half_said_reply(body["messages"])}
        await endpoints.send_completion(exchange, body, self.reply(body), self.latency.per_chunk)

    async def _synthesize(self, exchange: Exchange, body: Json) -> None:
        pcm = self.speak(body["input"])
        await endpoints.send_speech(exchange, body, pcm, self.latency.per_chunk)

    async def _list_models(self, request: web.Request) -> web.Response:
        self._log(request, None, {}, None)
        models = [{"id": model, "object": "model", "created": 0} for model in self.models]
        return web.json_response({"object": "list", "data": models})

    def _log(
        self, request: web.Request, modality: Modality | None, body: Json, fault: Fault | None
    ) -> RecordedRequest:
        logged = RecordedRequest(
            modality=modality,
            path=request.path,
            at=time.monotonic(),
            key=api_key(request),
            body=body,
            fault=fault,
        )
        self.requests.append(logged)
        return logged


async def _read_form(request: web.Request) -> Json:
    form = await request.post()
    return {
        name: value.file.read() if isinstance(value, web.FileField) else value
        for name, value in form.items()
    }


def _without_half_said_reply(messages: list[Json]) -> list[Json]:
    """The chat as a model that starts again reads it: its latest words are not there."""
    spoke = [m for m in messages[-2:] if m["role"] == "assistant" and not m.get("tool_calls")]
    return [message for message in messages if all(message is not m for m in spoke)]
