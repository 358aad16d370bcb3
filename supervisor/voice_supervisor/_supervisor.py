"""The public entry point."""

import asyncio
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, Self, TypeVar, cast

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

from ._base.records import (
    MODALITIES,
    Attempt,
    Benched,
    CallSummary,
    LostTurn,
    Record,
    Recovery,
    Swap,
)
from ._config import values
from ._config.settings import Settings
from ._config.store_url import StoreURL
from ._events.call_log import CallLog
from ._events.hooks import HandoffHook, metric_observers
from ._events.summary import Tally
from ._events.traces import TraceSpans
from ._livekit.probe import check_livekit
from ._modalities.llm.model import SupervisedLLM
from ._modalities.llm.typed_run import run_typed
from ._providers.building import preload
from ._providers.configured import ConfiguredChains
from ._wiring import Call

P = ParamSpec("P")
T = TypeVar("T")
H = TypeVar("H", bound=HandoffHook)
Observer = Callable[[T], object]

if TYPE_CHECKING:
    import typing_extensions

    _Userdata = typing_extensions.TypeVar("_Userdata", default=Any)

    class _Session(AgentSession[_Userdata]):
        """One that needs no annotation where there is no `userdata`."""
else:
    _Session = AgentSession

inspected: ContextVar[list["Supervisor"] | None] = ContextVar(
    "voice_supervisor_inspected", default=None
)
"""While it is set, a new supervisor is only added to it, to be asked what it was given."""
_UNSHARED = {"health_url": StoreURL("memory://"), "metrics": False, "metrics_port": None}

preload()


def _typed_as(
    _: Callable[P, T],
) -> Callable[[Callable[..., object]], Callable[Concatenate[Any, P], T]]:
    """Gives a method a constructor's types, whichever release of LiveKit is installed."""
    return lambda method: cast("Callable[Concatenate[Any, P], T]", method)


