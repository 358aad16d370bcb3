"""The call's STT and LLM, posing as a realtime model that gives only text.

This is the last resort behind the realtime chain. LiveKit cannot change a running agent from a
realtime model to a pipeline, and starting the agent again would repeat its `on_enter`. This way
the agent never changes, and the session speaks each reply with its own TTS.
"""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from livekit import rtc
from livekit.agents import NOT_GIVEN, NotGivenOr, llm, utils

from voice_supervisor._base.generation import GenerationWriter, MessageWriter
from voice_supervisor._base.tasks import Tasks
from voice_supervisor._livekit.required import SessionHandle, context_outside_speech
from voice_supervisor._modalities.llm.model import SupervisedLLM
from voice_supervisor._modalities.stt.model import SupervisedSTT
from voice_supervisor._providers.repeatable import is_repeatable

from .pipeline_input import PipelineInput, recognize

_STILL_RUNNING = "The tool is still running. Do not call it again, and do not guess its result."

_CAPABILITIES = llm.RealtimeCapabilities(
    message_truncation=True,
    turn_detection=True,
    user_transcription=True,
    auto_tool_reply_generation=False,
    audio_output=False,
    manual_function_calls=True,
    can_disable_turn_detection=True,
    mutable_chat_context=True,
    mutable_instructions=True,
    mutable_tools=True,
    per_response_tool_choice=True,
)


class Pipeline(llm.RealtimeModel):
    """A realtime model made of the supervised STT and LLM, each of which fails over as usual."""

    def __init__(
        self, stt_model: SupervisedSTT, llm_model: SupervisedLLM, handle: SessionHandle
    ) -> None:
        super().__init__(capabilities=_CAPABILITIES)
        self.stt = stt_model
        self.llm = llm_model
        self.handle = handle

    def session(self, *, turn_detection_disabled: bool = False) -> "PipelineSession":
        return PipelineSession(self, takes_turns=not turn_detection_disabled)

    def prewarm(self) -> None:
        # The STT is left cold, since it would hold a vendor's socket all through a healthy call.
        self.llm.prewarm()

    def is_repeatable(self, tools: Sequence[llm.Tool]) -> bool:
        """Whether a request with these tools may safely be sent to the current LLM twice."""
        return is_repeatable(self.llm._chain.current, tools, {})

    async def transcribe(self, speech: Sequence[rtc.AudioFrame]) -> str:
        return await recognize(speech, self.stt, self.handle)

    async def aclose(self) -> None:
        """Do nothing, since the supervisor closes the providers."""


