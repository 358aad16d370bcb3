"""The server's side of OpenAI's Realtime protocol, on one socket.

Its events follow the SDK's types. Its turn detection is made up: speech is any loud audio, and
half a second of quiet ends it. A subclass says what is heard, what is answered and what fails.
"""

import asyncio
import base64
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any, Literal

import numpy as np
from aiohttp import web
from livekit.agents.utils import shortuuid

from . import audio, hearing
from .audio import RATE, Pcm
from .script import Reply
from .wire import VendorLatency

Item = dict[str, Any]
Moment = Literal["speech", "in_speech", "after_speech", "after_tool", "response", "in_reply"]

TURN_SILENCE = 0.5


class Conversation(ABC):
    def __init__(self, socket: web.WebSocketResponse, latency: VendorLatency) -> None:
        self.socket = socket
        self.latency = latency
        self.session: dict[str, Any] = {}
        self.items: dict[str, Item] = {}
        self.responses: dict[asyncio.Task[Any] | None, dict[str, Any]] = {}
        """Those that have not ended, by the task that makes each."""
        self._tasks: list[asyncio.Task[None]] = []
        self._turn_detection: Mapping[str, Any] | None = {}
        self._lead_in = self._speech = audio.silence(0)
        self._quiet = 0  # samples since the last sound
        self._speech_id = ""
        self._is_ignored = False
        self._spoken: dict[str, list[tuple[str, int]]] = {}  # each word, and its first sample

    @abstractmethod
    async def transcribe(self, pcm: Pcm) -> str: ...

    @abstractmethod
    def answer(self, asked: Mapping[str, Any]) -> Reply:
        """`asked` holds the options of `response.create`, if the client sent one."""

    @abstractmethod
    async def speak(self, text: str) -> Sequence[tuple[str, Pcm]]:
        """Each word with the space after it, and its audio."""

    @abstractmethod
    async def fails(self, moment: Moment, seconds: float = 0) -> bool:
        """Act out any fault, and return True if what was under way goes no further.

        `seconds` is how much audio there has been, of the caller's speech or of the reply.
        """

    async def send(self, kind: str, **fields: Any) -> None:
        with suppress(ConnectionError):
            await self.socket.send_json({"type": kind, "event_id": shortuuid("event_"), **fields})

    async def open(self) -> None:
        await self.send("session.created", session={"type": "realtime"})

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def take(self, event: Mapping[str, Any]) -> None:
        """Act on one of the client's events."""
        match event["type"]:
            case "session.update":
                self.session |= event["session"]
                options = event["session"].get("audio", {}).get("input", {})
                self._turn_detection = options.get("turn_detection", self._turn_detection)
                await self.send("session.updated", session=self.session)
            case "input_audio_buffer.append":
                await self._hear(_pcm(event["audio"]))
            case "input_audio_buffer.commit":
                await self._commit()
            case "input_audio_buffer.clear":
                self._speech = audio.silence(0)
            case "conversation.item.create":
                await self._create(event["item"], event.get("previous_item_id"))
            case "conversation.item.delete":
                self.items.pop(event["item_id"], None)
                await self.send("conversation.item.deleted", item_id=event["item_id"])
            case "conversation.item.truncate" if words := self._spoken.get(event["item_id"]):
                end = event["audio_end_ms"] * RATE / 1000
                for part in self.items.get(event["item_id"], {}).get("content", ()):
                    part["transcript"] = "".join(word for word, start in words if start < end)
            case "response.create":
                self._respond(event.get("response") or {})
            case "response.cancel":
                await self._cancel(event.get("response_id"))

    async def finish(self, task: asyncio.Task[Any] | None = None, **outcome: Any) -> None:
        """End a response: by default, that of the running task."""
        response = self.responses.pop(task or asyncio.current_task())
        await self.send("response.done", response=response | outcome)

    async def _add(self, item: Item, after: str | None = None) -> None:
        ids = list(self.items)
        items = list(self.items.values())
        place = 0 if after == "root" else ids.index(after) + 1 if after in ids else len(ids)
        self.items = {each["id"]: each for each in (*items[:place], item, *items[place:])}
        previous = ids[place - 1] if place else None
        await self.send("conversation.item.added", previous_item_id=previous, item=item)

    async def _create(self, item: Item, after: str | None) -> None:
        for part in item.get("content", ()):
            if encoded := part.pop("audio", None):
                part["transcript"] = await self.transcribe(_pcm(encoded))
        await self._add({"id": shortuuid("item_"), **item}, after)

    async def _hear(self, pcm: Pcm) -> None:
        is_loud = bool(hearing.audible(pcm).size)
        if not self._speech.size:
            if not is_loud:
                self._lead_in = pcm  # a word may begin too softly to count
                return
            await self._begin_speech()
        self._speech = audio.join([self._speech, pcm])
        self._quiet = 0 if is_loud else self._quiet + len(pcm)
        detection = self._turn_detection
        is_over = self._quiet >= TURN_SILENCE * RATE
        if self._is_ignored or await self.fails("in_speech", len(self._speech) / RATE):
            if is_over:
                self._speech = audio.silence(0)
        elif is_over and detection is not None:
            where = {"item_id": self._speech_id, "audio_end_ms": 0}
            await self.send("input_audio_buffer.speech_stopped", **where)
            if await self._commit() and detection.get("create_response", True):
                self._respond({})

    async def _begin_speech(self) -> None:
        self._speech_id, self._is_ignored = shortuuid("item_"), await self.fails("speech")
        if self._turn_detection is not None and not self._is_ignored:
            where = {"item_id": self._speech_id, "audio_start_ms": 0}
            await self.send("input_audio_buffer.speech_started", **where)
            if self._turn_detection.get("interrupt_response", True):
                await self._cancel()

    async def _commit(self) -> bool:
        text = await self.transcribe(audio.join([self._lead_in, self._speech]))
        item_id = self._speech_id or shortuuid("item_")
        self._speech_id = ""
        self._lead_in = self._speech = audio.silence(0)
        part = {"type": "input_audio"}
        await self.send("input_audio_buffer.committed", item_id=item_id)
        await self._add({"id": item_id, "type": "message", "role": "user", "content": [part]})
        part["transcript"] = text  # the model knows the words before the client is told them
        if await self.fails("after_speech"):
            return False
        self._tasks.append(asyncio.create_task(self._send_transcript(item_id, text)))
        return True

    async def _send_transcript(self, item_id: str, text: str) -> None:
        await asyncio.sleep(self.latency.stt)
        kind = "conversation.item.input_audio_transcription.completed"
        await self.send(kind, item_id=item_id, content_index=0, transcript=text)

    async def _cancel(self, response_id: str | None = None) -> None:
        for task, response in list(self.responses.items()):
            is_meant = response["id"] == response_id if response_id else response["conversation_id"]
            if task and is_meant:
                task.cancel()
                await self.finish(task, status="cancelled")

    def _respond(self, asked: Mapping[str, Any]) -> None:
        response: Item = {
            "id": shortuuid("resp_"),
            "conversation_id": None if asked.get("conversation") == "none" else "conversation",
            "metadata": asked.get("metadata"),
            "output": [],
        }
        task = asyncio.create_task(self._generate(response, asked, self.answer(asked)))
        self._tasks.append(task)
        self.responses[task] = response

    async def _generate(self, response: Item, asked: Mapping[str, Any], reply: Reply) -> None:
        latest = next(reversed(self.items.values()), {})
        if "output" in latest and await self.fails("after_tool"):
            return
        await self.send("response.created", response={**response, "status": "in_progress"})
        await asyncio.sleep(self.latency.realtime)
        if await self.fails("response"):
            return
        output: list[Item] = [
            {"type": "function_call", "call_id": shortuuid("call_"), **asdict(call)}
            for call in reply.tool_calls
        ]
        if reply.text:
            output.insert(0, {"type": "message", "role": "assistant", "content": []})
        for index, item in enumerate(output):
            item["id"] = shortuuid("item_")
            where = {"response_id": response["id"], "output_index": index}
            await self.send("response.output_item.added", item=item, **where)
            if response["conversation_id"]:
                await self._add(item)
            if item["type"] == "message" and not await self._say(reply.text, item, asked, where):
                return
            await self.send("response.output_item.done", item=item, **where)
        await self.finish(status="completed", output=output)

    async def _say(self, text: str, item: Item, asked: Mapping[str, Any], where: Item) -> bool:
        where = {**where, "item_id": item["id"], "content_index": 0}
        modalities = asked.get("output_modalities") or self.session.get("output_modalities")
        kind, name = ("text", "text") if modalities == ["text"] else ("audio", "transcript")
        stream = "response.output_audio_transcript" if kind == "audio" else "response.output_text"
        item["content"].append(part := {"type": f"output_{kind}", name: ""})
        await self.send("response.content_part.added", part={"type": kind}, **where)
        spoken = self._spoken.setdefault(item["id"], [])
        samples = 0
        for word, pcm in await self.speak(text):
            if await self.fails("in_reply", samples / RATE):
                return False
            part[name] += word
            spoken.append((word, samples))
            samples += len(pcm)
            await self.send(f"{stream}.delta", delta=word, **where)
            if kind == "audio":
                encoded = base64.b64encode(pcm.tobytes()).decode()
                await self.send("response.output_audio.delta", delta=encoded, **where)
            await asyncio.sleep(self.latency.per_word)
        if kind == "audio":
            await self.send("response.output_audio.done", **where)
        await self.send(f"{stream}.done", **{name: text}, **where)
        return True


def text_of(item: Mapping[str, Any]) -> str:
    """What a message says, or what a tool returned."""
    parts = [part.get("text") or part.get("transcript") or "" for part in item.get("content", ())]
    return item.get("output") or " ".join(parts).strip()


def _pcm(encoded: str) -> Pcm:
    return np.frombuffer(base64.b64decode(encoded), np.int16)
