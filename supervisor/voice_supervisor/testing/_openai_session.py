"""The session of `FakeRealtime(like="openai")`, which imitates LiveKit's OpenAI Realtime plugin."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from livekit.agents import NOT_GIVEN, APIError, NotGivenOr, llm
from livekit.agents.voice.generation import remove_instructions

from voice_supervisor._base.generation import GenerationWriter, Modalities
from voice_supervisor._faults.latency import sample_latency

from . import _tones
from ._fake_llm import ReplyChunk
from ._fake_session import FakeResponse, FakeSession, FakeTurn, to_function_call
from ._words import pieces


class OpenAISession(FakeSession):
    """A fake session that behaves as OpenAI's plugin and server do.

    The server reports the caller's speech as it starts and stops, and sends its transcript some
    time later. It announces a response at once, before there is any output, and refuses to start
    a second while one is under way. The client may add, remove and truncate messages.

    The plugin and the server hold the same items. They differ only in the words of messages that
    were spoken: the server has those from the audio, while the plugin waits for a transcript.
    """

    def __init__(self, model: Any, *, detects_turns: bool) -> None:
        super().__init__(model, detects_turns=detects_turns)
        self._spoken_text: dict[str, str] = {}
        """The words of each message that the server holds as audio, by the message's id."""

    async def update_chat_ctx(self, chat_ctx: llm.ChatContext) -> None:
        given = chat_ctx.copy(exclude_handoff=True, exclude_config_update=True)
        remove_instructions(given)
        old_items = {item.id: item for item in self._items}
        call_ids = {item.call_id for item in given.items if item.type == "function_call"}

        self._items = []
        for item in given.items:
            old = old_items.get(item.id)
            if old and not _needs_replacing(old, item):
                self._items.append(old)
            elif _can_be_added(item, call_ids):
                self._spoken_text.pop(item.id, None)
                self._add_item(item.model_copy())

        await asyncio.sleep(0)  # The real plugin waits for the server to confirm the new items.

    def commit_audio(self) -> None:
        self._send_to_server(self._end_turn)

    def clear_audio(self) -> None:
        self._send_to_server(self._discard_turn)

    def interrupt(self) -> None:
        if self._response or self._pending_requests:
            self._send_to_server(self._end_response)

    def truncate(
        self,
        *,
        message_id: str,
        modalities: Modalities,
        audio_end_ms: int,
        audio_transcript: NotGivenOr[str] = NOT_GIVEN,
    ) -> None:
        """Cut the server's copy of a message down to what was played. Remove it if nothing was."""

        def on_arrival() -> None:
            if "audio" not in modalities:
                self._spoken_text[message_id] = audio_transcript or ""
            elif audio_end_ms > 0:
                words = pieces(self._spoken_text.get(message_id, ""))
                played_count = round(audio_end_ms / 1000 / _tones.WORD_SECONDS)
                self._spoken_text[message_id] = "".join(words[:played_count])
            else:
                self._items = [item for item in self._items if item.id != message_id]

        self._send_to_server(on_arrival)

    def _server_conversation(self) -> list[llm.ChatItem]:
        return [self._with_spoken_text(item) for item in self._items]

    def _with_spoken_text(self, item: llm.ChatItem) -> llm.ChatItem:
        if item.id not in self._spoken_text:
            return item
        return item.model_copy(update={"content": [self._spoken_text[item.id]]})

    def _add_item(self, item: llm.ChatItem) -> None:
        """Append an item to the conversation, and have the server confirm it to the client."""
        previous_id = self._items[-1].id if self._items else None
        self._items.append(item)
        event = llm.RemoteItemAddedEvent(previous_id, item)
        self._send_to_server(lambda: self.emit("remote_item_added", event))

    def _discard_turn(self) -> None:
        self._turn = None

    def _on_speech_started(self) -> None:
        self.emit("input_speech_started", llm.InputSpeechStartedEvent())
        self._end_response()

    def _on_turn_ended(self, turn: FakeTurn) -> None:
        transcript_latency = self._model_options.transcript_latency
        if self.capabilities.turn_detection:
            will_transcribe = transcript_latency is not None
            self.emit("input_speech_stopped", llm.InputSpeechStoppedEvent(will_transcribe))

        self._spoken_text[turn.id] = turn.text
        message = llm.ChatMessage(id=turn.id, role="user", content=[])
        self._add_item(message)
        if transcript_latency is not None:
            self._tasks.spawn(
                self._transcribe_later(turn, message, sample_latency(transcript_latency))
            )

        if self.capabilities.turn_detection:
            self._start_and_announce(FakeResponse(), "", may_call_tools=self._may_call_tools)

    async def _transcribe_later(
        self, turn: FakeTurn, message: llm.ChatMessage, seconds: float
    ) -> None:
        await asyncio.sleep(seconds)
        if turn.text:
            self._emit_transcript(turn, is_final=False)
        message.content.append(turn.text)
        self._emit_transcript(turn, is_final=True)

    def _on_reply_requested(
        self, response: FakeResponse, instructions: str, *, may_call_tools: bool
    ) -> None:
        if self._response:
            self._refuse_second_response(response)
        else:
            self._start_and_announce(response, instructions, may_call_tools=may_call_tools)

    def _refuse_second_response(self, response: FakeResponse) -> None:
        code = "conversation_already_has_active_response"
        assert response.request
        response.request.set_exception(llm.RealtimeError("A response is in progress.", code=code))

        event = llm.RealtimeModelError(
            timestamp=time.time(),
            label=self.realtime_model.label,
            error=APIError("the model returned an error", body={"code": code}),
            recoverable=True,
        )
        self.emit("error", event)

    def _start_and_announce(
        self, response: FakeResponse, instructions: str, *, may_call_tools: bool
    ) -> None:
        self._start_response(response, instructions, may_call_tools=may_call_tools)
        generation = GenerationWriter(response.id, user_initiated=bool(response.request))
        self._announce_generation(response, generation)

    async def _stream_response(self, response: FakeResponse, chunks: Sequence[ReplyChunk]) -> None:
        await asyncio.sleep(sample_latency(self._model_options.latency))
        generation = response.generation
        assert generation

        for chunk in chunks:
            if not isinstance(chunk, str):
                call = to_function_call(chunk)
                self._add_item(call)
                generation.calls.send_nowait(call.model_copy())
                continue

            if not generation.messages:  # All the words go in one message, which the first opens.
                item = llm.ChatMessage(role="assistant", content=[])
                self._add_item(item)
                self._add_message(generation, item.id)
            message = generation.messages[0]
            self._spoken_text[message.id] = response.text + chunk
            await self._say(response, message, chunk)

        self._end_response()

    def _on_response_ended(self, response: FakeResponse) -> None:
        if not response.generation:
            return

        message_ids = {message.id for message in response.generation.messages}
        for item in self._items:
            if item.type == "message" and item.id in message_ids:
                item.content.append(response.text)


def _needs_replacing(old: llm.ChatItem, new: llm.ChatItem) -> bool:
    """Whether the client has changed a message's text. One with no transcript yet is left alone."""
    if old.type != "message" or not old.content:
        return False
    new_text = new.text_content if new.type == "message" else None
    return old.text_content != new_text


def _can_be_added(item: llm.ChatItem, call_ids: set[str]) -> bool:
    """Whether an item of the client's gets into a conversation that has these tool calls."""
    if item.type == "function_call_output":
        # The server rejects a result that has no call, and the plugin only logs that.
        return item.call_id in call_ids
    if item.type == "message":
        return bool(item.content)
    return True
