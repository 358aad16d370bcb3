"""Transcriptions, chat completions and speech, as OpenAI and Groq put them on the wire."""

import asyncio
import base64
import json
import math
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from voice_supervisor._base import fault_kinds
from voice_supervisor._faults.useless_replies import FILLER, rewrite, tokens

from . import audio
from .audio import RATE, Pcm
from .script import Reply
from .wire import DONE, SSE, Exchange, event, reject

Json = Mapping[str, Any]

_USAGE = {"prompt_tokens": 100, "completion_tokens": 12, "total_tokens": 112}
_STREAM_ERROR = fault_kinds.Rejection(
    500, "server_error", None, "The server had an error part-way."
)
SPEECH_CHUNK_SECONDS = 0.2
_SPEECH_TYPES = {"wav": "audio/wav", "mp3": "audio/mpeg", "pcm": "audio/pcm"}
_GROQ_SPEECH_MODELS = "canopylabs/"
_GROQ_SPEECH_RATE = 48_000
_GROQ_SPEECH_CHARACTERS = 200


async def send_transcript(exchange: Exchange, text: str) -> None:
    body = json.dumps({"text": "" if exchange.kind == "empty" else text}).encode()
    await exchange.open("application/json")
    if exchange.kind in fault_kinds.PART_WAY:
        await exchange.send(body[: len(body) // 2])
        await exchange.break_off()
    await exchange.send(body)


async def send_completion(exchange: Exchange, request: Json, reply: Reply, pace: float) -> None:
    head = {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion.chunk",
        "created": 0,
        "model": request["model"],
    }

    def chunk(delta: Json, finish: str | None = None) -> bytes:
        return event({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    await exchange.open(SSE)
    role = chunk({"role": "assistant", "content": ""})
    if exchange.kind == "role-only":
        await exchange.repeat(role)
    await exchange.send(role)

    reply = Reply() if exchange.kind == "empty" else reply
    reply = Reply(*rewrite(exchange.kind, reply.text, reply.tool_calls))
    breaks = exchange.kind in fault_kinds.PART_WAY
    deltas = list(_deltas(reply, exchange.kind))
    for delta in deltas[: int(exchange.after)] if breaks else deltas:
        await exchange.send(chunk(delta))
        await asyncio.sleep(pace)
    if exchange.kind == "filler":
        await exchange.repeat(chunk({"content": FILLER}))
    if exchange.kind == "error-event":
        await exchange.send(event({"error": _STREAM_ERROR.body}))
    if breaks:
        await exchange.break_off()

    await exchange.send(chunk({}, "tool_calls" if reply.tool_calls else "stop"))
    if exchange.kind == "drop-after-tool" and reply.tool_calls:
        await exchange.break_off()
    await exchange.send(event({**head, "choices": [], "usage": _USAGE}) + DONE)


def _deltas(reply: Reply, fault: str | None) -> Iterator[Json]:
    for word in tokens(reply.text):
        yield {"content": word}
    for index, call in enumerate(reply.tool_calls):
        name = fault_kinds.UNKNOWN_TOOL if fault == "unknown-tool" else call.name
        arguments = fault_kinds.BAD_TOOL_ARGUMENTS if fault == "bad-tool-json" else call.arguments
        opening = {"id": f"call_{uuid.uuid4().hex[:12]}", "type": "function"}
        half = len(arguments) // 2
        for part in (
            {**opening, "function": {"name": name, "arguments": ""}},
            {"function": {"arguments": arguments[:half]}},
            {"function": {"arguments": arguments[half:]}},
        ):
            yield {"tool_calls": [{"index": index, **part}]}


async def send_speech(exchange: Exchange, request: Json, pcm: Pcm, pace: float) -> None:
    codec = request.get("response_format", "mp3")
    sse = request.get("stream_format") == "sse"
    groq = request["model"].startswith(_GROQ_SPEECH_MODELS)
    if codec not in _SPEECH_TYPES:
        reject(fault_kinds.invalid(f"response_format must be one of {list(_SPEECH_TYPES)}."))
    if groq and len(request["input"]) > _GROQ_SPEECH_CHARACTERS:
        reject(fault_kinds.invalid(f"input must be at most {_GROQ_SPEECH_CHARACTERS} characters."))

    damage = exchange.damage
    rate = _GROQ_SPEECH_RATE if groq and codec == "wav" else RATE
    kept = 0 if exchange.kind == "empty" else round(min(len(pcm), damage.ends_at * RATE))
    speech = audio.at_rate((pcm[:kept] * damage.gain).astype(np.int16), rate)
    pcm = audio.join([speech, np.frombuffer(damage.tail(rate), np.int16)])
    await exchange.open(SSE if sse else _SPEECH_TYPES[codec])
    for data in _speech_chunks(pcm, codec, rate):
        delta = {"type": "speech.audio.delta", "audio": base64.b64encode(data).decode()}
        await exchange.send(event(delta) if sse else data)
        await asyncio.sleep(max(pace, damage.delay * SPEECH_CHUNK_SECONDS))
    if exchange.kind in fault_kinds.PART_WAY:
        await exchange.break_off()
    if sse:
        await exchange.send(event({"type": "speech.audio.done"}) + DONE)


def _speech_chunks(pcm: Pcm, codec: str, rate: int) -> list[bytes]:
    if not len(pcm):
        return []
    if codec == "wav":
        data = audio.to_streamed_wav(pcm, rate)
    else:
        data = audio.to_mp3(pcm) if codec == "mp3" else pcm.tobytes()
    size = math.ceil(len(data) * SPEECH_CHUNK_SECONDS * rate / len(pcm))
    return [data[start : start + size] for start in range(0, len(data), size)]
