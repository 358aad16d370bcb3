"""The call's STT and LLM, posing as a realtime model that gives only text.

LiveKit cannot change a running agent from a realtime model to a pipeline. This way the agent never
changes, and the session speaks each reply with its own TTS.
"""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from livekit import rtc
from livekit.agents import NOT_GIVEN, NotGivenOr, llm, utils

from voice_supervisor._base.generation import GenerationWriter, MessageWriter
from voice_supervisor._base.tasks import Tasks
from voice_supervisor._livekit.required import SessionHandle, outside_speech
from voice_supervisor._modalities.llm.model import SupervisedLLM
from voice_supervisor._modalities.stt.model import SupervisedSTT
from voice_supervisor._providers.repeatable import is_repeatable

from .pipeline_ears import Ears, words_in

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
    def __init__(self, stt: SupervisedSTT, brain: SupervisedLLM, handle: SessionHandle) -> None:
        super().__init__(capabilities=_CAPABILITIES)
        self.stt = stt
        self.llm = brain
        self.handle = handle

    def session(self, *, turn_detection_disabled: bool = False) -> "PipelineSession":
        return PipelineSession(self, takes_turns=not turn_detection_disabled)

    def prewarm(self) -> None:
        """Not its STT, which would hold one of the vendor's sockets all through a healthy call."""
        self.llm.prewarm()

    def is_repeatable(self, tools: Sequence[llm.Tool]) -> bool:
        return is_repeatable(self.llm._chain.current, tools, {})

    async def transcribe(self, speech: Sequence[rtc.AudioFrame]) -> str:
        return await words_in(speech, self.stt, self.handle)

    async def aclose(self) -> None:
        """The supervisor closes the providers."""


class PipelineSession(llm.RealtimeSession[Any]):
    def __init__(self, model: Pipeline, *, takes_turns: bool) -> None:
        super().__init__(model)
        self._model = model
        self._takes_turns = takes_turns
        self._tasks = Tasks()
        self._instructions = ""
        self._items = list[llm.ChatItem]()
        self._tools: list[llm.Tool] = []
        self._options: dict[str, Any] = {}
        self._replying: asyncio.Task[None] | None = None
        self.ears = Ears(model.stt, model.handle, self, self._tasks, takes_turns=takes_turns)
        # LiveKit already listens to an STT that the session has too.
        self._stages = [model.llm] + [model.stt] * (model.stt is not model.handle.session.stt)
        for stage in self._stages:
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
        self.ears.push(frame)

    def push_video(self, frame: rtc.VideoFrame) -> None:
        """An LLM is not shown video in a bare session either."""

    def commit_audio(self) -> None:
        self.ears.commit()

    def clear_audio(self) -> None:
        self.ears.clear()

    def generate_reply(self, **options: Any) -> asyncio.Future[llm.GenerationCreatedEvent]:
        asked = asyncio.Future[llm.GenerationCreatedEvent]()
        asked.set_result(self._reply(options, user_initiated=True))
        return asked

    def interrupt(self) -> None:
        if self._replying:
            self._replying.cancel()

    def truncate(self, *, message_id: str, **cut: Any) -> None:
        heard = cut.get("audio_transcript") or ""
        self._items = [
            item.model_copy(update={"content": [heard]}) if item.id == message_id else item
            for item in self._items
            if heard or item.id != message_id
        ]

    async def aclose(self) -> None:
        await self._tasks.aclose()
        await self.ears.aclose()
        for stage in self._stages:
            stage.off("metrics_collected", self._on_metrics)

    # From its ears

    def on_speech(self) -> None:
        self.emit("input_speech_started", llm.InputSpeechStartedEvent())
        self.interrupt()

    def on_words(self, item_id: str, text: str) -> None:
        event = llm.InputTranscriptionCompleted(item_id, text, is_final=False)
        self.emit("input_audio_transcription_completed", event)

    def on_turn(self, item_id: str, text: str, started_at: float) -> None:
        if self._takes_turns:
            self.emit("input_speech_stopped", llm.InputSpeechStoppedEvent(bool(text)))
        if text:
            self._items.append(
                llm.ChatMessage(id=item_id, role="user", content=[text], created_at=started_at)
            )
            event = llm.InputTranscriptionCompleted(item_id, text, True, turn_started_at=started_at)
            self.emit("input_audio_transcription_completed", event)
        # A noise may have interrupted the answer to what came before it.
        if self._takes_turns and self._is_awaited:
            self._reply({}, user_initiated=False)

    def on_cleared(self) -> None:
        self.emit("input_speech_stopped", llm.InputSpeechStoppedEvent(False))

    def on_error(self, error: Exception) -> None:
        event = llm.RealtimeModelError(
            timestamp=time.time(), label=self._model.label, error=error, recoverable=False
        )
        self.emit("error", event)

    @property
    def _is_awaited(self) -> bool:
        return bool(self._items) and _awaits_reply(self._items[-1])

    def _on_metrics(self, metrics: Any) -> None:
        self.emit("metrics_collected", metrics)

    def _reply(
        self, options: dict[str, Any], *, user_initiated: bool
    ) -> llm.GenerationCreatedEvent:
        self.interrupt()
        generation = GenerationWriter(utils.shortuuid("reply_"), user_initiated=user_initiated)
        self._replying = self._tasks.spawn(self._write(generation, options), outside_speech())
        self._replying.add_done_callback(lambda _: generation.end())
        self.emit("generation_created", generation.event)
        return generation.event

    async def _write(self, generation: GenerationWriter, options: dict[str, Any]) -> None:
        arguments = self._options | options
        tools = arguments.pop("tools", self._tools)
        extra = arguments.pop("instructions", "")
        if await self.ears.until_committed() and not (self._is_awaited or extra):
            return  # the turn was only a noise
        chat = llm.ChatContext([*_system(self._instructions), *self._items, *_system(extra)])
        message: MessageWriter | None = None
        said = llm.ChatMessage(role="assistant", content=[""])
        try:
            async with self._model.llm._reply(chat, tools, arguments) as stream:
                async for delta in (chunk.delta async for chunk in stream if chunk.delta):
                    if delta.content:
                        if message is None:
                            message = generation.add_message(said.id, ["text"])
                            self._items.append(said)
                        said.content[0] = f"{said.content[0]}{delta.content}"
                        message.text.send_nowait(delta.content)
                    for call in map(_as_item, delta.tool_calls):
                        self._items.append(call)
                        generation.calls.send_nowait(call)
        except Exception as error:
            self.on_error(error)


def _system(text: str) -> list[llm.ChatItem]:
    return [llm.ChatMessage(role="system", content=[text])] if text else []


def _as_item(call: llm.FunctionToolCall) -> llm.FunctionCall:
    return llm.FunctionCall(
        call_id=call.call_id, name=call.name, arguments=call.arguments, extra=call.extra or {}
    )


def _awaits_reply(item: llm.ChatItem) -> bool:
    return item.role == "user" if item.type == "message" else item.type == "function_call_output"