class Supervisor:
    """Supervises one call.

    Each chain lists providers, best first: LiveKit plugin instances, `vendor/model` names, or
    functions that return an instance. The supervisor closes those that it builds.
    With `realtime` models, the other three chains are their last resort.
    Backups and notices follow `language`, which is by default the first provider's.
    """

    def __init__(
        self,
        *,
        stt: Sequence[object] = (),
        llm: Sequence[object] = (),
        tts: Sequence[object] = (),
        realtime: Sequence[object] = (),
        language: str | None = None,
        vad: VAD | None = None,
        settings: Settings | None = None,
    ) -> None:
        check_livekit()
        settings = settings or Settings()
        chains = dict(zip(MODALITIES, map(_as_list, (stt, llm, tts, realtime)), strict=True))
        with values.within("language"):
            language = settings.language if language is None else values.language(language)
        self._configured = ConfiguredChains(settings, chains, language)
        if (made := inspected.get()) is not None:  # no call, so other calls must see no trace of it
            made.append(self)
            settings = settings.model_copy(update=_UNSHARED)
            chains = {}
        self._call = call = Call(settings, chains, language)
        self._hooks = call.hooks
        self._tally = Tally(call.id)
        self._vad = vad
        call_log = CallLog(call.id, with_messages=settings.log_transcripts)
        own: list[Observer[Record]] = [self._tally, call_log, TraceSpans()]
        for observer in own + metric_observers(settings):
            self._observe(observer)
        self._session: AgentSession[Any] | None = None
        self._close_reason: str | None = None
        self._closing: asyncio.Task[None] | None = None

    @classmethod
    def from_env(cls, *, language: str | None = None, vad: VAD | None = None) -> Self:
        """A supervisor whose providers, too, come from the environment."""
        settings = Settings()
        chains = ConfiguredChains.of(settings)
        chains.warn_of_left_out()
        specs = {str(modality): chain for modality, chain in chains.entries.items()}
        supervisor = cls(**specs, language=language, vad=vad, settings=settings)
        supervisor._configured = replace(chains, language=supervisor._configured.language)
        return supervisor

    def on_handoff(self, hook: H) -> H:
        """Add a hook that is awaited when a limit trips, before anything closes."""
        self._hooks.add_handoff(hook)
        return hook

    def on_error(self, hook: Observer[Attempt]) -> Observer[Attempt]:
        """Observe each failed attempt."""
        self._hooks.observe(
            hook, lambda r: isinstance(r, Attempt) and r.outcome in ("failed", "outrun")
        )
        return hook

    def on_swap(self, hook: Observer[Swap]) -> Observer[Swap]:
        """Observe each change of provider."""
        return self._on(Swap, hook)

    def on_bench(self, hook: Observer[Benched]) -> Observer[Benched]:
        """Observe each provider that will be tried last for a while."""
        return self._on(Benched, hook)

    def on_recovery(self, hook: Observer[Recovery]) -> Observer[Recovery]:
        """Observe each provider that answers again after failing."""
        return self._on(Recovery, hook)

    def on_turn_lost(self, hook: Observer[LostTurn]) -> Observer[LostTurn]:
        """Observe each turn that no provider could serve."""
        return self._on(LostTurn, hook)

    def on_close(self, hook: Observer[CallSummary]) -> Observer[CallSummary]:
        """Observe the end of the call."""
        return self._on(CallSummary, hook)

    @_typed_as(_Session)
    def session(self, **options: Any) -> AgentSession[Any]:
        """The call's `AgentSession`. A model among the options goes to the head of its chain."""
        if self._session is not None or self._closing is not None:
            raise RuntimeError("a Supervisor serves one call; make another for the next")
        if (vad := options.get("vad") or self._vad) is not None:
            options.setdefault("vad", vad)
        self._session = self._call.new_session(options, vad or inference.VAD(model="silero"))
        self._session.on("close", self._on_session_close)
        if job := get_job_context(required=False):
            # The closing is a task, so LiveKit's own callback comes first and gives the reason.
            job.add_shutdown_callback(self.aclose)
        return self._session

    async def run(
        self,
        *,
        user_input: str,
        input_modality: Literal["text", "audio"] = "text",
        output_type: type[T] | None = None,
        output_options: NotGivenOr[RunOutputOptions | None] = NOT_GIVEN,
    ) -> RunResult[T]:
        """`session.run`, but when one model will not give `output_type`, the next is asked."""
        if (session := self._session) is None:
            raise RuntimeError("make a session with supervisor.session(), and start it, first")
        own = session.current_agent.llm
        model = own if utils.is_given(own) else session.llm
        request: dict[str, Any] = {"user_input": user_input, "input_modality": input_modality}
        if output_type is not None and isinstance(model, SupervisedLLM):
            return await run_typed(session, model, output_type, output_options, **request)
        return await session.run(output_type=output_type, output_options=output_options, **request)

    async def aclose(self) -> None:
        """Close the session if it is open, and clean up. Safe to call again."""
        closing = self._begin_closing()
        if not self._hooks.is_caller:  # the clean-up waits for the hooks
            await asyncio.shield(closing)

    def _observe(self, observer: Observer[Record]) -> None:
        self._hooks.observe(observer)

    def _on(self, kind: type[T], hook: Observer[T]) -> Observer[T]:
        self._hooks.observe(hook, lambda record: isinstance(record, kind))
        return hook

    def _on_session_close(self, event: CloseEvent) -> None:
        self._close_reason = event.reason.value
        self._begin_closing()

    def _begin_closing(self) -> asyncio.Task[None]:
        self._closing = self._closing or asyncio.create_task(self._close())
        return self._closing

    async def _close(self) -> None:
        try:
            if self._session is not None:
                await self._session.aclose()
        finally:
            await self._call.aclose()
            reason = "handed_off" if self._call.is_handed_off else self._close_reason
            self._hooks.emit(self._tally.summary(reason or "user_initiated"))
            await self._hooks.aclose()


def _as_list(chain: object) -> list[object]:
    if chain is None:
        return []
    return list(chain) if isinstance(chain, list | tuple) else [chain]
