"""Where LiveKit's plugins for OpenAI Realtime and Gemini Live differ, and so the fake does too."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from livekit.agents import NOT_GIVEN, APIError, NotGivenOr, llm, utils
from livekit.agents.voice.generation import remove_instructions

from voice_supervisor._base.generation import GenerationWriter, Modalities
from voice_supervisor._base.tasks import now
from voice_supervisor._faults.latency import draw

from . import _tones
from ._realtime_session import FakeSession, FakeTurn, Response
from ._words import pieces

Chunks = Sequence[str | llm.FunctionToolCall]


def _function_call(chunk: llm.FunctionToolCall) -> llm.FunctionCall:
    return llm.FunctionCall(call_id=chunk.call_id, name=chunk.name, arguments=chunk.arguments)


class OpenAISession(FakeSession):
    def __init__(self, model: Any, *, takes_turns: bool) -> None:
        super().__init__(model, takes_turns=takes_turns)
        self._spoken: dict[str, str] = {}
        """The words of the messages that the server holds as audio."""

    async def update_chat_ctx(self, chat_ctx: llm.ChatContext) -> None:
        given = chat_ctx.copy(exclude_handoff=True, exclude_config_update=True)
        remove_instructions(given)
        known = {item.id: item for item in self._items}
        calls = {item.call_id for item in given.items if item.type == "function_call"}
        self._items = []
        for item in given.items:
            old = known.get(item.id)
            if old and (old.type != "message" or not old.content or _text(old) == _text(item)):
                self._items.append(old)
            elif item.type == "function_call_output" and item.call_id not in calls:
                continue  # the server rejects it, which the plugin only logs
            elif item.type != "message" or item.content:
                self._spoken.pop(item.id, None)
                self._add(item.model_copy())
        await asyncio.sleep(0)

    def commit_audio(self) -> None:
        self._send(self._end_turn)

    def clear_audio(self) -> None:
        self._send(lambda: setattr(self, "_turn", None))

    def interrupt(self) -> None:
        if self._response or self._asked:
            self._send(self._end_response)

    def truncate(
        self,
        *,
        message_id: str,
        modalities: Modalities,
        audio_end_ms: int,
        audio_transcript: NotGivenOr[str] = NOT_GIVEN,
    ) -> None:
        def cut() -> None:
            if "audio" not in modalities:
                self._spoken[message_id] = audio_transcript or ""
            elif audio_end_ms > 0:
                played = round(audio_end_ms / 1000 / _tones.WORD_SECONDS)
                self._spoken[message_id] = "".join(
                    pieces(self._spoken.get(message_id, ""))[:played]
                )
            else:
                self._items = [item for item in self._items if item.id != message_id]

        self._send(cut)

    def _conversation(self) -> list[llm.ChatItem]:
        return [
            item.model_copy(update={"content": [self._spoken[item.id]]})
            if item.id in self._spoken
            else item
            for item in self._items
        ]

    def _add(self, item: llm.ChatItem) -> None:
        previous = self._items[-1].id if self._items else None
        self._items.append(item)
        self._send(lambda: self.emit("remote_item_added", llm.RemoteItemAddedEvent(previous, item)))

    def _on_speech(self) -> None:
        self.emit("input_speech_started", llm.InputSpeechStartedEvent())
        self._end_response()

    def _on_turn(self, turn: FakeTurn) -> None:
        latency = self._script.transcript_latency
        if self.capabilities.turn_detection:
            self.emit("input_speech_stopped", llm.InputSpeechStoppedEvent(latency is not None))
        self._spoken[turn.id] = turn.text
        self._add(item := llm.ChatMessage(id=turn.id, role="user", content=[]))
        if latency is not None:
            self._tasks.spawn(self._transcribe_later(turn, item, draw(latency)))
        if self.capabilities.turn_detection:
            self._start(Response(), "", tools=self._tool_choice != "none")

    async def _transcribe_later(
        self, turn: FakeTurn, item: llm.ChatMessage, seconds: float
    ) -> None:
        await asyncio.sleep(seconds)
        if turn.text:
            self._transcribe(turn, final=False)
        item.content.append(turn.text)
        self._transcribe(turn, final=True)

    def _on_request(self, response: Response, instructions: str, *, tools: bool) -> None:
        if not self._response:
            self._start(response, instructions, tools=tools)
            return
        code = "conversation_already_has_active_response"
        assert response.asked
        response.asked.set_exception(llm.RealtimeError("A response is in progress.", code=code))
        error = APIError("the model returned an error", body={"code": code})
        label = self.realtime_model.label
        self.emit(
            "error",
            llm.RealtimeModelError(
                timestamp=time.time(), label=label, error=error, recoverable=True
            ),
        )

    def _start(self, response: Response, instructions: str, *, tools: bool) -> None:
        self._respond(response, instructions, tools=tools)
        self._announce(response, GenerationWriter(response.id, user_initiated=bool(response.asked)))

    async def _answer(self, response: Response, chunks: Chunks) -> None:
        await asyncio.sleep(draw(self._script.latency))
        generation = response.generation
        assert generation
        for chunk in chunks:
            if not isinstance(chunk, str):
                self._add(call := _function_call(chunk))
                generation.calls.send_nowait(call.model_copy())
                continue
            if not generation.messages:
                self._add(item := llm.ChatMessage(role="assistant", content=[]))
                self._add_message(generation, item.id)
            self._spoken[generation.messages[0].id] = response.text + chunk
            await self._say(response, generation.messages[0], chunk)
        self._end_response()

    def _on_end(self, response: Response) -> None:
        said = {m.id for m in response.generation.messages} if response.generation else set()
        for item in self._items:
            if item.type == "message" and item.id in said:
                item.content.append(response.text)


class GeminiSession(FakeSession):
    """The server says nothing of the caller's speech. The plugin makes those events up around
    each reply, which lasts for as long as the server expects it to play."""

    def __init__(self, model: Any, *, takes_turns: bool) -> None:
        super().__init__(model, takes_turns=takes_turns)
        self._known: list[llm.ChatItem] = []
        self._awaited: set[str] = set()
        """The tool calls whose results it will answer."""
        self._untold: list[FakeTurn] = []
        self._told: FakeTurn | None = None

    async def update_chat_ctx(self, chat_ctx: llm.ChatContext) -> None:
        given = chat_ctx.copy(
            exclude_handoff=True,
            exclude_instructions=True,
            exclude_empty_message=True,
            exclude_config_update=True,
        )
        old = {item.id for item in self._items}
        self._items = list(given.items)
        self._send(lambda: self._learn([item for item in given.items if item.id not in old]))

    def _learn(self, items: list[llm.ChatItem]) -> None:
        calls = {item.call_id for item in self._known if item.type == "function_call"}
        waited = bool(self._awaited)
        for item in items:
            if item.type == "message":
                self._known.append(item)
            elif item.type == "function_call_output" and item.call_id in calls:
                self._known.append(item)
                self._awaited.discard(item.call_id)
        if waited and not self._awaited:
            self._respond(Response(), tools=self._tool_choice != "none")

    def commit_audio(self) -> None:
        pass

    def clear_audio(self) -> None:
        pass

    def interrupt(self) -> None:
        if self._response and self._response.generation:
            self.start_user_activity()

    def start_user_activity(self) -> None:
        if not self.capabilities.turn_detection:
            self._send(self._on_speech)

    def truncate(self, **_: Any) -> None:
        pass

    def _conversation(self) -> list[llm.ChatItem]:
        return list(self._known)

    def _on_speech(self) -> None:
        self._awaited.clear()
        if self._response and self._response.generation:
            self.emit("input_speech_started", llm.InputSpeechStartedEvent())
        self._end_response()

    def _on_turn(self, turn: FakeTurn) -> None:
        self._known.append(llm.ChatMessage(id=turn.id, role="user", content=[turn.text]))
        if self.capabilities.turn_detection:
            self._respond(Response(), tools=self._tool_choice != "none")
        if turn.text and self._script.transcript_latency is not None:
            self._untold.append(turn)

    def _on_request(self, response: Response, instructions: str, *, tools: bool) -> None:
        if not self.capabilities.turn_detection:
            self._end_turn()
        self._respond(response, instructions, tools=tools)

    async def _answer(self, response: Response, chunks: Chunks) -> None:
        latency = draw(self._script.latency)
        if self._untold:
            transcribed = min(latency, draw(self._script.transcript_latency or 0))
            await asyncio.sleep(transcribed)
            latency -= transcribed
            self._open(response)
        await asyncio.sleep(latency)
        for piece in (chunk for chunk in chunks if isinstance(chunk, str)):
            await self._say(response, self._open(response).messages[0], piece)
        if calls := [_function_call(chunk) for chunk in chunks if not isinstance(chunk, str)]:
            for call in calls:
                self._open(response).calls.send_nowait(call)
            self._awaited = {call.call_id for call in calls}
        elif response.generation:
            response.generation.messages[0].end()
            await asyncio.sleep(response.plays_until - now())
        elif response.asked:  # the plugin gives up, though a little later
            response.asked.set_exception(llm.RealtimeError("generate_reply timed out"))
        self._end_response()
        self._known += calls

    def _open(self, response: Response) -> GenerationWriter:
        """A reply begins with the first of its transcript or its output."""
        if response.generation:
            return response.generation
        response.asked = next((asked for asked in self._asked if not asked.done()), None)
        generation = GenerationWriter(response.id, user_initiated=bool(response.asked))
        self._add_message(generation, response.id)
        if not response.asked:
            self.emit("input_speech_started", llm.InputSpeechStartedEvent())
        self._announce(response, generation)
        if self._untold:
            turn = self._told = self._untold[0]
            turn.sounds = [sound for untold in self._untold for sound in untold.sounds]
            turn.id = utils.shortuuid("item_")
            turn.started_at = time.time()
            self._untold = []
            self._transcribe(turn, final=False)
        return generation

    def _on_end(self, response: Response) -> None:
        if not response.generation:
            return
        self.emit("input_speech_stopped", llm.InputSpeechStoppedEvent(False))
        if turn := self._told:
            self._told = None
            self._transcribe(turn, final=True)
            self._items.append(llm.ChatMessage(id=turn.id, role="user", content=[turn.text]))
        if response.text:
            said = llm.ChatMessage(id=response.id, role="assistant", content=[response.text])
            self._items.append(said)
            self._known.append(said)


def _text(item: llm.ChatItem) -> str | None:
    return item.text_content if item.type == "message" else None