class PipelineSession(llm.RealtimeSession[Any]):
    """A session of the `Pipeline`, which keeps the conversation as a realtime server would.

    Its `PipelineInput` turns the caller's audio into turns of text. The session emits the events
    of a realtime model for them, and has the LLM write each reply.
    """

    def __init__(self, model: Pipeline, *, takes_turns: bool) -> None:
        super().__init__(model)
        self._model = model
        self._takes_turns = takes_turns
        self._tasks = Tasks()
        self._instructions = ""
        self._items: list[llm.ChatItem] = []
        self._tools: list[llm.Tool] = []
        self._options: dict[str, Any] = {}
        self._reply_task: asyncio.Task[None] | None = None
        self.input = PipelineInput(
            model.stt, model.handle, self, self._tasks, takes_turns=takes_turns
        )

        self._metered_stages: list[SupervisedLLM | SupervisedSTT] = [model.llm]
        # LiveKit already collects the metrics of an STT that its session has too.
        if model.stt is not model.handle.session.stt:
            self._metered_stages.append(model.stt)
        for stage in self._metered_stages:
            stage.on("metrics_collected", self._on_metrics)

    @property
    def chat_ctx(self) -> llm.ChatContext:
        return llm.ChatContext(list(self._items))

    @property
    def tools(self) -> llm.ToolContext:
        return llm.ToolContext(self._tools)

    async def update_instructions(self, instructions: str) -> None:
        self._instructions = instructions

    async def update_chat_ctx(self, chat_ctx: llm.ChatContext) -> None:
        self._items = list(chat_ctx.items)

    async def update_tools(self, tools: list[llm.Tool]) -> None:
        self._tools = list(tools)

    def update_options(
        self, *, tool_choice: NotGivenOr[llm.ToolChoice | None] = NOT_GIVEN, **_: Any
    ) -> None:
        if utils.is_given(tool_choice):
            self._options = {"tool_choice": tool_choice} if tool_choice else {}

    def push_audio(self, frame: rtc.AudioFrame) -> None:
        self.input.push(frame)

    def push_video(self, frame: rtc.VideoFrame) -> None:
        """Drop the frame. An LLM is not shown video in an unsupervised session either."""

    def commit_audio(self) -> None:
        self.input.commit()

    def clear_audio(self) -> None:
        self.input.clear()

    def generate_reply(self, **options: Any) -> asyncio.Future[llm.GenerationCreatedEvent]:
        future = asyncio.Future[llm.GenerationCreatedEvent]()
        future.set_result(self._start_reply(options, user_initiated=True))
        return future

    def interrupt(self) -> None:
        if self._reply_task:
            self._reply_task.cancel()

    def truncate(self, *, message_id: str, **cut: Any) -> None:
        """Shorten a message to what the caller heard, or remove it if that was nothing."""
        heard = cut.get("audio_transcript")
        items: list[llm.ChatItem] = []
        for item in self._items:
            if item.id != message_id:
                items.append(item)
            elif heard:
                items.append(item.model_copy(update={"content": [heard]}))
        self._items = items

    async def aclose(self) -> None:
        await self._tasks.aclose()
        await self.input.aclose()
        for stage in self._metered_stages:
            stage.off("metrics_collected", self._on_metrics)

    # As a `TurnListener`

    def on_speech_started(self) -> None:
        self.emit("input_speech_started", llm.InputSpeechStartedEvent())
        self.interrupt()

    def on_interim_transcript(self, item_id: str, text: str) -> None:
        event = llm.InputTranscriptionCompleted(item_id, text, is_final=False)
        self.emit("input_audio_transcription_completed", event)

    def on_turn_ended(self, item_id: str, text: str, started_at: float) -> None:
        if self._takes_turns:
            stopped = llm.InputSpeechStoppedEvent(user_transcription_enabled=bool(text))
            self.emit("input_speech_stopped", stopped)

        if text:
            self._items.append(
                llm.ChatMessage(id=item_id, role="user", content=[text], created_at=started_at)
            )
            transcript = llm.InputTranscriptionCompleted(
                item_id, text, is_final=True, turn_started_at=started_at
            )
            self.emit("input_audio_transcription_completed", transcript)

        # Reply even to an empty turn, because a noise may have interrupted the previous reply.
        if self._takes_turns and self._is_reply_owed:
            self._start_reply({}, user_initiated=False)

    def on_turn_cleared(self) -> None:
        stopped = llm.InputSpeechStoppedEvent(user_transcription_enabled=False)
        self.emit("input_speech_stopped", stopped)

    def on_error(self, error: Exception) -> None:
        event = llm.RealtimeModelError(
            timestamp=time.time(), label=self._model.label, error=error, recoverable=False
        )
        self.emit("error", event)

    @property
    def _is_reply_owed(self) -> bool:
        """Whether the conversation ends with the caller's message or with a tool's result."""
        if not self._items:
            return False
        last = self._items[-1]
        if last.type == "message":
            return last.role == "user"
        return last.type == "function_call_output"

    def _on_metrics(self, metrics: Any) -> None:
        self.emit("metrics_collected", metrics)

    def _start_reply(
        self, options: dict[str, Any], *, user_initiated: bool
    ) -> llm.GenerationCreatedEvent:
        self.interrupt()
        generation = GenerationWriter(utils.shortuuid("reply_"), user_initiated=user_initiated)
        self._reply_task = self._tasks.spawn(
            self._generate(generation, options), context_outside_speech()
        )
        self._reply_task.add_done_callback(lambda _: generation.end())
        self.emit("generation_created", generation.event)
        return generation.event

    async def _generate(self, generation: GenerationWriter, options: dict[str, Any]) -> None:
        """Ask the LLM for a reply, once the words of any committed turn are in."""
        arguments = self._options | options
        tools = arguments.pop("tools", self._tools)
        reply_instructions = arguments.pop("instructions", "")

        had_turn = await self.input.wait_for_committed_turn()
        if had_turn and not (self._is_reply_owed or reply_instructions):
            return  # the turn was only a noise

        history = _with_running_calls(self._items)
        items = [*_as_system(self._instructions), *history, *_as_system(reply_instructions)]
        chat = llm.ChatContext(items)
        try:
            async with self._model.llm._chat_as_reply(chat, tools, arguments) as stream:
                await self._forward(stream, generation)
        except Exception as error:
            self.on_error(error)

    async def _forward(self, stream: llm.LLMStream, generation: GenerationWriter) -> None:
        """Copy the LLM's text and tool calls to the generation, and into the conversation."""
        message = llm.ChatMessage(role="assistant", content=[""])
        writer: MessageWriter | None = None
        async for chunk in stream:
            delta = chunk.delta
            if not delta:
                continue

            if delta.content:
                if writer is None:
                    writer = generation.add_message(message.id, ["text"])
                    self._items.append(message)
                message.content[0] = f"{message.content[0]}{delta.content}"
                writer.text.send_nowait(delta.content)

            for tool_call in delta.tool_calls:
                call = _as_function_call(tool_call)
                self._items.append(call)
                generation.calls.send_nowait(call)


def _as_system(text: str) -> list[llm.ChatItem]:
    """Return a system message with this text, or no items if the text is empty."""
    return [llm.ChatMessage(role="system", content=[text])] if text else []


def _with_running_calls(items: Sequence[llm.ChatItem]) -> list[llm.ChatItem]:
    """Add a stand-in result for each running tool call, or the LLM would not be shown the call."""
    finished = {item.call_id for item in items if item.type == "function_call_output"}
    shown: list[llm.ChatItem] = []
    for item in items:
        shown.append(item)
        if item.type == "function_call" and item.call_id not in finished:
            stand_in = llm.FunctionCallOutput(
                call_id=item.call_id, name=item.name, output=_STILL_RUNNING, is_error=False
            )
            shown.append(stand_in)
    return shown


def _as_function_call(call: llm.FunctionToolCall) -> llm.FunctionCall:
    return llm.FunctionCall(
        call_id=call.call_id, name=call.name, arguments=call.arguments, extra=call.extra or {}
    )
