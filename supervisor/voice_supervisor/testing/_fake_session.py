"""The base class of `FakeRealtime`'s sessions, which listens to the caller and makes replies.

A session plays two parts: LiveKit's plugin, and the vendor's server behind it. The public methods
are the plugin's. Audio and requests reach the server through `_send_to_server`, which runs each on
the event loop's next step. The two parts may know the conversation differently: `chat_ctx` is the
plugin's copy, and `_server_conversation()` is what the model replies to. In the audio, each word is
encoded as tones, which `_tones` writes and reads.

The server has at most one turn and one response under way:

- A turn begins with loud audio. It ends after the model's `turn_wait` of silence, or when the
  client ends it.
- A response begins with `_start_response`, which ends any earlier one. It becomes visible to the
  client with `_announce_generation`. However it stops, it goes through `_end_response`.

`OpenAISession` and `GeminiSession` fill in the abstract methods, where the two vendors differ.
"""

import asyncio
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from livekit import rtc
from livekit.agents import NOT_GIVEN, NotGivenOr, llm, utils
from livekit.agents.metrics.base import Metadata, RealtimeModelMetrics

from voice_supervisor._base.audio import to_frame
from voice_supervisor._base.generation import GenerationWriter, MessageWriter
from voice_supervisor._base.tasks import Tasks, now
from voice_supervisor._faults.latency import Latency, sample_latency

from . import _tones
from ._fake_llm import Reply, ReplyChunk
from ._words import pieces

_OUTPUT_SAMPLE_RATE = 24000  # that of both vendors

GenerationFuture = asyncio.Future[llm.GenerationCreatedEvent]


class FakeRealtimeOptions(Protocol):
    """The attributes of `FakeRealtime` that a session reads, afresh each time that it needs one."""

    reply: Reply | Callable[[llm.ChatContext], Reply]
    latency: Latency
    turn_wait: Latency | None
    transcript_latency: Latency | None
    speed: float


@dataclass
class FakeTurn:
    """One turn of the caller's, as the fake server hears it."""

    endpointing: float
    """The seconds of silence that end this turn."""
    decoder: _tones.UtteranceDecoder
    id: str = field(default_factory=lambda: utils.shortuuid("item_"))
    started_at: float = field(default_factory=time.time)
    sounds: list[_tones.DecodedSound] = field(default_factory=list)
    """The words that have been decoded so far."""

    @property
    def text(self) -> str:
        return _tones.text_of(self.sounds)


@dataclass
class FakeResponse:
    """One reply of the fake server's, from when it is asked for until it ends."""

    request: GenerationFuture | None = None
    """The future that `generate_reply` returned, or None if the server replies unasked."""
    id: str = field(default_factory=lambda: utils.shortuuid("resp_"))
    created_at: float = field(default_factory=time.time)
    generation: GenerationWriter | None = None
    """The streams that carry it to the client. It is None until the response is announced."""
    task: asyncio.Task[None] | None = None
    """The task that streams it."""
    text: str = ""
    """The text that has been sent so far."""
    plays_until: float = 0.0
    """When the audio that has been sent would finish playing, on the event loop's clock."""


