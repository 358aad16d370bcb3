"""OpenAI's Realtime websocket, as a model that converses and as a voice that reads aloud.

Its events follow the SDK's types. Its turn detection (0.5 s of quiet) and its timings are made up.
"""

import asyncio
import base64
import contextlib
import difflib
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from livekit.agents.utils import shortuuid
from openai.types import realtime as sdk

from support.wire.mocks import tones
from support.wire.mocks.llm import openai_error
from support.wire.mocks.server import accept, received

RATE = 24000
TURN_SILENCE = 0.5
VOICES = ("alloy", "ash", "ballad", "cedar", "coral", "echo", "marin", "sage", "shimmer", "verse")
BOOK = object()
"""The answer that is a call of the tool `book`."""


def think(history):
    """The answer to a history of (role, text), with the roles user, assistant and tool.

    It echoes the caller, books when asked to, and goes on from where a cut answer stopped. Only
    plain lower-case words count as the caller's, so a request for the rest may take any form.
    """
    turns = [n for n, (role, text) in enumerate(history) if role == "user" and _is_spoken(text)]
    if not turns:
        return "You said nothing."
    question, since = history[turns[-1]][1].strip(), history[turns[-1] :]
    if results := [text for role, text in since if role == "tool"]:
        answer = f"Your table is {results[-1]}."
    elif "book" in question:
        return BOOK
    elif "recap" in question:
        bookings = sum(role == "tool" for role, _ in history)
        answer = f"First was {history[turns[0]][1].strip()} with {bookings} booked."
    else:
        answer = f"You said {question}."
    said = sum(len(text.split()) for role, text in since if role == "assistant")
    return " ".join(answer.split()[said:]) or answer


def _is_spoken(text):
    return re.fullmatch(r"[a-z ]+", text)


@dataclass(frozen=True)
class Fault:
    """At each such moment, a connection does `act` instead of going on."""

    moment: Literal["audio", "in_speech", "after_speech", "response", "in_reply", "after_tool"]
    act: Callable[["Connection"], Awaitable[None]]


async def drop(connection):
    """Closes the socket."""
    await connection.socket.close()


async def do_nothing(connection):
    """Leaves the socket open, and reports no error."""


async def fail_the_response(connection):
    """Ends the response with a server error."""
    details = {"type": "failed", "error": {"type": "server_error", "code": None}}
    await connection.finish(status="failed", status_details=details)


async def run_out_of_credit(connection):
    """Sends the error that the plugin takes as fatal."""
    code = "insufficient_quota"
    await connection.send("error", error={"type": code, "code": code, "message": "No quota left."})


class Model:
    """A speech-to-speech model. `fault` may be set in the middle of a call.

    Attributes:
        answers: The text of each response that it began to say.
        mistakes: What clients sent that the protocol does not allow.
    """

    def __init__(self, *, key=None):
        self.key, self.fault = key, None
        self.answers, self.mistakes = [], []

    async def __call__(self, request):
        if request.path != "/v1/realtime" or "model" not in request.query:
            problem = "This model runs only on /v1/realtime."
            return await openai_error(404, "model_not_found", problem)(request)
        if self.key and request.headers.get("Authorization") != f"Bearer {self.key}":
            return await openai_error(401, "invalid_api_key")(request)
        await asyncio.sleep(0.2)
        connection = Connection(self, await accept(request))
        try:
            await connection.send("session.created", session={"type": "realtime"})
            async for message in received(request, connection.socket):
                await connection.take(message)
        finally:
            for task in connection.tasks:
                task.cancel()
        return connection.socket

    def answer(self, connection, asked):
        """The text of a response, or `BOOK`."""
        return think(connection.history)


