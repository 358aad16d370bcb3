"""What every session of the fake realtime model does: it listens, and makes replies."""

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
from voice_supervisor._faults.latency import Latency, draw

from . import _tones
from ._fake_llm import Reply
from ._words import pieces

_RATE = 24000


class Script(Protocol):
    reply: Reply | Callable[[llm.ChatContext], Reply]
    latency: Latency
    turn_wait: Latency | None
    transcript_latency: Latency | None
    speed: float


@dataclass
class FakeTurn:
    """Something that the caller said."""

    wait: float
    utterance: _tones.Utterance
    id: str = field(default_factory=lambda: utils.shortuuid("item_"))
    started_at: float = field(default_factory=time.time)
    sounds: list[_tones.DecodedSound] = field(default_factory=list)

    @property
    def text(self) -> str:
        return _tones.text_of(self.sounds)


@dataclass
class Response:
    asked: asyncio.Future[llm.GenerationCreatedEvent] | None = None
    id: str = field(default_factory=lambda: utils.shortuuid("resp_"))
    created_at: float = field(default_factory=time.time)
    generation: GenerationWriter | None = None
    task: asyncio.Task[None] | None = None
    text: str = ""
    plays_until: float = 0.0


class FakeSession(llm.RealtimeSession[Any]):
    """The plugin and its server in one. They know the conversation differently: `chat_ctx` is the
    plugin's copy, and `_conversation` what the model goes by."""

    def __init__(self, model: Any, *, takes_turns: bool) -> None:
        super().__init__(model)
        self.instructions = ""
        self.heard: list[str] = []
        self.chats: list[llm.ChatContext] = []
        self.options: dict[str, Any] = {}
        self.closed = False
        self._script: Script = model
        self._capabilities = replace(self.realtime_model.capabilities, turn_detection=takes_turns)
        self._tools = llm.ToolContext.empty()
        self._tool_choice: llm.ToolChoice | None = None
        self._items: list[llm.ChatItem] = []
        self._turn: FakeTurn | None = None
        self._response: Response | None = None
        self._asked: list[asyncio.Future[llm.GenerationCreatedEvent]] = []
        self._tasks = Tasks()

    @abstractmethod
    def _conversation(self) -> list[llm.ChatItem]: ...

    @abstractmethod
    def _on_speech(self) -> None: ...

    @abstractmethod
    def _on_turn(self, turn: FakeTurn) -> None: ...

    @abstractmethod
    def _on_request(self, response: Response, instructions: str, *, tools: bool) -> None: ...

    @abstractmethod
    async def _answer(self, response: Response, chunks: Sequence[Any]) -> None: ...

    @abstractmethod
    def _on_end(self, response: Response) -> None: ...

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
        self._send(lambda: self._hear(frame))

    def push_video(self, frame: rtc.VideoFrame) -> None:
        pass

    def generate_reply(
        self,
        *,
        instructions: NotGivenOr[str] = NOT_GIVEN,
        tool_choice: NotGivenOr[llm.ToolChoice] = NOT_GIVEN,
        tools: NotGivenOr[list[llm.Tool]] = NOT_GIVEN,
    ) -> asyncio.Future[llm.GenerationCreatedEvent]:
        response = Response(asked := asyncio.Future[llm.GenerationCreatedEvent]())
        self._asked.append(asked)
        may_call = (tool_choice or self._tool_choice) != "none"

        def request() -> None:
            if not asked.done():
                self._on_request(response, instructions or "", tools=may_call)

        def settled(_: object) -> None:
            self._asked.remove(asked)
            if asked.cancelled() and self._response is response:
                self._end_response()

        asked.add_done_callback(settled)
        self._send(request)
        return asked

    async def aclose(self) -> None:
        self.closed = True
        self._end_response()
        for asked in self._asked:
            if not asked.done():
                asked.set_exception(llm.RealtimeError("realtime session closed"))
        await self._tasks.aclose()

    def _send(self, action: Callable[[], object]) -> None:
        """The server acts on what it is sent in order, and never before the sender has returned."""
        asyncio.get_running_loop().call_soon(lambda: self.closed or action())

    def _hear(self, frame: rtc.AudioFrame) -> None:
        for pcm, loud in _tones.steps(frame):
            if loud and not self._turn:
                wait = draw(self._script.turn_wait or 0)
                self._turn = FakeTurn(wait, _tones.Utterance(0, frame.sample_rate))
                if self.capabilities.turn_detection:
                    self._on_speech()
            if turn := self._turn:
                turn.sounds += turn.utterance.add(pcm, loud=loud)
                over = not loud and round(turn.utterance.silence, 6) >= turn.wait
                if over and self.capabilities.turn_detection:
                    self._end_turn()

    def _end_turn(self) -> None:
        turn = self._turn
        self._turn = None
        if turn:
            turn.sounds += turn.utterance.rest()
            self.heard.append(turn.text)
            self._on_turn(turn)

    def _transcribe(self, turn: FakeTurn, *, final: bool) -> None:
        event = llm.InputTranscriptionCompleted(
            turn.id, turn.text, final, turn_started_at=turn.started_at
        )
        self.emit("input_audio_transcription_completed", event)

    def _respond(self, response: Response, instructions: str = "", *, tools: bool = True) -> None:
        self._end_response()
        chat = llm.ChatContext(self._conversation())
        if self.instructions:
            chat.items.insert(0, llm.ChatMessage(role="system", content=[self.instructions]))
        if instructions:
            chat.items.append(llm.ChatMessage(role="system", content=[instructions]))
        self.chats.append(chat)
        reply = self._script.reply(chat) if callable(self._script.reply) else self._script.reply
        chunks: list[str | llm.FunctionToolCall] = []
        for chunk in [reply] if isinstance(reply, str) else reply:
            chunks += pieces(chunk) if isinstance(chunk, str) else [chunk] * tools
        self._response = response
        response.task = self._tasks.spawn(self._answer(response, chunks))

    def _announce(self, response: Response, generation: GenerationWriter) -> None:
        response.generation = generation
        if response.asked and not response.asked.done():
            response.asked.set_result(generation.event)
        self.emit("generation_created", generation.event)

    def _add_message(self, generation: GenerationWriter, message_id: str) -> MessageWriter:
        spoken = self.capabilities.audio_output
        return generation.add_message(message_id, ["audio", "text"] if spoken else ["text"])

    async def _say(self, response: Response, message: MessageWriter, piece: str) -> None:
        response.text += piece
        message.text.send_nowait(piece)
        if self.capabilities.audio_output and len(pcm := _tones.encode(piece, _RATE)):
            message.audio.send_nowait(to_frame(pcm, _RATE))
            response.plays_until = max(response.plays_until, now()) + len(pcm) / _RATE
        await asyncio.sleep(_tones.WORD_SECONDS / self._script.speed)

    def _end_response(self) -> None:
        response = self._response
        self._response = None
        if not response:
            return
        if response.task and response.task is not asyncio.current_task():
            response.task.cancel()
        self._on_end(response)
        if response.generation:
            response.generation.end()
            self.emit("metrics_collected", self._metrics(response))

    def _metrics(self, response: Response) -> RealtimeModelMetrics:
        model = self.realtime_model
        tokens = len(pieces(response.text))
        return RealtimeModelMetrics(
            label=model.label,
            request_id=response.id,
            timestamp=response.created_at,
            duration=time.time() - response.created_at,
            input_tokens=len(self._items),
            output_tokens=tokens,
            total_tokens=len(self._items) + tokens,
            input_token_details=RealtimeModelMetrics.InputTokenDetails(),
            output_token_details=RealtimeModelMetrics.OutputTokenDetails(),
            metadata=Metadata(model_name=model.model, model_provider=model.provider),
        )
