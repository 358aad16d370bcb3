"""A simulated vendor's streaming STT and TTS, on the websocket protocol of LiveKit Inference.

That gateway stands in for every vendor that streams. Its plugins come with LiveKit, and they have
the features that matter to failover: interim transcripts, transcripts with times, and word timings.
"""

import asyncio
import base64
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

import numpy as np
from aiohttp import web

from voice_supervisor._base.fault_kinds import MID_STREAM_KINDS, Fault

from . import audio, recognition, voices
from .audio import RATE, Pcm
from .endpoints import SPEECH_CHUNK_SECONDS
from .wire import ExchangeEnded, HttpExchange, Json, TrackRequest, VendorLatency

# Any loud audio is speech, and this much quiet ends an utterance.
_ENDPOINTING_SECONDS = 0.35
# The interval between interim transcripts, and between keep-alive messages.
_UPDATE_SECONDS = 0.3
_MAX_UNREAD_MESSAGES = 4096  # over three minutes of audio
_KEEPALIVE = {"type": "keepalive"}

Opening = TypeVar("Opening")


class GatewaySession(ABC, Generic[Opening]):
    """One websocket, which serves one request after another.

    A subclass defines what a request is. `Opening` is the input that begins one.

    Args:
        request: The HTTP request that opened the socket.
        track_request: Records a request with the vendor, and gives the fault for it.
    """

    def __init__(
        self,
        request: web.Request,
        socket: web.WebSocketResponse,
        latency: VendorLatency,
        track_request: TrackRequest,
    ) -> None:
        self._request = request
        self._socket = socket
        self._latency = latency
        self._track_request = track_request
        self._inbox = asyncio.Queue[Json](_MAX_UNREAD_MESSAGES)
        self._options: Json = {}

    async def run(self) -> None:
        """Serve the socket until the client leaves."""
        # Serving has its own task, so that even a request that hangs ends when the client leaves.
        async with asyncio.TaskGroup() as tasks:
            serving = tasks.create_task(self._serve_requests())
            async for message in self._socket:
                frame = message.json()
                if frame["type"] == "session.create":
                    self._options = frame
                else:
                    await self._inbox.put(frame)
            serving.cancel()

    @abstractmethod
    async def _wait_for_request(self) -> Opening:
        """Wait for the input that begins the next request, and return it."""

    @abstractmethod
    async def _serve(self, opening: Opening, fault: Fault | None) -> None:
        """Serve one request to its end, acting out its fault."""

    async def _serve_requests(self) -> None:
        """Serve requests until a fault ends the session, and then close the socket."""
        with suppress(ExchangeEnded, ConnectionError):
            while True:
                opening = await self._wait_for_request()
                with self._track_request() as fault:
                    if fault and fault.rejection:
                        message = fault.rejection.message
                        if fault.kind == "no-credit":
                            message = "MaxGatewayCredits"
                        await self._send("error", code=fault.rejection.status, message=message)
                        break
                    if fault and fault.kind == "crash":
                        # Malformed JSON makes the client's plugin raise.
                        await self._socket.send_str("{not json")
                    await self._serve(opening, fault)
        await self._socket.close()

    async def _send(self, kind: str, **fields: Any) -> None:
        await self._socket.send_json({"type": kind, "session_id": "simulated", **fields})