class Voice(Model):
    """The same model, asked to read parts of `script` aloud. `reword` is what it says instead.

    It finds the text wherever the protocol lets a client put it, however it is wrapped: in the
    response's input or instructions, in the newest item, or in the session's instructions.
    """

    def __init__(self, script, *, reword=lambda text: text, key=None):
        super().__init__(key=key)
        self.script, self.reword = script, reword

    def answer(self, connection, asked):
        given = [connection.items.get(item.get("id"), item) for item in asked.get("input") or ()]
        if asked.get("input") is None:
            given = list(connection.items.values())[-1:]
        instructions = asked.get("instructions") or connection.session.get("instructions") or ""
        passages = [self._passage_in(text) for text in (*map(_text_of, given), instructions)]
        passage = max(passages, key=len)
        return self.reword(" ".join(passage)) if passage else "What would you like me to read?"

    def _passage_in(self, text):
        script = self.script.split()
        ours = [re.sub(r"[^\w']", "", word.lower()) for word in script]
        theirs = re.findall(r"\w+(?:'\w+)?", text.lower().replace("\\n", " "))
        match = difflib.SequenceMatcher(None, ours, theirs, autojunk=False).find_longest_match()
        return script[match.a : match.a + match.size]


class Reader(Model):
    """The same model, which says `reword` of whatever a response's input holds."""

    def __init__(self, reword=lambda text: text, *, key=None):
        super().__init__(key=key)
        self.reword = reword

    def answer(self, connection, asked):
        return self.reword(" ".join(map(_text_of, asked["input"])))


def _text_of(item):
    parts = [part.get("text") or part.get("transcript") or "" for part in item.get("content", ())]
    return item.get("output") or " ".join(parts).strip()


