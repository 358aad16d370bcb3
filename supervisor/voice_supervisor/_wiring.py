"""Makes the parts of one call, and hands each its collaborators."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from livekit.agents import AgentSession, get_job_context, utils, vad

from voice_supervisor_policies.health import Standing
from voice_supervisor_policies.hedging import Allowance

from ._base.log import contained, log
from ._base.records import PIPELINE, Modality
from ._base.tasks import Tasks
from ._call.budget import ModalityBudget
from ._call.escalation import Escalation
from ._call.handoffs import configured_handoffs
from ._call.turns import Turns
from ._config.settings import Settings
from ._events.hooks import Hooks
from ._failover.chain import Chain
from ._faults.inject import report_unmatched_faults
from ._health.tracker import HealthTracker
from ._jobs.job import current_job
from ._livekit.required import SessionHandle
from ._modalities.agents import AgentModels, modality_of
from ._modalities.control_phrase import ControlPhrase
from ._modalities.descriptor import Descriptor, Parts
from ._modalities.llm import LLMDescriptor
from ._modalities.realtime import RealtimeDescriptor
from ._modalities.stt import STTDescriptor
from ._modalities.tts import TTSDescriptor
from ._notices.clips import Clips
from ._notices.scheduler import NoticeScheduler
from ._providers.candidate import Candidate
from ._providers.language import CallLanguage
from ._providers.roster import Roster
from ._providers.streams import Streams


class Call:
    """Only the `Supervisor` holds it."""

    def __init__(
        self, settings: Settings, chains: Mapping[Modality, Sequence[object]], language: str | None
    ) -> None:
        job = get_job_context(required=False)
        self.id = job.job.id if job else utils.shortuuid("call_")
        self._settings, self._log = settings, log.bind(call_id=self.id)
        self._tasks, self._streams, self._turns = Tasks(), Streams(), Turns()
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
        self._descriptors: dict[Modality, Descriptor] = {
            "stt": STTDescriptor(),
            "llm": LLMDescriptor(),
            "tts": TTSDescriptor(),
            "realtime": RealtimeDescriptor(self._supervised),
        }
        self._rosters = {m: self._roster(m) for m in chains}
        self._budgets = {m: self._budget(m) for m in chains}
        self._allowances = {m: Allowance(settings._limits_for(m).hedge_ratio) for m in chains}
        self._chains = {m: self._rosters[m].enlist(entries) for m, entries in chains.items()}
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
                chain[:] = dict.fromkeys([*self._rosters[modality].enlist([own]), *chain])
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
        with contained("agents"):
            if self._agents:
                self._agents.release()
        await self._escalation.aclose()
        await self._tasks.aclose()
        await self._streams.aclose()
        await asyncio.gather(self.health.aclose(), *map(Roster.aclose, self._rosters.values()))

    def _take_models(self, options: dict[str, Any]) -> dict[Modality, object]:
        heads: dict[Modality, object] = {}
        for option in PIPELINE:
            if own := options.pop(option, None):
                if isinstance(own, str):
                    own = self._descriptors[option].from_inference(own)
                heads[modality_of(option, own)] = own
        return heads

    def _roster(self, modality: Modality) -> Roster:
        roster = Roster(modality, self._settings, self._language, self._tasks, self._log)
        roster.on_built.append(self.health.enlist)
        return roster

    def _voices(self) -> list[Candidate]:
        """Those that can say a phrase in the call's language at once, the healthy ones first."""
        voices = [
            voice
            for voice in self._rosters["tts"].candidates
            if voice.plugin is not None and voice.speaks_language and not voice.last_resort
        ]
        return sorted(voices, key=lambda voice: self.health.standing(voice) is not Standing.HEALTHY)

    def _budget(self, modality: Modality) -> ModalityBudget:
        candidates, health = self._rosters[modality].candidates, self.health

        def is_known_outage(names: Collection[str]) -> bool:
            return health.is_known_outage([each for each in candidates if each.name in names])

        return ModalityBudget(
            modality,
            self._settings._limits_for(modality),
            self._descriptors[modality].error_type,
            handle=self._handle,
            escalation=self._escalation,
            is_known_outage=is_known_outage,
            emit=self.hooks.emit,
            log=self._log,
        )

    def _supervised(self, modality: Modality, own: object = None) -> object:
        """The modality's model, with `own` at the head of its chain. None if the chain is empty."""
        settings, roster = self._settings, self._rosters[modality]
        head = [] if own is None else roster.enlist([own])
        candidates = tuple(dict.fromkeys([*head, *self._chains[modality]]))
        if candidates and candidates not in self._models:
            allowance, emit = self._allowances[modality], self.hooks.emit
            parts = Parts(
                chain=Chain(candidates, settings, allowance, self.health, emit),
                roster=roster,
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
            self._models[candidates] = self._descriptors[modality].supervise(parts)
        return self._models.get(candidates)