class STTGatewaySession(GatewaySession[Pcm]):
    """A streaming STT, for which each utterance is one request.

    A fault that only withholds a transcript leaves the socket open for the next utterance.
    """

    def __init__(
        self,
        request: web.Request,
        socket: web.WebSocketResponse,
        latency: VendorLatency,
        track_request: TrackRequest,
        *,
        transcribe: Callable[[Pcm], str],
    ) -> None:
        super().__init__(request, socket, latency, track_request)
        self._transcribe = transcribe
        self._samples_received = 0

    async def _wait_for_request(self) -> Pcm:
        # A word may begin too softly to count, so the last quiet chunk is kept.
        lead_in = audio.silence(0)
        while True:
            pcm = await self._receive_audio()
            if recognition.has_sound(pcm):
                return audio.join([lead_in, pcm])
            lead_in = pcm

    async def _serve(self, opening: Pcm, fault: Fault | None) -> None:
        exchange = HttpExchange(self._request, fault)
        kind = exchange.fault_kind
        start = (self._samples_received - len(opening)) / RATE
        # A delay must not stop the audio from being read, so `hang` and `slow` strike later.
        # The other faults that come before any answer strike here, with no wait.
        if kind not in ("hang", "slow"):
            await exchange.wait_to_answer(0)

        speech, duration = await self._receive_utterance(opening, start, fault)
        if kind in ("hang", "keepalive", "stall"):
            return
        if kind in MID_STREAM_KINDS:
            await exchange.break_off()

        await exchange.wait_to_answer(self._latency.stt)
        text = "" if kind == "empty" else self._transcribe(speech)
        await self._send("final_transcript", transcript=text, start=start, duration=duration)

    async def _receive_utterance(
        self, opening: Pcm, start: float, fault: Fault | None
    ) -> tuple[Pcm, float]:
        """Read an utterance to its end, sending interim transcripts until its fault strikes.

        Returns its audio, and its length in seconds without the quiet at its end.
        """
        kind: str | None = fault.kind if fault else None
        speech = opening
        quiet_samples = 0
        reported_samples = 0

        while quiet_samples < _ENDPOINTING_SECONDS * RATE:
            pcm = await self._receive_audio()
            if not pcm.size:
                break
            speech = audio.join([speech, pcm])
            quiet_samples = 0 if recognition.has_sound(pcm) else quiet_samples + len(pcm)

            has_fault_struck = fault is not None and len(speech) >= fault.after * RATE
            # `drop` breaks the connection, and `cut` ends it cleanly. Both stop the transcript.
            if has_fault_struck and kind in ("drop", "cut"):
                break
            if len(speech) - reported_samples < _UPDATE_SECONDS * RATE:
                continue

            reported_samples = len(speech)
            if not has_fault_struck:
                await self._send(
                    "interim_transcript",
                    transcript=self._transcribe(speech),
                    start=start,
                    duration=(len(speech) - quiet_samples) / RATE,
                )
            elif kind == "keepalive":
                await self._socket.send_json(_KEEPALIVE)

        return speech, (len(speech) - quiet_samples) / RATE

    async def _receive_audio(self) -> Pcm:
        """Return the next chunk, which is empty if the client asks for a final transcript."""
        frame = await self._inbox.get()
        while frame["type"] not in ("input_audio", "session.finalize"):
            frame = await self._inbox.get()

        pcm = np.frombuffer(base64.b64decode(frame.get("audio", "")), np.int16)
        self._samples_received += len(pcm)
        return pcm


class TTSGatewaySession(GatewaySession[Json]):
    """A streaming TTS, for which all the text up to a flush is one request.

    It sends word timings if the client asked for them when it created the session.
    """

    def __init__(
        self,
        request: web.Request,
        socket: web.WebSocketResponse,
        latency: VendorLatency,
        track_request: TrackRequest,
        *,
        voice: voices.Voice,
    ) -> None:
        super().__init__(request, socket, latency, track_request)
        self._voice: voices.Voice = voice
        self._samples_sent = 0  # in the current request

    async def _wait_for_request(self) -> Json:
        return await self._inbox.get()

    async def _serve(self, opening: Json, fault: Fault | None) -> None:
        exchange = HttpExchange(self._request, fault)
        await exchange.wait_to_answer(self._latency.tts)
        while exchange.fault_kind == "keepalive":
            await self._socket.send_json(_KEEPALIVE)
            await asyncio.sleep(_UPDATE_SECONDS)

        self._samples_sent = 0
        frame = opening
        while frame["type"] != "session.flush":
            await self._speak_sentence(frame["transcript"], exchange)
            frame = await self._inbox.get()

        if exchange.fault_kind in MID_STREAM_KINDS:
            await exchange.break_off()
        await self._send("done")

    async def _speak_sentence(self, sentence: str, exchange: HttpExchange) -> None:
        """Send a sentence a word at a time, up to the point where the fault ends the audio."""
        damage = exchange.damage
        sample_limit = 0 if exchange.fault_kind == "empty" else damage.ends_at * RATE

        for word, pcm in voices.speak_words(sentence, self._voice):
            start = self._samples_sent
            if start >= sample_limit:
                break
            if self._options["extra"].get("add_timestamps"):
                times = {"start": start / RATE, "end": (start + len(pcm)) / RATE}
                await self._send("output_alignment", words=[{"word": word.strip(), **times}])

            kept = pcm[: round(min(len(pcm), sample_limit - start))]
            await self._send_audio((kept * damage.gain).astype(np.int16), damage.delay)

        if self._samples_sent >= sample_limit and exchange.fault_kind in MID_STREAM_KINDS:
            await exchange.break_off()
        # The tail is whatever a fault adds after the speech, such as a long silence.
        await self._send_audio(np.frombuffer(damage.tail(RATE), np.int16), damage.delay)

    async def _send_audio(self, pcm: Pcm, delay: float) -> None:
        """Send audio in chunks, taking at least `delay` seconds for each second of it."""
        chunk_size = round(SPEECH_CHUNK_SECONDS * RATE)
        pace = max(self._latency.per_chunk / SPEECH_CHUNK_SECONDS, delay)
        for start in range(0, len(pcm), chunk_size):
            chunk = pcm[start : start + chunk_size]
            await self._send("output_audio", audio=base64.b64encode(chunk.tobytes()).decode())
            await asyncio.sleep(pace * len(chunk) / RATE)
        self._samples_sent += len(pcm)