class Connection:
    """One socket, with its session and its conversation."""

    def __init__(self, model, socket):
        self.model, self.socket = model, socket
        self.session, self.turn_detection, self.items = {}, {}, {}
        self.tasks, self.responses = [], {}
        self.audio, self.quiet, self.item_id = b"", 0.0, None

    @property
    def history(self):
        return [
            ("tool" if "output" in item else item.get("role"), _text_of(item))
            for item in self.items.values()
        ]

    async def send(self, kind, **fields):
        with contextlib.suppress(ConnectionError):
            await self.socket.send_json({"type": kind, "event_id": shortuuid("event_"), **fields})

    async def take(self, event):
        """Acts on one of the client's events."""
        kind = event.get("type")
        if mistake := _mistake_in(event) or self._clash(event):
            self.model.mistakes.append(mistake)
            error = {"type": "invalid_request_error", "code": "invalid_value", "message": mistake}
            await self.send("error", error={**error, "event_id": event.get("event_id")})
        elif kind == "session.update":
            self.session |= event["session"]
            hearing = event["session"].get("audio", {}).get("input", {})
            self.turn_detection = hearing.get("turn_detection", self.turn_detection)
            await self.send("session.updated", session=self.session)
        elif kind == "input_audio_buffer.append":
            await self._hear(base64.b64decode(event["audio"]))
        elif kind == "input_audio_buffer.commit":
            await self._commit()
        elif kind == "input_audio_buffer.clear":
            self.audio = b""
        elif kind == "conversation.item.create":
            await self._create(event["item"], event.get("previous_item_id"))
        elif kind == "conversation.item.delete":
            self.items.pop(event["item_id"], None)
            await self.send("conversation.item.deleted", item_id=event["item_id"])
        elif kind == "conversation.item.truncate" and event["item_id"] in self.items:
            part = self.items[event["item_id"]]["content"][0]
            count = round(event["audio_end_ms"] / 1000 / tones.WORD_SECONDS)
            part["transcript"] = " ".join(part.get("transcript", "").split()[:count])
        elif kind == "response.create":
            self._respond(event.get("response") or {})
        elif kind == "response.cancel":
            await self._cancel(event.get("response_id"))

    async def finish(self, task=None, **outcome):
        """Ends a response: by default, that of the running task."""
        response = self.responses.pop(task or asyncio.current_task())
        await self.send("response.done", response=response | outcome)

    def _clash(self, event):
        aside = (event.get("response") or {}).get("conversation") == "none"
        busy = any(response["conversation_id"] for response in self.responses.values())
        if event["type"] == "response.create" and busy and not aside:
            return "the conversation already has an active response"
        return None

    async def _fails(self, moment):
        fault = self.model.fault
        if fault and fault.moment == moment:
            await fault.act(self)
            return True
        return False

    async def _add(self, item, after=None):
        ids = list(self.items)
        place = 0 if after == "root" else ids.index(after) + 1 if after in ids else len(ids)
        items = [*self.items.values()]
        self.items = {each["id"]: each for each in (*items[:place], item, *items[place:])}
        previous = ids[place - 1] if place else None
        await self.send("conversation.item.added", previous_item_id=previous, item=item)

    async def _create(self, item, after):
        item = {"id": shortuuid("item_"), **item}
        for part in item.get("content", ()):
            if audio := part.pop("audio", None):
                part["transcript"] = tones.text_of(await tones.hear(base64.b64decode(audio), RATE))
        await self._add(item, after)

    async def _hear(self, pcm):
        if await self._fails("audio"):
            return
        loud, detects_turns = tones.is_loud(pcm), self.turn_detection is not None
        if loud and not self.audio and detects_turns:
            self.item_id = shortuuid("item_")
            started = {"item_id": self.item_id, "audio_start_ms": 0}
            await self.send("input_audio_buffer.speech_started", **started)
            if self.turn_detection.get("interrupt_response", True):
                await self._cancel()
        if loud or self.audio:
            self.audio += pcm
        self.quiet = 0.0 if loud else self.quiet + tones.seconds_of(pcm, RATE)
        if tones.seconds_of(self.audio, RATE) >= 0.8 and await self._fails("in_speech"):
            return
        if self.audio and self.quiet >= TURN_SILENCE and detects_turns:
            stopped = {"item_id": self.item_id, "audio_end_ms": 0}
            await self.send("input_audio_buffer.speech_stopped", **stopped)
            if await self._commit() and self.turn_detection.get("create_response", True):
                self._respond({})

    async def _commit(self):
        text = tones.text_of(await tones.hear(self.audio, RATE))
        item_id, self.item_id, self.audio = self.item_id or shortuuid("item_"), None, b""
        part = {"type": "input_audio"}
        await self.send("input_audio_buffer.committed", item_id=item_id)
        await self._add({"id": item_id, "type": "message", "role": "user", "content": [part]})
        part["transcript"] = text
        if await self._fails("after_speech"):
            return False
        self.tasks.append(asyncio.create_task(self._transcribe(item_id, text)))
        return True

    async def _transcribe(self, item_id, text):
        await asyncio.sleep(0.15)
        kind = "conversation.item.input_audio_transcription.completed"
        await self.send(kind, item_id=item_id, content_index=0, transcript=text)

    async def _cancel(self, response_id=None):
        for task, response in list(self.responses.items()):
            if response["id"] == response_id or (not response_id and response["conversation_id"]):
                task.cancel()
                await self.finish(task, status="cancelled")

    def _respond(self, asked):
        response = {
            "id": shortuuid("resp_"),
            "conversation_id": None if asked.get("conversation") == "none" else "conversation",
            "metadata": asked.get("metadata"),
            "output": [],
        }
        task = asyncio.create_task(self._generate(response, asked, self.model.answer(self, asked)))
        self.tasks.append(task)
        self.responses[task] = response

    async def _generate(self, response, asked, answer):
        if self.items and self.history[-1][0] == "tool" and await self._fails("after_tool"):
            return
        await self.send("response.created", response={**response, "status": "in_progress"})
        await asyncio.sleep(0.3)
        if await self._fails("response"):
            return
        item = {"id": shortuuid("item_"), "type": "message", "role": "assistant", "content": []}
        if answer is BOOK:
            call = {"call_id": shortuuid("call_"), "name": "book", "arguments": "{}"}
            item = {"id": item["id"], "type": "function_call", **call}
        where = {"response_id": response["id"], "output_index": 0}
        await self.send("response.output_item.added", item=item, **where)
        if response["conversation_id"]:
            await self._add(item)
        if answer is not BOOK and not await self._say(answer, item, asked, where):
            return
        await self.send("response.output_item.done", item=item, **where)
        await self.finish(status="completed", output=[item])

    async def _say(self, text, item, asked, where):
        where = {**where, "item_id": item["id"], "content_index": 0}
        modalities = asked.get("output_modalities") or self.session.get("output_modalities")
        aloud = modalities != ["text"]
        stream = "response.output_audio_transcript" if aloud else "response.output_text"
        part = {"type": "output_audio" if aloud else "output_text"}
        name = "transcript" if aloud else "text"
        item["content"].append(part)
        self.model.answers.append(text)
        added = {"type": "audio" if aloud else "text"}
        await self.send("response.content_part.added", part=added, **where)
        for count, word in enumerate(re.findall(r"\S+\s*", text)):
            if count == 3 and await self._fails("in_reply"):
                return False
            pcm = await tones.speak(word.strip(), RATE)
            part[name] = part.get(name, "") + word
            await self.send(f"{stream}.delta", delta=word, **where)
            if aloud:
                audio = base64.b64encode(pcm).decode()
                await self.send("response.output_audio.delta", delta=audio, **where)
            await asyncio.sleep(0.05)
        if aloud:
            await self.send("response.output_audio.done", **where)
        await self.send(f"{stream}.done", **{name: text}, **where)
        return True


