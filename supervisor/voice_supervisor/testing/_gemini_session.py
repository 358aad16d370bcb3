"""The session of `FakeRealtime(like="gemini")`, which imitates LiveKit's Gemini Live plugin."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from livekit.agents import llm, utils

from voice_supervisor._base.generation import GenerationWriter
from voice_supervisor._base.tasks import now
from voice_supervisor._faults.latency import sample_latency

from ._fake_llm import ReplyChunk
from ._fake_session import FakeResponse, FakeSession, FakeTurn, to_function_call


class GeminiSession(FakeSession):
    """A fake session that behaves as Google's plugin and server do.

    The server does not say when the caller starts or stops speaking. The plugin makes those events
    up around each reply: `input_speech_started` as an unasked reply begins, and
    `input_speech_stopped` with the caller's final transcript as a reply ends. A reply lasts for as
    long as the server expects its audio to play.

    The server's conversation only grows, since the client cannot remove or truncate a message. The
    server knows only of the tool calls that it made itself, and answers their results unasked.
    """

    def __init__(self, model: Any, *, detects_turns: bool) -> None:
        super().__init__(model, detects_turns=detects_turns)
        self._server_items: list[llm.ChatItem] = []
        self._awaited_call_ids: set[str] = set()
        """The tool calls that have no result yet. The server replies once it has them all."""
        self._unreported_turns: list[FakeTurn] = []
        """The turns of which the client has had no transcript. The next reply brings one."""
        self._interim_turn: FakeTurn | None = None
        """The turn whose transcript came with the present reply, and is final when that ends."""

    async def update_chat_ctx(self, chat_ctx: llm.ChatContext) -> None:
        given = chat_ctx.copy(
            exclude_handoff=True,
            exclude_instructions=True,
            exclude_empty_message=True,
            exclude_config_update=True,
        )
        old_ids = {item.id for item in self._items}
        new_items = [item for item in given.items if item.id not in old_ids]
        self._items = list(given.items)
        self._send_to_server(lambda: self._receive_items(new_items))

    def commit_audio(self) -> None:
        """Do nothing. If the client takes the turns, `generate_reply` ends each one."""

    def clear_audio(self) -> None:
        """Do nothing, since the server cannot discard audio."""

    def interrupt(self) -> None:
        """Stop a reply by reporting speech, which works only if the client takes the turns."""
        if self._is_generating:
            self.start_user_activity()

    def start_user_activity(self) -> None:
        if not self.capabilities.turn_detection:
            self._send_to_server(self._on_speech_started)

    def truncate(self, **_: Any) -> None:
        """Do nothing, since the server cannot truncate a message."""

    @property
    def _is_generating(self) -> bool:
        """Whether a response is under way, and the client has been told of it."""
        return bool(self._response and self._response.generation)

    def _server_conversation(self) -> list[llm.ChatItem]:
        return list(self._server_items)

    def _receive_items(self, items: list[llm.ChatItem]) -> None:
        """Take the client's messages and tool results, and reply if no more results are due."""
        own_call_ids = {item.call_id for item in self._server_items if item.type == "function_call"}
        was_awaiting_results = bool(self._awaited_call_ids)

        for item in items:
            if item.type == "message":
                self._server_items.append(item)
            elif item.type == "function_call_output" and item.call_id in own_call_ids:
                self._server_items.append(item)
                self._awaited_call_ids.discard(item.call_id)

        if was_awaiting_results and not self._awaited_call_ids:
            self._start_response(FakeResponse(), may_call_tools=self._may_call_tools)

    def _on_speech_started(self) -> None:
        self._awaited_call_ids.clear()
        if self._is_generating:
            self.emit("input_speech_started", llm.InputSpeechStartedEvent())
        self._end_response()

    def _on_turn_ended(self, turn: FakeTurn) -> None:
        self._server_items.append(llm.ChatMessage(id=turn.id, role="user", content=[turn.text]))
        if self.capabilities.turn_detection:
            self._start_response(FakeResponse(), may_call_tools=self._may_call_tools)
        if turn.text and self._model_options.transcript_latency is not None:
            self._unreported_turns.append(turn)

    def _on_reply_requested(
        self, response: FakeResponse, instructions: str, *, may_call_tools: bool
    ) -> None:
        if not self.capabilities.turn_detection:
            self._end_turn()
        self._start_response(response, instructions, may_call_tools=may_call_tools)

    async def _stream_response(self, response: FakeResponse, chunks: Sequence[ReplyChunk]) -> None:
        await self._wait_for_first_output(response)

        for chunk in chunks:
            if isinstance(chunk, str):
                generation = self._open_generation(response)
                await self._say(response, generation.messages[0], chunk)

        # Tool calls follow all the words, wherever the script has them.
        calls = [to_function_call(chunk) for chunk in chunks if not isinstance(chunk, str)]
        if calls:
            for call in calls:
                self._open_generation(response).calls.send_nowait(call)
            self._awaited_call_ids = {call.call_id for call in calls}
        elif response.generation:
            response.generation.messages[0].end()
            await asyncio.sleep(response.plays_until - now())
        elif response.request:
            # The server has sent nothing. The real plugin gives up too, though a little later.
            response.request.set_exception(llm.RealtimeError("generate_reply timed out"))

        self._end_response()
        self._server_items += calls

    async def _wait_for_first_output(self, response: FakeResponse) -> None:
        """Wait for the model's latency, and meanwhile send any transcript that is owed."""
        seconds_left = sample_latency(self._model_options.latency)
        if self._unreported_turns:
            transcript_delay = min(
                seconds_left, sample_latency(self._model_options.transcript_latency or 0)
            )
            await asyncio.sleep(transcript_delay)
            seconds_left -= transcript_delay
            self._open_generation(response)
        await asyncio.sleep(seconds_left)

    def _open_generation(self, response: FakeResponse) -> GenerationWriter:
        """Return the response's generation, and announce it if the client has yet to hear of it.

        The plugin learns of a reply from the caller's transcript or the model's output, whichever
        comes first.
        """
        if response.generation:
            return response.generation

        # The plugin cannot tell what a reply answers, and gives it to any request that is waiting.
        waiting = (request for request in self._pending_requests if not request.done())
        response.request = next(waiting, None)

        generation = GenerationWriter(response.id, user_initiated=bool(response.request))
        self._add_message(generation, response.id)
        if not response.request:
            self.emit("input_speech_started", llm.InputSpeechStartedEvent())
        self._announce_generation(response, generation)
        if self._unreported_turns:
            self._emit_interim_transcript()
        return generation

    def _emit_interim_transcript(self) -> None:
        """Report all the unreported turns as one, with an id and a time of the plugin's own."""
        merged = self._unreported_turns[0]
        merged.sounds = [sound for turn in self._unreported_turns for sound in turn.sounds]
        merged.id = utils.shortuuid("item_")
        merged.started_at = time.time()

        self._unreported_turns = []
        self._interim_turn = merged
        self._emit_transcript(merged, is_final=False)

    def _on_response_ended(self, response: FakeResponse) -> None:
        if not response.generation:
            return

        self.emit("input_speech_stopped", llm.InputSpeechStoppedEvent(False))
        turn = self._interim_turn
        if turn:
            self._interim_turn = None
            self._emit_transcript(turn, is_final=True)
            self._items.append(llm.ChatMessage(id=turn.id, role="user", content=[turn.text]))

        if response.text:
            message = llm.ChatMessage(id=response.id, role="assistant", content=[response.text])
            self._items.append(message)
            self._server_items.append(message)
