"""The LLM that the session sees."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, APIConnectOptions, llm, utils

from voice_supervisor._config.settings import Check
from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._failover.turn_retry import TurnRetry
from voice_supervisor._livekit import models
from voice_supervisor._livekit.required import current_speech, is_in_tool
from voice_supervisor._modalities.supervised import SupervisedStage
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import AllProvidersFailed

from .completion import Completion
from .memory import LLMMemory
from .screen import checks_for


class SupervisedLLM(SupervisedStage, llm.LLM[Any]):
    def __init__(self, context: ModalityContext, memory: LLMMemory) -> None:
        super().__init__()
        self._attach(context)
        self._memory = memory
        self._favourite: Candidate | None = None  # whose turn it is in a typed run

    def _lineup(self) -> Sequence[Candidate]:
        return self._chain.lineup().order

    def chat(
        self,
        *,
        chat_ctx: llm.ChatContext,
        tools: list[llm.Tool] | None = None,
        conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS,
        **options: Any,
    ) -> llm.LLMStream:
        given = {name: value for name, value in options.items() if utils.is_given(value)}
        is_reply = current_speech() is not None and not is_in_tool()
        return _Stream(self, chat_ctx, tools or [], conn_options, given, is_reply=is_reply)

    def _reply(
        self, chat_ctx: llm.ChatContext, tools: list[llm.Tool], arguments: dict[str, Any]
    ) -> llm.LLMStream:
        """One that the caller will hear, though it is asked for outside any speech."""
        options = replace(self._handle.session.conn_options.llm_conn_options, max_retry=0)
        return _Stream(self, chat_ctx, tools, options, arguments, is_reply=True)


class _Stream(models.LLMStream):
    def __init__(
        self,
        model: SupervisedLLM,
        chat_ctx: llm.ChatContext,
        tools: list[llm.Tool],
        conn_options: APIConnectOptions,
        arguments: dict[str, Any],
        *,
        is_reply: bool,
    ) -> None:
        super().__init__(model, chat_ctx=chat_ctx, tools=tools, conn_options=models.NO_RETRY)
        self._model = model
        self._is_turn = not is_in_tool()
        items = list(chat_ctx.items)
        checks: set[Check] = set()
        if is_reply:
            may_be_edited = model._context.handle.may_edit_replies
            checks = checks_for(items, tools, arguments, may_be_edited=may_be_edited)
        checks -= model._context.settings.checks_off
        self._completion = Completion(
            model._context,
            model._memory,
            self._event_ch.send_nowait,
            conn_options,
            items=items,
            tools=tools,
            arguments=arguments,
            checks=checks,
            is_reply=is_reply,
        )

    async def _run(self) -> None:
        model = self._model
        chain = self._model._chain
        with TurnRetry(model._context, model, is_turn=self._is_turn) as reply:
            try:
                await reply.serve(self._completion, prefer=reply.turn.llm or model._favourite)
            except AllProvidersFailed:
                if not (reply.is_live and self._completion.said):
                    raise
            finally:
                if reply.is_live:
                    model._context.turns.may_have_acted = self._completion.may_have_acted
            reply.turn.llm = self._completion.author or chain.serving
