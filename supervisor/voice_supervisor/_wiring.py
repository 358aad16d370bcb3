"""Makes the parts of one call, and hands each its collaborators."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from livekit.agents import AgentSession, get_job_context, inference, llm, stt, tts, utils, vad

from voice_supervisor_policies.health import CircuitState
from voice_supervisor_policies.race.hedging import HedgeBudget

from ._base.log import log, log_and_suppress
from ._base.records import PIPELINE, Modality
from ._base.tasks import Tasks
from ._call.budget import ModalityBudget
from ._call.escalation import Escalation
from ._call.handoffs import configured_handoffs
from ._call.turns import AgentTurns
from ._config.settings import Settings
from ._events.hooks import Hooks
from ._failover.chain import Chain
from ._failover.context import ModalityContext
from ._failover.control_phrase import ControlPhrase
from ._faults.inject import report_unmatched_faults
from ._health.tracker import HealthTracker
from ._jobs.job import current_job
from ._livekit.required import ModelError, SessionHandle
from ._modalities.agents import AgentModels, modality_of
from ._modalities.llm.memory import LLMMemory
from ._modalities.llm.model import SupervisedLLM
from ._modalities.realtime.model import SupervisedRealtime
from ._modalities.stt.model import SupervisedSTT
from ._modalities.tts.model import SupervisedTTS
from ._notices.clips import Clips
from ._notices.scheduler import NoticeScheduler
from ._providers.candidate import Candidate
from ._providers.language import CallLanguage
from ._providers.pool import ProviderPool
from ._providers.streams import StreamCloser

# The `error` event that a session reports for each modality.
_ERROR_TYPES: dict[Modality, type[ModelError]] = {
    "stt": stt.STTError,
    "llm": llm.LLMError,
    "tts": tts.TTSError,
    "realtime": llm.RealtimeModelError,
}
# To `AgentSession`, a model given as a string means LiveKit Inference.
_FROM_MODEL_STRING: dict[Modality, Callable[[str], object]] = {
    "stt": inference.STT.from_model_string,
    "llm": inference.llm_from_model_string,
    "tts": inference.TTS.from_model_string,
}


class Call:
    """Only the `Supervisor` holds it."""

    def __init__(
        self, settings: Settings, chains: Mapping[Modality, Sequence[object]], language: str | None
    ) -> None:
        job = get_job_context(required=False)
        self.id = job.job.id if job else utils.shortuuid("call_")
        self._settings = settings
        self._log = log.bind(call_id=self.id)
        self._tasks = Tasks()
        self._streams = StreamCloser()
        self._turns = AgentTurns()
        self._handle = SessionHandle()
        self.hooks = Hooks(self.id, settings)
        self.health = HealthTracker(settings, self._log)
        self._language = CallLanguage(language, self._log)
        self._control_phrase = ControlPhrase(self._voices, self._language.callers, self._tasks)
        clips = Clips(settings, self._language.callers)
        self._notices = NoticeScheduler(clips, settings.hold_after, self.hooks.emit, self._tasks)
        handoffs = configured_handoffs(settings)
        self._escalation = Escalation(
            self.id, self._handle, self.hooks, handoffs, self._notices, self._turns
        )
        self._llm_memory = LLMMemory()
        self._pools = {m: self._pool(m) for m in chains}
        self._budgets = {m: self._budget(m) for m in chains}
        self._hedge_budgets = {m: HedgeBudget(settings._limits_for(m).hedge_ratio) for m in chains}
        self._chains = {m: self._pools[m].enlist(entries) for m, entries in chains.items()}
        self._models: dict[tuple[Candidate, ...], object] = {}
        self._agents: AgentModels | None = None
        self._detector: vad.VAD

    @property
    def is_handed_off(self) -> bool:
        return self._escalation.is_handed_off

    def new_session(self, options: dict[str, Any], detector: vad.VAD) -> AgentSession[Any]:
        self._detector, heads = detector, self._take_models(options)
        for modality, chain in self._chains.items():
            if own := heads.get(modality):
                chain[:] = dict.fromkeys([*self._pools[modality].enlist([own]), *chain])
                self._language.use(chain)
            if given := options.get("conn_options"):
                tolerated = self._settings._set_for(modality).get("max_unrecoverable_errors")
                self._budgets[modality].tolerate(
                    given.max_unrecoverable_errors if tolerated is None else tolerated
                )
        models = {m: model for m in self._chains if (model := self._supervised(m))}
        if "realtime" in models:
            models["llm"] = models.pop("realtime")
            if "stt" not in heads:  # it would be billed for a call that it has no part in
                models.pop("stt", None)
        options.update(models.items())
        self._handle.session = session = AgentSession[Any](**options)
        report_unmatched_faults(self._settings, lambda m: [each.name for each in self._chains[m]])
        self.health.start()
        self._agents = AgentModels(self._handle, self._supervised, self.hooks, self._log)
        self._notices.attach(session)
        session.on("speech_created", self._turns.on_speech_created)
        if job := current_job.get():
            job.follow(self._handle, self._escalation, self.hooks, self._tasks)
        return session

    async def aclose(self) -> None:
        """Call it once the session has closed."""
        self._handle.is_over = True
        with log_and_suppress("agents"):
            if self._agents:
                self._agents.release()
        await self._escalation.aclose()
        await self._tasks.aclose()
        await self._streams.aclose()
        await asyncio.gather(self.health.aclose(), *map(ProviderPool.aclose, self._pools.values()))

    def _take_models(self, options: dict[str, Any]) -> dict[Modality, object]:
        heads: dict[Modality, object] = {}
        for option in PIPELINE:
            if own := options.pop(option, None):
                if isinstance(own, str):
                    own = _FROM_MODEL_STRING[option](own)
                heads[modality_of(option, own)] = own
        return heads

    def _pool(self, modality: Modality) -> ProviderPool:
        pool = ProviderPool(modality, self._settings, self._language, self._tasks, self._log)
        pool.on_built.append(self.health.enlist)
        return pool

    def _voices(self) -> list[Candidate]:
        """Those that can say a phrase in the call's language at once, the healthy ones first."""
        voices = [
            voice
            for voice in self._pools["tts"].candidates
            if voice.plugin is not None and voice.speaks_language and not voice.last_resort
        ]
        return sorted(
            voices, key=lambda voice: self.health.standing(voice) is not CircuitState.HEALTHY
        )

    def _budget(self, modality: Modality) -> ModalityBudget:
        candidates = self._pools[modality].candidates
        health = self.health

        def is_known_outage(names: Collection[str]) -> bool:
            return health.is_known_outage([each for each in candidates if each.name in names])

        return ModalityBudget(
            modality,
            self._settings._limits_for(modality),
            _ERROR_TYPES[modality],
            handle=self._handle,
            escalation=self._escalation,
            is_known_outage=is_known_outage,
            emit=self.hooks.emit,
            log=self._log,
        )

    def _supervised(self, modality: Modality, own: object = None) -> Any:
        """The modality's model, with `own` at the head of its chain. None if the chain is empty."""
        settings = self._settings
        pool = self._pools[modality]
        head = [] if own is None else pool.enlist([own])
        candidates = tuple(dict.fromkeys([*head, *self._chains[modality]]))
        if candidates and candidates not in self._models:
            hedge_budget = self._hedge_budgets[modality]
            emit = self.hooks.emit
            context = ModalityContext(
                chain=Chain(candidates, settings, hedge_budget, self.health, emit),
                pool=pool,
                budget=self._budgets[modality],
                handle=self._handle,
                turns=self._turns,
                notices=self._notices,
                streams=self._streams,
                control_phrase=self._control_phrase,
                tasks=self._tasks,
                vad=self._detector,
                settings=settings,
                log=self._log,
            )
            self._models[candidates] = self._new_model(modality, context)
        return self._models.get(candidates)

    def _new_model(self, modality: Modality, context: ModalityContext) -> object:
        """The model that the session sees in place of a chain."""
        match modality:
            case "stt":
                return SupervisedSTT(context)
            case "llm":
                return SupervisedLLM(context, self._llm_memory)
            case "tts":
                return SupervisedTTS(context)
            case "realtime":
                return SupervisedRealtime(context, self._supervised("stt"), self._supervised("llm"))
