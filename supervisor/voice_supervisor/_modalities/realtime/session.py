"""The realtime session that LiveKit sees. It lasts as long as its agent, whatever the models do."""

from collections.abc import AsyncIterable, Callable
from dataclasses import replace
from typing import Any, Literal

from livekit import rtc
from livekit.agents import NOT_GIVEN, NotGivenOr, llm

from voice_supervisor._base.log import log_and_suppress
from voice_supervisor._base.tasks import now
from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._livekit import models
from voice_supervisor._livekit.required import configure

from .briefing import translated
from .driver import Driver
from .link import EVENTS
from .request import Asked, Recital, ReplyRequest, allow_any
from .succession import Succession


class Session(models.RealtimeSession):
    def __init__(
        self,
        model: llm.RealtimeModel,
        context: ModalityContext,
        succession: Succession,
        *,
        takes_turns: bool,
    ) -> None:
        super().__init__(model)
        self._driver = driver = Driver(
            model, context, succession, self.emit, takes_turns=takes_turns
        )
        self._briefing = driver.briefing
        self._hearing = driver.hearing
        self._replies = driver.replies
        self._exchange = driver.hearing.exchange
        driver.start()
        if succession.pipeline:
            succession.pipeline.plugin.prewarm()

    @property
    def capabilities(self) -> llm.RealtimeCapabilities:
        link = self._driver.link
        own = link.session.capabilities if link else self.realtime_model.capabilities
        # A model answers by itself only the results of calls that it made.
        is_its_own = link is not None and self._replies.last_calls <= link.made
        return own if is_its_own else replace(own, auto_tool_reply_generation=False)

    @property
    def chat_ctx(self) -> llm.ChatContext:
        link = self._driver.link
        return link.session.chat_ctx if link else llm.ChatContext(self._briefing.history())

    @property
    def tools(self) -> llm.ToolContext:
        link = self._driver.link
        return link.session.tools if link else llm.ToolContext(self._briefing.tools)

    async def update_instructions(self, instructions: str) -> None:
        self._briefing.instructions = instructions
        if link := self._driver.link:
            await link.wait_for(link.session.update_instructions(instructions))

    async def update_tools(self, tools: list[llm.Tool]) -> None:
        self._briefing.tools = list(tools)
        if link := self._driver.link:
            await link.wait_for(link.session.update_tools(tools))

    async def update_chat_ctx(self, chat_ctx: llm.ChatContext) -> None:
        known = {item.id for item in self.chat_ctx.items}
        self._briefing.note_added(added := [i for i in chat_ctx.items if i.id not in known])
        if any(item.type == "message" and item.role == "user" for item in added):
            self._replies.may_call = allow_any  # it is another turn
        if link := self._driver.link:
            await link.wait_for(link.session.update_chat_ctx(self._for_link(chat_ctx)))
        results = [item for item in added if item.type == "function_call_output"]
        is_awaited = any(
            r.reply_required and r.call_id in self._replies.last_calls for r in results
        )
        if is_awaited and self.capabilities.auto_tool_reply_generation:
            self._exchange.reply_is_due(now(), after_an_empty_one=False, was_asked=True)
            self._driver.stir()

    async def _configure(self, changes: dict[str, Any]) -> None:
        briefing = self._briefing
        briefing.instructions = changes.get("instructions", briefing.instructions)
        briefing.tools = list(changes.get("tools", briefing.tools))
        briefing.note_added([])  # it may be another agent's history now
        if link := self._driver.link:
            if "chat_ctx" in changes:
                changes["chat_ctx"] = self._for_link(changes["chat_ctx"])
            await link.wait_for(configure(link.session, **changes))

    def update_options(self, **options: Any) -> None:
        """Options other than `tool_choice` are the plugin's own, and are kept for that model."""
        own = {name: value for name, value in options.items() if value is not NOT_GIVEN}
        if "tool_choice" in own:
            self._briefing.options["tool_choice"] = own.pop("tool_choice")
        if link := self._driver.link:
            link.session.update_options(**options)
        if own and (latest := self._driver.latest):
            self._briefing.own_options.setdefault(latest.candidate, {}).update(own)

    def push_audio(self, frame: rtc.AudioFrame) -> None:
        self._tell("push_audio", frame)
        with log_and_suppress("realtime"):
            self._hearing.recording.push(frame)

    def push_video(self, frame: rtc.VideoFrame) -> None:
        self._tell("push_video", frame)

    def generate_reply(self, **options: Any) -> Asked:
        if not self.realtime_model.capabilities.per_response_tool_choice:
            # LiveKit has set these on the session, and may set them back before another is asked.
            options |= {**self._briefing.options, "tools": self._briefing.tools}
        return self._request(ReplyRequest(**options))

    def say(self, text: str | AsyncIterable[str]) -> Asked:
        return self._request(Recital(text))

    def start_user_activity(self) -> None:
        self._tell("start_user_activity")

    def commit_audio(self) -> None:
        self._hearing.on_commit()
        self._tell("commit_audio")

    def clear_audio(self) -> None:
        self._hearing.on_clear()
        self._tell("clear_audio")

    def interrupt(self) -> None:
        self._driver.on_interrupt()
        self._tell("interrupt")

    def truncate(
        self,
        *,
        message_id: str,
        modalities: list[Literal["text", "audio"]],
        audio_end_ms: int,
        audio_transcript: NotGivenOr[str] = NOT_GIVEN,
    ) -> None:
        if link := self._driver.link:
            link.tell(
                "truncate",
                message_id=message_id,
                # It was given an earlier model's words as text.
                modalities=modalities if message_id in link.made else ["text"],
                audio_end_ms=audio_end_ms,
                audio_transcript=audio_transcript,
            )

    async def aclose(self) -> None:
        await self._driver.aclose()

    def on(self, event: Any, callback: Callable[..., Any] | None = None) -> Callable[..., Any]:
        if event not in EVENTS:
            self._driver.relay(event)
        return super().on(event, callback)

    def __getattr__(self, name: str) -> Any:
        """Existing agents use their plugin's own methods."""
        if name.startswith("_") or self._driver.latest is None:
            raise AttributeError(name)
        return getattr(self._driver.latest.session, name)

    def _request(self, request: ReplyRequest) -> Asked:
        self._driver.on_request()
        return self._replies.request(request, self._driver.link)

    def _tell(self, method: str, *arguments: Any) -> None:
        if link := self._driver.link:
            link.tell(method, *arguments)

    def _for_link(self, chat: llm.ChatContext) -> llm.ChatContext:
        link = self._driver.link
        assert link is not None
        return chat if link is self._driver.original else translated(chat.items, link)
