"""The public entry point."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self, TypeVar

from livekit.agents import (
    NOT_GIVEN,
    AgentSession,
    CloseEvent,
    NotGivenOr,
    get_job_context,
    inference,
    utils,
)
from livekit.agents.vad import VAD
from livekit.agents.voice.run_result import RunOutputOptions, RunResult

from ._base.log import CallLog
from ._base.records import (
    MODALITIES,
    Attempt,
    CallSummary,
    LostTurn,
    Modality,
    Record,
    Recovery,
    Swap,
)
from ._call.handoffs import configured_handoffs
from ._config.settings import Settings
from ._events.hooks import HandoffHook, checked
from ._events.observers import installed_observers
from ._events.summary import Tally
from ._faults.inject import report_unmatched_faults
from ._livekit import session as lk
from ._modalities.agents import Models
from ._modalities.llm.model import SupervisedLLM
from ._modalities.llm.typed_run import run_typed
from ._providers.building import load_registered
from ._providers.candidate import Candidate
from ._wiring import Call

T = TypeVar("T")
H = TypeVar("H", bound=HandoffHook)
Observer = Callable[[T], object]

load_registered()


class Supervisor:
    """Supervises one call.

    Each chain lists providers, best first: LiveKit plugin instances, `vendor/model` names, or
    functions that return an instance. The supervisor closes those that it builds.
    """

    def __init__(
        self,
        *,
        stt: Sequence[object] = (),
        llm: Sequence[object] = (),
        tts: Sequence[object] = (),
        vad: VAD | None = None,
        settings: Settings | None = None,
    ) -> None:
        self._call = call = Call(settings or Settings())
        self._vad = vad
        self._tally = Tally(call.id)
        self._observe(self._tally)
        self._observe(CallLog(call.id, with_messages=call.settings.log_transcripts))
        for observer in installed_observers(call.settings):
            self._observe(observer)
        call.hooks.last_handoffs = configured_handoffs(call.settings)
        self._chains: dict[Modality, list[Candidate]] = {
            modality: call.stages[modality].enlist(_as_list(chain))
            for modality, chain in zip(MODALITIES, (stt, llm, tts), strict=True)
        }
        self._models: Models | None = None
        self._close_reason: str | None = None
        self._closing: asyncio.Task[None] | None = None

    @classmethod
    def from_env(cls, *, vad: VAD | None = None) -> Self:
        """A supervisor whose providers, too, come from the environment."""
        settings = Settings()
        stt, llm, tts = map(settings._providers_for, MODALITIES)
        return cls(stt=stt, llm=llm, tts=tts, vad=vad, settings=settings)

    def on_handoff(self, hook: H) -> H:
        """Add a hook that is awaited when a limit trips, before anything closes."""
        self._call.hooks.handoffs.append(checked(hook))
        return hook

    def on_error(self, hook: Observer[Attempt]) -> Observer[Attempt]:
        """Observe each failed attempt."""
        self._call.hooks.observe(
            hook, lambda r: isinstance(r, Attempt) and r.outcome in ("failed", "outrun")
        )
        return hook

    def on_swap(self, hook: Observer[Swap]) -> Observer[Swap]:
        """Observe each change of provider."""
        return self._on(Swap, hook)

    def on_recovery(self, hook: Observer[Recovery]) -> Observer[Recovery]:
        """Observe each provider that answers again after failing."""
        return self._on(Recovery, hook)

    def on_turn_lost(self, hook: Observer[LostTurn]) -> Observer[LostTurn]:
        """Observe each turn that no provider could serve."""
        return self._on(LostTurn, hook)

    def on_close(self, hook: Observer[CallSummary]) -> Observer[CallSummary]:
        """Observe the end of the call."""
        return self._on(CallSummary, hook)

    def session(self, **options: Any) -> AgentSession[Any]:
        """The call's `AgentSession`. A model among the options goes to the head of its chain."""
        call = self._call
        if self._models is not None or self._closing is not None:
            raise RuntimeError("a Supervisor serves one call; make another for the next")
        given = options.get("vad") or self._vad
        if given is not None:
            options.setdefault("vad", given)
        for modality, stage in call.stages.items():
            if own := options.pop(modality, None):
                # To `AgentSession` a name means LiveKit Inference, and it still does.
                head = stage.enlist([_from_inference(modality, own)])
                self._chains[modality] = list(dict.fromkeys([*head, *self._chains[modality]]))
            if conn_options := options.get("conn_options"):
                stage.set_default_tolerance(conn_options.max_unrecoverable_errors)

        models = Models(call, self._chains, given or inference.VAD(model="silero"))
        options |= {m: model for m in MODALITIES if (model := models.supervised(m))}
        call.session = session = AgentSession[Any](**options)
        self._models = models
        report_unmatched_faults(call.settings, lambda m: [each.name for each in self._chains[m]])
        call.board.start()
        models.follow_agents()
        call.line.attach(session)
        session.on("close", self._on_session_close)
        if job := get_job_context(required=False):
            job.add_shutdown_callback(self._on_job_shutdown)
        return session

    async def run(
        self,
        *,
        user_input: str,
        input_modality: Literal["text", "audio"] = "text",
        output_type: type[T] | None = None,
        output_options: NotGivenOr[RunOutputOptions | None] = NOT_GIVEN,
    ) -> RunResult[T]:
        """`session.run`, but when one model will not give `output_type`, the next is asked."""
        if self._models is None:
            raise RuntimeError("make a session with supervisor.session(), and start it, first")
        session = self._call.session
        own = session.current_agent.llm
        model = own if utils.is_given(own) else session.llm
        request: dict[str, Any] = {"user_input": user_input, "input_modality": input_modality}
        if output_type is not None and isinstance(model, SupervisedLLM):
            return await run_typed(session, model, output_type, output_options, **request)
        return await session.run(output_type=output_type, output_options=output_options, **request)

    async def aclose(self) -> None:
        """Close the session if it is open, and clean up. Safe to call again."""
        closing = self._begin_closing()
        if not self._call.hooks.is_caller:  # the clean-up waits for the hooks
            await asyncio.shield(closing)

    def _observe(self, observer: Observer[Record]) -> None:
        self._call.hooks.observe(observer)

    def _on(self, kind: type[T], hook: Observer[T]) -> Observer[T]:
        self._call.hooks.observe(hook, lambda record: isinstance(record, kind))
        return hook

    def _on_session_close(self, event: CloseEvent) -> None:
        self._close_reason = event.reason.value
        self._begin_closing()

    async def _on_job_shutdown(self) -> None:
        if self._models is not None:
            await lk.close_for_job_shutdown(self._call.session)
        await self.aclose()

    def _begin_closing(self) -> asyncio.Task[None]:
        self._closing = self._closing or asyncio.create_task(self._close())
        return self._closing

    async def _close(self) -> None:
        call = self._call
        try:
            if self._models is not None:
                await call.session.aclose()
                self._models.release_agents()
        finally:
            await call.aclose()
            reason = "handed_off" if call.escalation.is_handed_off else self._close_reason
            call.hooks.emit(self._tally.summary(reason or "user_initiated"))
            await call.hooks.aclose()


def _as_list(chain: object) -> list[object]:
    if chain is None:
        return []
    return list(chain) if isinstance(chain, list | tuple) else [chain]


def _from_inference(modality: Modality, model: object) -> object:
    if not isinstance(model, str):
        return model
    if modality == "llm":
        return inference.llm_from_model_string(model)
    return (inference.STT if modality == "stt" else inference.TTS).from_model_string(model)
