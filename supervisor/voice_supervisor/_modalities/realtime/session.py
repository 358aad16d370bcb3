"""The realtime session that LiveKit sees. It lasts as long as its agent, whatever the models do.

When a connection to a model fails, the one that takes the call over is its *successor*.
"""

from collections.abc import AsyncIterable, Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

from livekit import rtc
from livekit.agents import NOT_GIVEN, NotGivenOr, llm

from voice_supervisor._base.log import log_and_suppress
from voice_supervisor._base.tasks import now
from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._livekit import models
from voice_supervisor._livekit.required import configure_realtime_session

from .context_sync import translate_history
from .driver import RealtimeDriver
from .model_connection import STANDARD_EVENTS, ModelConnection
from .model_selector import ModelSelector
from .request import GenerationFuture, ReplyRequest, SayRequest, allow_any_call


class SupervisedRealtimeSession(models.RealtimeSession):
    """Implements LiveKit's `RealtimeSession` on top of whichever connection is serving.

    Each method passes its call on to that connection, and records whatever a later one would
    need. While no connection is serving, the call is only recorded. An application reaches this
    object as `agent.realtime_llm_session`.
    """

    def __init__(
        self,
        model: llm.RealtimeModel,
        context: ModalityContext,
        selector: ModelSelector,
        *,
        takes_turns: bool,
    ) -> None:
        super().__init__(model)
        self._driver = RealtimeDriver(model, context, selector, self.emit, takes_turns=takes_turns)
        self._slot = self._driver.slot
        self._context_sync = self._driver.context_sync
        self._user_turns = self._driver.user_turns
        self._replies = self._driver.replies

        self._driver.start()
        if selector.pipeline:
            selector.pipeline.plugin.prewarm()

    @property
    def capabilities(self) -> llm.RealtimeCapabilities:
        connection = self._slot.serving
        if connection is None:
            return replace(self.realtime_model.capabilities, auto_tool_reply_generation=False)

        capabilities = connection.session.capabilities
        if self._replies.last_call_ids <= connection.own_ids:
            return capabilities
        # A model answers by itself only the results of calls that it made, so LiveKit must ask.
        return replace(capabilities, auto_tool_reply_generation=False)

    @property
    def chat_ctx(self) -> llm.ChatContext:
        if connection := self._slot.serving:
            return connection.session.chat_ctx
        return llm.ChatContext(self._context_sync.history())

    @property
    def tools(self) -> llm.ToolContext:
        if connection := self._slot.serving:
            return connection.session.tools
        return llm.ToolContext(self._context_sync.tools)

    async def update_instructions(self, instructions: str) -> None:
        self._context_sync.instructions = instructions
        if connection := self._slot.serving:
            await connection.wait_for(connection.session.update_instructions(instructions))

    async def update_tools(self, tools: list[llm.Tool]) -> None:
        self._context_sync.tools = list(tools)
        if connection := self._slot.serving:
            await connection.wait_for(connection.session.update_tools(tools))

    async def update_chat_ctx(self, chat_ctx: llm.ChatContext) -> None:
        known = {item.id for item in self.chat_ctx.items}
        added = [item for item in chat_ctx.items if item.id not in known]
        self._context_sync.remember_added_items(added)
        if any(item.type == "message" and item.role == "user" for item in added):
            # A new turn may rightly repeat the last turn's tool calls.
            self._replies.may_call = allow_any_call

        if self._has_result_to_answer(added) and self.capabilities.auto_tool_reply_generation:
            self._driver.stop_any_tool_loop()
        if connection := self._slot.serving:
            translated = self._translate(chat_ctx, connection)
            await connection.wait_for(connection.session.update_chat_ctx(translated))

        if self._replies.inherited_call_ids:
            self._replies.record_results(chat_ctx.items)
        if self._has_result_to_answer(added) and self.capabilities.auto_tool_reply_generation:
            # LiveKit will send no request, so the model's reply must be timed from here.
            ledger = self._user_turns.ledger
            ledger.record_reply_due(now(), after_an_empty_one=False, was_asked=True)
            self._driver.schedule_check()

    async def _configure(self, changes: dict[str, Any]) -> None:
        """Apply the instructions, tools and history that LiveKit sets together for an agent."""
        context_sync = self._context_sync
        context_sync.instructions = changes.get("instructions", context_sync.instructions)
        context_sync.tools = list(changes.get("tools", context_sync.tools))
        context_sync.remember_added_items([])  # they may belong to the previous agent's history

        if connection := self._slot.serving:
            self._driver.voice_lender.lend_if_needed(connection)
            if "chat_ctx" in changes:
                changes["chat_ctx"] = self._translate(changes["chat_ctx"], connection)
            await connection.wait_for(configure_realtime_session(connection.session, **changes))

    def update_options(self, **options: Any) -> None:
        """Set options. All but `tool_choice` are plugin-specific, and are kept for that model."""
        given = {name: value for name, value in options.items() if value is not NOT_GIVEN}
        if "tool_choice" in given:
            self._context_sync.options["tool_choice"] = given.pop("tool_choice")
        if connection := self._slot.serving:
            connection.session.update_options(**options)

        latest = self._slot.latest
        if given and latest:
            self._context_sync.plugin_options.setdefault(latest.candidate, {}).update(given)

    def push_audio(self, frame: rtc.AudioFrame) -> None:
        self._call_model("push_audio", frame)
        with log_and_suppress("realtime"):
            self._user_turns.recorder.push(frame)

    def push_video(self, frame: rtc.VideoFrame) -> None:
        self._call_model("push_video", frame)

    def generate_reply(self, **options: Any) -> GenerationFuture:
        if not self.realtime_model.capabilities.per_response_tool_choice:
            # LiveKit has set these on the session, and may set them back before a successor is
            # asked. So they are kept with the request.
            options |= {**self._context_sync.options, "tools": self._context_sync.tools}
        return self._request(ReplyRequest(**options))

    def say(self, text: str | AsyncIterable[str]) -> GenerationFuture:
        return self._request(SayRequest(text))

    def start_user_activity(self) -> None:
        self._call_model("start_user_activity")

    def commit_audio(self) -> None:
        self._user_turns.on_commit()
        self._call_model("commit_audio")

    def clear_audio(self) -> None:
        self._driver.on_clear()
        self._call_model("clear_audio")

    def interrupt(self) -> None:
        self._driver.on_interrupt()
        self._call_model("interrupt")

    def truncate(
        self,
        *,
        message_id: str,
        modalities: list[Literal["text", "audio"]],
        audio_end_ms: int,
        audio_transcript: NotGivenOr[str] = NOT_GIVEN,
    ) -> None:
        if connection := self._slot.serving:
            connection.call(
                "truncate",
                message_id=message_id,
                # A model has an earlier model's messages only as text.
                modalities=modalities if message_id in connection.own_ids else ["text"],
                audio_end_ms=audio_end_ms,
                audio_transcript=audio_transcript,
            )

    async def aclose(self) -> None:
        await self._driver.aclose()

    def on(self, event: Any, callback: Callable[..., Any] | None = None) -> Callable[..., Any]:
        """Listen for an event, which may be one of a plugin's own."""
        if event not in STANDARD_EVENTS:
            self._slot.subscribe(event)
        return super().on(event, callback)

    def __getattr__(self, name: str) -> Any:
        """Expose the latest plugin's own methods, which existing agents use."""
        if name.startswith("_") or self._slot.latest is None:
            raise AttributeError(name)
        return getattr(self._slot.latest.session, name)

    def _request(self, request: ReplyRequest) -> GenerationFuture:
        self._driver.on_request()
        return self._replies.request(request, self._slot.serving)

    def _call_model(self, method: str, *arguments: Any) -> None:
        if connection := self._slot.serving:
            connection.call(method, *arguments)

    def _translate(self, chat: llm.ChatContext, connection: ModelConnection) -> llm.ChatContext:
        """Return the history in a form that this connection accepts."""
        if connection is self._driver.original:
            return chat
        return translate_history(chat.items, connection)

    def _has_result_to_answer(self, items: Sequence[llm.ChatItem]) -> bool:
        """Whether any item is a result that needs a reply, from one of the latest tool calls."""
        results = [item for item in items if item.type == "function_call_output"]
        call_ids = self._replies.last_call_ids
        return any(result.reply_required and result.call_id in call_ids for result in results)