class FakeSession(llm.RealtimeSession[Any]):
    """One session of a `FakeRealtime`, whose docstring describes the attributes that tests read."""

    def __init__(self, model: Any, *, detects_turns: bool) -> None:
        super().__init__(model)
        self.instructions = ""
        self.heard: list[str] = []
        self.chats: list[llm.ChatContext] = []
        self.options: dict[str, Any] = {}
        self.closed = False

        self._model_options: FakeRealtimeOptions = model
        self._capabilities = replace(self.realtime_model.capabilities, turn_detection=detects_turns)
        self._tools = llm.ToolContext.empty()
        self._tool_choice: llm.ToolChoice | None = None
        self._items: list[llm.ChatItem] = []  # the plugin's copy of the conversation
        self._turn: FakeTurn | None = None
        self._response: FakeResponse | None = None
        self._pending_requests: list[GenerationFuture] = []
        self._tasks = Tasks()

    # Where the vendors differ

    @abstractmethod
    def _server_conversation(self) -> list[llm.ChatItem]:
        """Return a new list of the conversation as the server knows it."""

    @abstractmethod
    def _on_speech_started(self) -> None:
        """React to the start of the caller's speech."""

    @abstractmethod
    def _on_turn_ended(self, turn: FakeTurn) -> None:
        """Add the caller's turn to the conversation. Reply to it if the server detects turns."""

    @abstractmethod
    def _on_reply_requested(
        self, response: FakeResponse, instructions: str, *, may_call_tools: bool
    ) -> None:
        """Start or refuse the response that `generate_reply` asked for."""

    @abstractmethod
    async def _stream_response(self, response: FakeResponse, chunks: Sequence[ReplyChunk]) -> None:
        """Wait for the model's latency, send the words and tool calls, and end the response."""

    @abstractmethod
    def _on_response_ended(self, response: FakeResponse) -> None:
        """Add what was said to the conversation, whether or not the response was complete."""

    # The plugin

    @property
    def capabilities(self) -> llm.RealtimeCapabilities:
        return self._capabilities

    @property
    def chat_ctx(self) -> llm.ChatContext:
        return llm.ChatContext(list(self._items))

    @property
    def tools(self) -> llm.ToolContext:
        return self._tools.copy()

    async def update_instructions(self, instructions: str) -> None:
        self.instructions = instructions

    async def update_tools(self, tools: list[llm.Tool]) -> None:
        self._tools = llm.ToolContext(tools)

    def update_options(
        self, *, tool_choice: NotGivenOr[llm.ToolChoice | None] = NOT_GIVEN, **options: Any
    ) -> None:
        self.options |= options
        if utils.is_given(tool_choice):
            self._tool_choice = tool_choice

    def push_audio(self, frame: rtc.AudioFrame) -> None:
        self._send_to_server(lambda: self._process_audio(frame))

    def push_video(self, frame: rtc.VideoFrame) -> None:
        pass

    def generate_reply(
        self,
        *,
        instructions: NotGivenOr[str] = NOT_GIVEN,
        tool_choice: NotGivenOr[llm.ToolChoice] = NOT_GIVEN,
        tools: NotGivenOr[list[llm.Tool]] = NOT_GIVEN,
    ) -> GenerationFuture:
        """Ask for a reply. `tools` is ignored, so the script may call a tool that it leaves out."""
        request = GenerationFuture()
        response = FakeResponse(request)
        may_call_tools = (tool_choice or self._tool_choice) != "none"

        def on_arrival() -> None:
            if not request.done():  # The client may have cancelled it on the way.
                self._on_reply_requested(
                    response, instructions or "", may_call_tools=may_call_tools
                )

        def on_done(_: object) -> None:
            self._pending_requests.remove(request)
            if request.cancelled() and self._response is response:
                self._end_response()

        self._pending_requests.append(request)
        request.add_done_callback(on_done)
        self._send_to_server(on_arrival)
        return request

    async def aclose(self) -> None:
        self.closed = True
        self._end_response()
        for request in self._pending_requests:
            if not request.done():
                request.set_exception(llm.RealtimeError("realtime session closed"))
        await self._tasks.aclose()

    def _send_to_server(self, action: Callable[[], object]) -> None:
        """Run `action` after the sender has returned, and after every action sent before it."""
        asyncio.get_running_loop().call_soon(self._run_unless_closed, action)

    def _run_unless_closed(self, action: Callable[[], object]) -> None:
        if not self.closed:
            action()

    # The server: listening

    def _process_audio(self, frame: rtc.AudioFrame) -> None:
        for pcm, is_loud in _tones.steps(frame):
            if is_loud and not self._turn:
                self._start_turn(frame.sample_rate)
            turn = self._turn
            if not turn:
                continue

            turn.sounds += turn.decoder.add(pcm, is_loud=is_loud)
            is_over = not is_loud and turn.decoder.has_been_silent_for(turn.endpointing)
            if is_over and self.capabilities.turn_detection:
                self._end_turn()

    def _start_turn(self, sample_rate: int) -> None:
        endpointing = sample_latency(self._model_options.turn_wait or 0)
        self._turn = FakeTurn(endpointing, _tones.UtteranceDecoder(0, sample_rate))
        if self.capabilities.turn_detection:
            self._on_speech_started()

    def _end_turn(self) -> None:
        turn = self._turn
        if not turn:
            return

        self._turn = None
        turn.sounds += turn.decoder.remaining_words()
        self.heard.append(turn.text)
        self._on_turn_ended(turn)

    def _emit_transcript(self, turn: FakeTurn, *, is_final: bool) -> None:
        event = llm.InputTranscriptionCompleted(
            turn.id, turn.text, is_final, turn_started_at=turn.started_at
        )
        self.emit("input_audio_transcription_completed", event)

    # The server: replying

    @property
    def _may_call_tools(self) -> bool:
        """Whether a response that the server starts unasked may call tools."""
        return self._tool_choice != "none"

    def _start_response(
        self, response: FakeResponse, instructions: str = "", *, may_call_tools: bool
    ) -> None:
        """End any earlier response, work out the scripted reply, and start streaming it."""
        self._end_response()

        chat = llm.ChatContext(self._server_conversation())
        if self.instructions:
            chat.items.insert(0, llm.ChatMessage(role="system", content=[self.instructions]))
        if instructions:
            chat.items.append(llm.ChatMessage(role="system", content=[instructions]))
        self.chats.append(chat)

        script = self._model_options.reply
        reply = script(chat) if callable(script) else script
        chunks = _split_reply(reply, may_call_tools=may_call_tools)
        self._response = response
        response.task = self._tasks.spawn(self._stream_response(response, chunks))

    def _announce_generation(self, response: FakeResponse, generation: GenerationWriter) -> None:
        """Hand the response's streams to the client."""
        response.generation = generation
        if response.request and not response.request.done():
            response.request.set_result(generation.event)
        self.emit("generation_created", generation.event)

    def _add_message(self, generation: GenerationWriter, message_id: str) -> MessageWriter:
        has_audio = self.capabilities.audio_output
        return generation.add_message(message_id, ["audio", "text"] if has_audio else ["text"])

    async def _say(self, response: FakeResponse, message: MessageWriter, piece: str) -> None:
        """Send one word's text and audio, and wait for as long as the model takes over a word."""
        response.text += piece
        message.text.send_nowait(piece)

        if self.capabilities.audio_output:
            pcm = _tones.encode(piece, _OUTPUT_SAMPLE_RATE)
            if len(pcm):  # punctuation alone makes no sound
                message.audio.send_nowait(to_frame(pcm, _OUTPUT_SAMPLE_RATE))
                plays_from = max(response.plays_until, now())
                response.plays_until = plays_from + len(pcm) / _OUTPUT_SAMPLE_RATE

        await asyncio.sleep(_tones.WORD_SECONDS / self._model_options.speed)

    def _end_response(self) -> None:
        """End the response that is under way, if there is one, and close its streams."""
        response = self._response
        if not response:
            return

        self._response = None
        if response.task and response.task is not asyncio.current_task():
            response.task.cancel()
        self._on_response_ended(response)
        if response.generation:
            response.generation.end()
            self.emit("metrics_collected", self._metrics_of(response))

    def _metrics_of(self, response: FakeResponse) -> RealtimeModelMetrics:
        """Build the response's metrics, in which each chat item and each word is one token."""
        model = self.realtime_model
        input_tokens = len(self._items)
        output_tokens = len(pieces(response.text))
        return RealtimeModelMetrics(
            label=model.label,
            request_id=response.id,
            timestamp=response.created_at,
            duration=time.time() - response.created_at,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            total_tokens=input_tokens + output_tokens,
            input_token_details=RealtimeModelMetrics.InputTokenDetails(),
            output_token_details=RealtimeModelMetrics.OutputTokenDetails(),
            metadata=Metadata(model_name=model.model, model_provider=model.provider),
        )


def to_function_call(chunk: llm.FunctionToolCall) -> llm.FunctionCall:
    """Convert a scripted tool call to the chat item that a realtime model sends."""
    return llm.FunctionCall(call_id=chunk.call_id, name=chunk.name, arguments=chunk.arguments)


def _split_reply(reply: Reply, *, may_call_tools: bool) -> list[ReplyChunk]:
    """Split a scripted reply into single words, and its tool calls if they are allowed."""
    parts = [reply] if isinstance(reply, str) else reply
    chunks: list[ReplyChunk] = []
    for part in parts:
        if isinstance(part, str):
            chunks += pieces(part)
        elif may_call_tools:
            chunks.append(part)
    return chunks
