"""Writes the responses of a simulated vendor's HTTP endpoints, as OpenAI and Groq send them.

There is one function each for transcriptions, chat completions and speech. The vendor passes in
the healthy content, and the function spoils it in the way that the request's fault requires.
"""

import asyncio
import base64
import json
import math
import uuid
from collections.abc import Iterator

import numpy as np

from voice_supervisor._base import fault_kinds
from voice_supervisor._faults.useless_replies import FILLER, rewrite_reply, split_tokens

from . import audio
from .audio import RATE, Pcm
from .script import SimulatedReply
from .wire import SSE, SSE_DONE, HttpExchange, Json, reject, sse_event

SPEECH_CHUNK_SECONDS = 0.2
"""How much audio each chunk of synthesized speech holds."""

_USAGE = {"prompt_tokens": 100, "completion_tokens": 12, "total_tokens": 112}
_STREAM_ERROR = fault_kinds.Rejection(
    500, "server_error", None, "The server had an error part-way."
)
_SPEECH_CONTENT_TYPES = {"wav": "audio/wav", "mp3": "audio/mpeg", "pcm": "audio/pcm"}

# Groq's voices send WAV at a higher sample rate than OpenAI's, and refuse long texts.
_GROQ_VOICE_PREFIX = "canopylabs/"
_GROQ_WAV_RATE = 48_000
_GROQ_MAX_CHARACTERS = 200


async def send_transcript(exchange: HttpExchange, text: str) -> None:
    """Answer a transcription request. A mid-stream fault strikes half-way through the body."""
    if exchange.fault_kind == "empty":
        text = ""
    body = json.dumps({"text": text}).encode()

    await exchange.begin_body("application/json")
    if exchange.fault_kind in fault_kinds.MID_STREAM_KINDS:
        await exchange.send(body[: len(body) // 2])
        await exchange.break_off()
    await exchange.send(body)


async def send_completion(
    exchange: HttpExchange, request: Json, reply: SimulatedReply, pace: float
) -> None:
    """Stream a chat completion, waiting for `pace` seconds after each chunk."""
    fault = exchange.fault_kind
    envelope = {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion.chunk",
        "created": 0,
        "model": request["model"],
    }

    def chunk(delta: Json, finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return sse_event({**envelope, "choices": [choice]})

    await exchange.begin_body(SSE)
    role_chunk = chunk({"role": "assistant", "content": ""})
    if fault == "role-only":
        await exchange.send_forever(role_chunk)
    await exchange.send(role_chunk)

    if fault == "empty":
        reply = SimulatedReply()
    reply = SimulatedReply(*rewrite_reply(fault, reply.text, reply.tool_calls))
    deltas = list(_deltas(reply, fault))
    breaks_off = fault in fault_kinds.MID_STREAM_KINDS
    if breaks_off:
        deltas = deltas[: int(exchange.fault_after)]

    for delta in deltas:
        await exchange.send(chunk(delta))
        await asyncio.sleep(pace)

    if fault == "filler":
        await exchange.send_forever(chunk({"content": FILLER}))
    if fault == "error-event":
        await exchange.send(sse_event({"error": _STREAM_ERROR.body}))
    if breaks_off:
        await exchange.break_off()

    await exchange.send(chunk({}, "tool_calls" if reply.tool_calls else "stop"))
    if fault == "drop-after-tool" and reply.tool_calls:
        await exchange.break_off()
    await exchange.send(sse_event({**envelope, "choices": [], "usage": _USAGE}) + SSE_DONE)


def _deltas(reply: SimulatedReply, fault: str | None) -> Iterator[Json]:
    """Yield a delta for each word, and three for each tool call: its name and two halves."""
    for word in split_tokens(reply.text):
        yield {"content": word}

    for index, call in enumerate(reply.tool_calls):
        name = fault_kinds.UNKNOWN_TOOL if fault == "unknown-tool" else call.name
        arguments = fault_kinds.BAD_TOOL_ARGUMENTS if fault == "bad-tool-json" else call.arguments
        call_id = f"call_{uuid.uuid4().hex[:12]}"
        half = len(arguments) // 2
        parts: list[Json] = [
            {"id": call_id, "type": "function", "function": {"name": name, "arguments": ""}},
            {"function": {"arguments": arguments[:half]}},
            {"function": {"arguments": arguments[half:]}},
        ]
        for part in parts:
            yield {"tool_calls": [{"index": index, **part}]}


async def send_speech(exchange: HttpExchange, request: Json, pcm: Pcm, pace: float) -> None:
    """Stream speech in the requested format, waiting for at least `pace` seconds between chunks."""
    codec = request.get("response_format", "mp3")
    uses_sse = request.get("stream_format") == "sse"
    is_groq = request["model"].startswith(_GROQ_VOICE_PREFIX)
    if codec not in _SPEECH_CONTENT_TYPES:
        codecs = list(_SPEECH_CONTENT_TYPES)
        reject(fault_kinds.invalid_request(f"response_format must be one of {codecs}."))
    if is_groq and len(request["input"]) > _GROQ_MAX_CHARACTERS:
        reject(
            fault_kinds.invalid_request(f"input must be at most {_GROQ_MAX_CHARACTERS} characters.")
        )

    rate = _GROQ_WAV_RATE if is_groq and codec == "wav" else RATE
    pcm = damage_speech(pcm, exchange, rate)
    pause = max(pace, exchange.damage.delay * SPEECH_CHUNK_SECONDS)

    await exchange.begin_body(SSE if uses_sse else _SPEECH_CONTENT_TYPES[codec])
    for data in _encode_in_chunks(pcm, codec, rate):
        if uses_sse:
            encoded = base64.b64encode(data).decode()
            await exchange.send(sse_event({"type": "speech.audio.delta", "audio": encoded}))
        else:
            await exchange.send(data)
        await asyncio.sleep(pause)

    if exchange.fault_kind in fault_kinds.MID_STREAM_KINDS:
        await exchange.break_off()
    if uses_sse:
        await exchange.send(sse_event({"type": "speech.audio.done"}) + SSE_DONE)


def damage_speech(pcm: Pcm, exchange: HttpExchange, rate: int) -> Pcm:
    """Resample speech to `rate`, and shorten, quieten or extend it as the fault requires."""
    damage = exchange.damage
    kept_samples = round(min(len(pcm), damage.ends_at * RATE))
    if exchange.fault_kind == "empty":
        kept_samples = 0

    speech = (pcm[:kept_samples] * damage.gain).astype(np.int16)
    tail = np.frombuffer(damage.tail(rate), np.int16)
    return audio.join([audio.at_rate(speech, rate), tail])


def _encode_in_chunks(pcm: Pcm, codec: str, rate: int) -> list[bytes]:
    """Encode the audio, and cut the file into chunks of about `SPEECH_CHUNK_SECONDS`."""
    if not len(pcm):
        return []

    if codec == "wav":
        data = audio.to_streamed_wav(pcm, rate)
    elif codec == "mp3":
        data = audio.to_mp3(pcm)
    else:
        data = pcm.tobytes()

    size = math.ceil(len(data) * SPEECH_CHUNK_SECONDS * rate / len(pcm))
    return [data[start : start + size] for start in range(0, len(data), size)]