CLIENT_EVENTS = (
    *(f"conversation.item.{verb}" for verb in ("create", "delete", "retrieve", "truncate")),
    *(f"input_audio_buffer.{verb}" for verb in ("append", "clear", "commit")),
    *("response.cancel", "response.create", "session.update"),
)


def _mistake_in(event):
    """What is wrong with a client's event, if anything."""
    kind = event.get("type")
    if kind not in CLIENT_EVENTS:
        return f"unknown event {kind}"
    if kind == "conversation.item.create":
        return _mistake_in_item(event["item"])
    if kind == "session.update":
        if event.get("session", {}).get("type") != "realtime":
            return 'session.type must be "realtime"'
        return _mistake_in_options(event["session"], sdk.RealtimeSessionCreateRequest)
    if kind == "response.create":
        return _mistake_in_options(event.get("response") or {}, sdk.RealtimeResponseCreateParams)
    return None


def _mistake_in_options(options, declared):
    output = (options.get("audio") or {}).get("output") or {}
    audio_format = output.get("format") or {"type": "audio/pcm"}
    if unknown := options.keys() - declared.model_fields.keys():
        return f"unknown parameters {sorted(unknown)}"
    if options.get("output_modalities") not in (None, ["audio"], ["text"]):
        return 'output_modalities must be ["audio"] or ["text"]'
    if (output.get("voice") or "ash") not in VOICES:
        return f"unknown voice {output['voice']}"
    if audio_format not in ({"type": "audio/pcm"}, {"type": "audio/pcm", "rate": RATE}):
        return "this mock speaks only audio/pcm at 24000"
    if not all(isinstance(value, str) for value in (options.get("metadata") or {}).values()):
        return "metadata values must be strings"
    return next(filter(None, map(_mistake_in_item, options.get("input") or ())), None)


def _mistake_in_item(item):
    if item.get("type") in ("function_call", "function_call_output", "item_reference"):
        return None
    if item.get("type") != "message" or not isinstance(item.get("content"), list):
        return "an item needs a type, and a message needs a list of content"
    prefix = "output_" if item.get("role") == "assistant" else "input_"
    if not all(part.get("type", "").startswith(prefix) for part in item["content"]):
        return f"the content types of a {item.get('role')} message begin with {prefix}"
    return None
