"""A streaming STT and a streaming voice, on the websockets of LiveKit Inference.

Its plugins come with LiveKit, and have what other vendors' do: interim transcripts with times, and
word timings. As in `conversation`, speech is any loud audio.
"""

import asyncio
import base64
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np
from aiohttp import web

from voice_supervisor._base.fault_kinds import PART_WAY, Fault

from . import audio, hearing, voices
from .audio import RATE, Pcm
from .endpoints import SPEECH_CHUNK_SECONDS, Json
from .wire import Ended, Exchange, VendorLatency

_ENDPOINTING = 0.35
_INTERIM_EVERY = 0.3
_MOST_UNREAD = 4096  # messages: over three minutes of audio
_KEEPALIVE = {"type": "keepalive"}


class Gateway(ABC):
    """One socket. `serving` logs a request while it is entered, and gives the fault it meets."""

    def __init__(
        self,
        request: web.Request,
        socket: web.WebSocketResponse,
        latency: VendorLatency,
        serving: Callable[[], AbstractContextManager[Fault | None]],
    ) -> None:
        self._request = request
        self._socket = socket
        self._latency = latency
        self._serving = serving
        self._inbox = asyncio.Queue[Json](_MOST_UNREAD)
        self._options: Json = {}

    async def run(self) -> None:
        """The socket is read apart from the work, which must end when the client leaves."""
        async with asyncio.TaskGroup() as tasks:
            work = tasks.create_task(self._work())
            async for message in self._socket:
                if (frame := message.json())["type"] == "session.create":
                    self._options = frame
                else:
                    await self._inbox.put(frame)
            work.cancel()

    @abstractmethod
    async def _next_request(self) -> Any:
        """Wait for what begins one."""

    @abstractmethod
    async def _serve(self, beginning: Any, fault: Fault | None) -> None: ...

    async def _work(self) -> None:
        with suppress(Ended, ConnectionError):
            while True:
                beginning = await self._next_request()
                with self._serving() as fault:
                    if fault and (error := fault.rejection):
                        words = "MaxGatewayCredits" if fault.kind == "no-credit" else error.message
                        await self._send("error", code=error.status, message=words)
                        break
                    if fault and fault.kind == "crash":
                        await self._socket.send_str("{not json")
                    await self._serve(beginning, fault)
        await self._socket.close()

    async def _send(self, kind: str, **fields: Any) -> None:
        await self._socket.send_json({"type": kind, "session_id": "simulated", **fields})


class Transcriber(Gateway):
    """A request is one utterance. A fault that silences it leaves the socket fit for the next."""

    def __init__(self, *arguments: Any, transcribe: Callable[[Pcm], str]) -> None:
        super().__init__(*arguments)
        self._transcribe = transcribe
        self._samples = 0

    async def _next_request(self) -> Pcm:
        lead_in = audio.silence(0)  # a word may begin too softly to count
        while not hearing.audible(pcm := await self._next_audio()).size:
            lead_in = pcm
        return audio.join([lead_in, pcm])

    async def _serve(self, beginning: Pcm, fault: Fault | None) -> None:
        exchange = Exchange(self._request, fault)
        start = self._samples - len(beginning)
        is_mute = exchange.kind in ("hang", "keepalive", "stall")
        if exchange.kind not in ("hang", "slow"):
            await exchange.admit(0)
        speech = beginning
        quiet = 0
        reported = 0

        async def report(kind: str, text: str) -> None:
            seconds = (len(speech) - quiet) / RATE
            await self._send(kind, transcript=text, start=start / RATE, duration=seconds)

        # Only a healthy stream gives interims, or one whose fault is yet to strike.
        while quiet < _ENDPOINTING * RATE and (pcm := await self._next_audio()).size:
            speech = audio.join([speech, pcm])
            quiet = 0 if hearing.audible(pcm).size else quiet + len(pcm)
            is_well = not fault or len(speech) < fault.after * RATE
            if not is_well and exchange.kind in ("drop", "cut"):
                break
            if len(speech) - reported >= _INTERIM_EVERY * RATE:
                reported = len(speech)
                if is_well:
                    await report("interim_transcript", self._transcribe(speech))
                elif exchange.kind == "keepalive":
                    await self._socket.send_json(_KEEPALIVE)
        if is_mute:
            return
        if exchange.kind in PART_WAY:
            await exchange.break_off()
        await exchange.admit(self._latency.stt)
        await report(
            "final_transcript", "" if exchange.kind == "empty" else self._transcribe(speech)
        )

    async def _next_audio(self) -> Pcm:
        """Empty if the client asks for what there is so far."""
        while (frame := await self._inbox.get())["type"] not in ("input_audio", "session.finalize"):
            pass
        pcm = np.frombuffer(base64.b64decode(frame.get("audio", "")), np.int16)
        self._samples += len(pcm)
        return pcm


class Voice(Gateway):
    """A request is all the text up to a flush. It times its words if the client asks it to."""

    def __init__(self, *arguments: Any, voice: voices.Voice) -> None:
        super().__init__(*arguments)
        self._voice: voices.Voice = voice

    async def _next_request(self) -> Json:
        return await self._inbox.get()

    async def _serve(self, beginning: Json, fault: Fault | None) -> None:
        exchange = Exchange(self._request, fault)
        frame = beginning
        sent = 0
        await exchange.admit(self._latency.tts)
        while exchange.kind == "keepalive":
            await self._socket.send_json(_KEEPALIVE)
            await asyncio.sleep(_INTERIM_EVERY)
        while frame["type"] != "session.flush":
            sent = await self._say(frame["transcript"], sent, exchange)
            frame = await self._inbox.get()
        if exchange.kind in PART_WAY:
            await exchange.break_off()
        await self._send("done")

    async def _say(self, sentence: str, sent: int, exchange: Exchange) -> int:
        """`sent`, like the result, is how many samples this request has been given."""
        damage = exchange.damage
        ends_at = 0 if exchange.kind == "empty" else damage.ends_at * RATE
        for word, pcm in voices.speak_words(sentence, self._voice):
            if sent >= ends_at:
                break
            if self._options["extra"].get("add_timestamps"):
                times = {"start": sent / RATE, "end": (sent + len(pcm)) / RATE}
                await self._send("output_alignment", words=[{"word": word.strip(), **times}])
            kept = pcm[: round(min(len(pcm), ends_at - sent))]
            sent += await self._play((kept * damage.gain).astype(np.int16), damage.delay)
        if sent >= ends_at and exchange.kind in PART_WAY:
            await exchange.break_off()
        return sent + await self._play(np.frombuffer(damage.tail(RATE), np.int16), damage.delay)

    async def _play(self, pcm: Pcm, delay: float) -> int:
        size = round(SPEECH_CHUNK_SECONDS * RATE)
        pace = max(self._latency.per_chunk / SPEECH_CHUNK_SECONDS, delay)
        for start in range(0, len(pcm), size):
            chunk = pcm[start : start + size]
            await self._send("output_audio", audio=base64.b64encode(chunk.tobytes()).decode())
            await asyncio.sleep(pace * len(chunk) / RATE)
        return len(pcm)
