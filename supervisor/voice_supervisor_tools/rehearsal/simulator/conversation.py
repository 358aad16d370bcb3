"""The server's side of OpenAI's Realtime protocol, for one websocket.

The events follow the types in OpenAI's SDK. The turn detection is a simplification: any loud audio
is speech, and half a second of quiet ends it.

One spoken turn goes through these steps. At each named `Moment`, a subclass may inject a fault.

    The caller's audio becomes loud     speech        `speech_started` is sent
    More audio arrives                  in_speech
    The audio has been quiet for long   after_speech  `speech_stopped` and the item have been sent
    A response to a tool's result       after_tool    comes before `response.created`
    A response has been created         response      comes before any output
    Each word of the response           in_reply      `response.done` follows the last word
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

from . import audio, recognition
from .audio import RATE, Pcm
from .script import SimulatedReply
from .wire import VendorLatency

Item = dict[str, Any]
"""An entry in the conversation: a message, a tool call or a tool's result."""
Moment = Literal["speech", "in_speech", "after_speech", "after_tool", "response", "in_reply"]

TURN_SILENCE = 0.5
"""The seconds of quiet that end the caller's turn."""


class Conversation(ABC):
    """One Realtime session. A subclass decides what is heard, what is answered and what fails.

    Attributes:
        session: The options that the client has set with `session.update`.
        items: The conversation so far, in order, by item id.
        responses: The responses in progress, by the task that generates each.
    """

    def __init__(self, socket: web.WebSocketResponse, latency: VendorLatency) -> None:
        self.socket = socket
        self.latency = latency
        self.session: dict[str, Any] = {}
        self.items: dict[str, Item] = {}
        self.responses: dict[asyncio.Task[Any] | None, dict[str, Any]] = {}
        self._tasks: list[asyncio.Task[None]] = []
        # None means that the client has turned detection off, and commits turns itself.
        self._turn_detection: Mapping[str, Any] | None = {}
        # For each reply, its words and the first sample of each, so that it can be truncated.
        self._word_starts: dict[str, list[tuple[str, int]]] = {}

        # The utterance that the caller is speaking.
        self._lead_in = audio.silence(0)
        self._speech = audio.silence(0)
        self._quiet_samples = 0
        self._speech_id = ""
        self._is_speech_ignored = False

    @abstractmethod
    async def transcribe(self, pcm: Pcm) -> str:
        """Return the words in the caller's audio."""

    @abstractmethod
    def answer(self, options: Mapping[str, Any], /) -> SimulatedReply:
        """Choose the reply. `options` are those of `response.create`, if the client sent one."""

    @abstractmethod
    async def speak(self, text: str) -> Sequence[tuple[str, Pcm]]:
        """Return each word of `text`, including the space after it, and that word's audio."""

    @abstractmethod
    async def inject_fault(self, moment: Moment, seconds: float = 0) -> bool:
        """Act out any fault that is due. Return True if the step in progress must go no further.

        `seconds` is the length so far of the caller's speech, or of the reply's audio.
        """

    async def send(self, kind: str, **fields: Any) -> None:
        await send_event(self.socket, kind, **fields)

    async def open(self) -> None:
        """Greet a client that has just connected."""
        await self.send("session.created", session={"type": "realtime"})

    def close(self) -> None:
        """Stop all work for a client that has left."""
        for task in self._tasks:
            task.cancel()

    async def handle_event(self, event: Mapping[str, Any]) -> None:
        """Act on one of the client's events. An unknown event is ignored."""
        match event["type"]:
            case "session.update":
                await self._update_session(event["session"])
            case "input_audio_buffer.append":
                await self._append_audio(_decode_audio(event["audio"]))
            case "input_audio_buffer.commit":
                await self._commit_speech()
            case "input_audio_buffer.clear":
                self._speech = audio.silence(0)
            case "conversation.item.create":
                await self._create_item(event["item"], event.get("previous_item_id"))
            case "conversation.item.delete":
                self.items.pop(event["item_id"], None)
                await self.send("conversation.item.deleted", item_id=event["item_id"])
            case "conversation.item.truncate":
                self._truncate_item(event["item_id"], event["audio_end_ms"])
            case "response.create":
                self._start_response(event.get("response") or {})
            case "response.cancel":
                await self._cancel_response(event.get("response_id"))

    async def finish(self, task: asyncio.Task[Any] | None = None, **outcome: Any) -> None:
        """Send `response.done` for the response of `task`, or by default of the running task."""
        response = self.responses.pop(task or asyncio.current_task())
        await self.send("response.done", response=response | outcome)

    # The session and its items

    async def _update_session(self, changes: Mapping[str, Any]) -> None:
        self.session |= changes
        input_options = changes.get("audio", {}).get("input", {})
        self._turn_detection = input_options.get("turn_detection", self._turn_detection)
        await self.send("session.updated", session=self.session)

    async def _create_item(self, item: Item, previous_id: str | None) -> None:
        for part in item.get("content", ()):
            if encoded := part.pop("audio", None):
                part["transcript"] = await self.transcribe(_decode_audio(encoded))
        await self._insert_item({"id": shortuuid("item_"), **item}, previous_id)

    async def _insert_item(self, item: Item, previous_id: str | None = None) -> None:
        """Put an item after `previous_id`: first if that is `root`, and last if it is unknown."""
        ids = list(self.items)
        if previous_id == "root":
            position = 0
        elif previous_id in ids:
            position = ids.index(previous_id) + 1
        else:
            position = len(ids)

        items = list(self.items.values())
        items.insert(position, item)
        self.items = {each["id"]: each for each in items}

        previous_id = ids[position - 1] if position else None
        await self.send("conversation.item.added", previous_item_id=previous_id, item=item)

    def _truncate_item(self, item_id: str, audio_end_ms: float) -> None:
        """Cut a reply's transcript down to the words that had begun when playback stopped."""
        words = self._word_starts.get(item_id)
        if not words:
            return

        end_sample = audio_end_ms * RATE / 1000
        for part in self.items.get(item_id, {}).get("content", ()):
            part["transcript"] = "".join(word for word, start in words if start < end_sample)

    # The caller's speech

    async def _append_audio(self, pcm: Pcm) -> None:
        """Run turn detection on one chunk of the caller's audio."""
        is_loud = recognition.has_sound(pcm)
        if not self._speech.size:
            if not is_loud:
                # A word may begin too softly to count, so the last quiet chunk is kept.
                self._lead_in = pcm
                return
            await self._begin_speech()

        self._speech = audio.join([self._speech, pcm])
        self._quiet_samples = 0 if is_loud else self._quiet_samples + len(pcm)
        has_ended = self._quiet_samples >= TURN_SILENCE * RATE
        detection = self._turn_detection

        seconds = len(self._speech) / RATE
        if self._is_speech_ignored or await self.inject_fault("in_speech", seconds):
            if has_ended:
                self._speech = audio.silence(0)
            return

        if has_ended and detection is not None:
            await self.send(
                "input_audio_buffer.speech_stopped", item_id=self._speech_id, audio_end_ms=0
            )
            if await self._commit_speech() and detection.get("create_response", True):
                self._start_response({})

    async def _begin_speech(self) -> None:
        self._is_speech_ignored = await self.inject_fault("speech")
        self._speech_id = shortuuid("item_")
        if self._turn_detection is None or self._is_speech_ignored:
            return

        await self.send(
            "input_audio_buffer.speech_started", item_id=self._speech_id, audio_start_ms=0
        )
        if self._turn_detection.get("interrupt_response", True):
            await self._cancel_response()

    async def _commit_speech(self) -> bool:
        """Make the buffered speech a message. Return False if a fault stopped the turn there."""
        text = await self.transcribe(audio.join([self._lead_in, self._speech]))
        item_id = self._speech_id or shortuuid("item_")
        self._speech_id = ""
        self._lead_in = audio.silence(0)
        self._speech = audio.silence(0)

        part = {"type": "input_audio"}
        message = {"id": item_id, "type": "message", "role": "user", "content": [part]}
        await self.send("input_audio_buffer.committed", item_id=item_id)
        await self._insert_item(message)
        # The model knows the words at once, but the client gets the transcript later.
        part["transcript"] = text

        if await self.inject_fault("after_speech"):
            return False
        self._tasks.append(asyncio.create_task(self._send_transcript(item_id, text)))
        return True

    async def _send_transcript(self, item_id: str, text: str) -> None:
        await asyncio.sleep(self.latency.stt)
        kind = "conversation.item.input_audio_transcription.completed"
        await self.send(kind, item_id=item_id, content_index=0, transcript=text)

    # Responses

    def _start_response(self, options: Mapping[str, Any]) -> None:
        is_out_of_band = options.get("conversation") == "none"
        response: dict[str, Any] = {
            "id": shortuuid("resp_"),
            "conversation_id": None if is_out_of_band else "conversation",
            "metadata": options.get("metadata"),
            "output": [],
        }
        task = asyncio.create_task(self._generate(response, options, self.answer(options)))
        self._tasks.append(task)
        self.responses[task] = response

    async def _cancel_response(self, response_id: str | None = None) -> None:
        """Cancel the response with this id, or by default any that is not out of band."""
        for task, response in list(self.responses.items()):
            if response_id:
                is_target = response["id"] == response_id
            else:
                is_target = response["conversation_id"] is not None
            if task and is_target:
                task.cancel()
                await self.finish(task, status="cancelled")

    async def _generate(
        self, response: Mapping[str, Any], options: Mapping[str, Any], reply: SimulatedReply
    ) -> None:
        """Stream one response, from `response.created` to `response.done`."""
        latest_item = next(reversed(self.items.values()), {})
        follows_tool_result = "output" in latest_item
        if follows_tool_result and await self.inject_fault("after_tool"):
            return

        await self.send("response.created", response={**response, "status": "in_progress"})
        await asyncio.sleep(self.latency.realtime)
        if await self.inject_fault("response"):
            return

        output = _output_items(reply)
        for index, item in enumerate(output):
            item["id"] = shortuuid("item_")
            location = {"response_id": response["id"], "output_index": index}
            await self.send("response.output_item.added", item=item, **location)
            if response["conversation_id"]:
                await self._insert_item(item)

            if item["type"] == "message":
                is_complete = await self._stream_message(reply.text, item, options, location)
                if not is_complete:
                    return
            await self.send("response.output_item.done", item=item, **location)

        await self.finish(status="completed", output=output)

    async def _stream_message(
        self, text: str, item: Item, options: Mapping[str, Any], location: Mapping[str, Any]
    ) -> bool:
        """Send a message a word at a time. Return False if a fault cut it short."""
        location = {**location, "item_id": item["id"], "content_index": 0}
        modalities = options.get("output_modalities") or self.session.get("output_modalities")
        has_audio = modalities != ["text"]
        if has_audio:
            part_type = "audio"
            text_field = "transcript"
            text_events = "response.output_audio_transcript"
        else:
            part_type = "text"
            text_field = "text"
            text_events = "response.output_text"

        part = {"type": f"output_{part_type}", text_field: ""}
        item["content"].append(part)
        await self.send("response.content_part.added", part={"type": part_type}, **location)

        word_starts = self._word_starts.setdefault(item["id"], [])
        samples = 0
        for word, pcm in await self.speak(text):
            if await self.inject_fault("in_reply", samples / RATE):
                return False

            part[text_field] += word
            word_starts.append((word, samples))
            samples += len(pcm)
            await self.send(f"{text_events}.delta", delta=word, **location)
            if has_audio:
                encoded = base64.b64encode(pcm.tobytes()).decode()
                await self.send("response.output_audio.delta", delta=encoded, **location)
            await asyncio.sleep(self.latency.per_word)

        if has_audio:
            await self.send("response.output_audio.done", **location)
        await self.send(f"{text_events}.done", **{text_field: text}, **location)
        return True


async def send_event(socket: web.WebSocketResponse, kind: str, **fields: Any) -> None:
    """Send one of the protocol's server events. Nothing happens if the client has gone."""
    with suppress(ConnectionError):
        await socket.send_json({"type": kind, "event_id": shortuuid("event_"), **fields})


def text_of(item: Mapping[str, Any]) -> str:
    """Return what a message says, or what a tool returned."""
    parts = [part.get("text") or part.get("transcript") or "" for part in item.get("content", ())]
    return item.get("output") or " ".join(parts).strip()


def _output_items(reply: SimulatedReply) -> list[Item]:
    """Return a reply's items: an empty message if it has text, and then its tool calls."""
    items: list[Item] = []
    if reply.text:
        items.append({"type": "message", "role": "assistant", "content": []})
    for call in reply.tool_calls:
        items.append({"type": "function_call", "call_id": shortuuid("call_"), **asdict(call)})
    return items


def _decode_audio(encoded: str) -> Pcm:
    return np.frombuffer(base64.b64decode(encoded), np.int16)
