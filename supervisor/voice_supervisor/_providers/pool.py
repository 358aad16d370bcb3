"""Every provider of one modality in one call: it builds them, keeps them warm, and closes them."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from livekit.agents import NOT_GIVEN, utils
from structlog.stdlib import BoundLogger

from voice_supervisor._base import secrets
from voice_supervisor._base.log import describe, log_and_suppress
from voice_supervisor._base.records import Modality
from voice_supervisor._base.tasks import Pulse, Tasks
from voice_supervisor._config.settings import Settings

from .candidate import Candidate, one_language
from .keep_warm import keep_warm
from .language import CallLanguage

_FIRST_PAUSE = 2.0
_LONGEST_PAUSE = 60.0
_LONGEST_HURRY = 1.0
_CLOSE_DEADLINE = 3.0


class ProviderPool:
    def __init__(
        self,
        modality: Modality,
        settings: Settings,
        language: CallLanguage,
        tasks: Tasks,
        log: BoundLogger,
    ) -> None:
        self.candidates: list[Candidate] = []
        self.on_built: list[Callable[[Candidate], None]] = []
        self._modality = modality
        self._settings = settings
        self._tasks = tasks
        self._log = log
        self._language = language
        self._updates: dict[Candidate, dict[str, Any]] = {}
        self._warm: tuple[Sequence[Candidate], asyncio.Task[None]] | None = None
        self._rebuilding: asyncio.Task[None] | None = None
        self._is_needed = asyncio.Event()
        self._tried = Pulse()

    def enlist(self, entries: Sequence[object]) -> list[Candidate]:
        """Build a chain's providers. One that cannot be built stays in, to be tried later."""
        chain = [self._candidate_for(entry) for entry in entries]
        if chain == self.candidates:  # the call's own chain, and not an agent's model
            self._language.use(chain)
        failed = [c for c in chain if c.plugin is None and not self._adopt(c, self._make(c))]
        reasons = {c: secrets.mask(f"{c.name}: {c.build_error}") for c in failed}
        if chain and failed == chain:
            raise ValueError(
                f"no {self._modality} provider could be built ({'; '.join(reasons.values())})"
            ) from chain[0].build_error
        for candidate, reason in reasons.items():
            self._log.warning(
                "provider_skipped", modality=self._modality, provider=candidate.name, cause=reason
            )
        self._language.align()
        return list(dict.fromkeys(chain))

    def warm(self, chain: Sequence[Candidate], serving: Callable[[], Candidate]) -> None:
        """Keep the active agent's chain warm, and no other."""
        if self._warm and self._warm[0] is chain:
            return
        self._language.use(chain)
        self._start_rebuilding()
        if self._warm:
            self._warm[1].cancel()
        self._warm = chain, self._tasks.spawn(keep_warm(chain, serving))

    def update_options(self, chain: Sequence[Candidate], *arguments: Any, **options: Any) -> Any:
        """A language is for every provider. Other options are for the first and those like it."""
        first, *others = (candidate for candidate in chain if candidate.plugin is not None)
        before = first.reported_language
        for candidate in chain:
            candidate.is_addressed = candidate is first
        result = first.update_as_asked(*arguments, **options)
        # A backup is there to be another model.
        shared = {name: value for name, value in options.items() if name != "model"}
        self._updates[first] = self._updates.get(first, {}) | shared
        for other in others:
            _pass_on(shared, first, other)
        if utils.is_given(language := options.get("language", NOT_GIVEN)):
            self._language.change(chain, language)
        elif first.reported_language != before:  # some change language by their model or voice
            self._language.change(chain, first.reported_language)
        else:
            self._language.align()
        return result

    async def rebuild_now(self) -> bool:
        """Every built provider has failed. True if another has been built since."""
        if not (unbuilt := self._unbuilt):
            return False
        self._start_rebuilding()
        self._is_needed.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_HURRY):
                await self._tried.wait()
        return any(candidate.plugin is not None for candidate in unbuilt)

    async def aclose(self) -> None:
        await asyncio.gather(*map(self._close, self.candidates))

    @property
    def _unbuilt(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.plugin is None]

    def _candidate_for(self, entry: object) -> Candidate:
        for candidate in self.candidates:
            if candidate.instance is entry and entry is not None:
                return candidate
        self.candidates.append(Candidate(self._modality, entry))
        return self.candidates[-1]

    def _make(self, candidate: Candidate) -> Any:
        return candidate.make(self._language.wanted_by(candidate))

    def _adopt(self, candidate: Candidate, plugin: Any) -> bool:
        if plugin is not None:
            taken = {other.name for other in self.candidates if other.plugin is not None}
            candidate.adopt(plugin, taken, self._settings)
            for listener in self.on_built:
                listener(candidate)
            for first, options in self._updates.items():
                _pass_on(options, first, candidate)
        return plugin is not None

    def _start_rebuilding(self) -> None:
        if self._unbuilt and (self._rebuilding is None or self._rebuilding.done()):
            self._rebuilding = self._tasks.spawn(self._rebuild())

    async def _rebuild(self) -> None:
        """A factory may be slow to fail, so it runs in a thread, and no healthy turn waits."""
        pause = _FIRST_PAUSE
        while self._unbuilt:
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._is_needed.wait()
            self._is_needed.clear()
            for candidate in self._unbuilt:
                plugin = await asyncio.to_thread(self._make, candidate)
                if plugin is None and "event loop" in str(candidate.build_error):
                    plugin = self._make(candidate)  # it makes something that needs one
                self._adopt(candidate, plugin)
            self._language.align()
            self._tried.send()
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _close(self, candidate: Candidate) -> None:
        try:
            async with asyncio.timeout(_CLOSE_DEADLINE):
                await candidate.aclose()
        except Exception as error:
            self._log.warning("provider_close_failed", provider=candidate.name, **describe(error))


def _pass_on(options: dict[str, Any], first: Candidate, other: Candidate) -> None:
    with log_and_suppress("update_options"):
        if other.is_alike(first):
            # One language is set in each model's own way, but the likes of `multi` only so.
            is_portable = one_language(options.get("language")) is not None
            other.update({n: v for n, v in options.items() if n != "language" or not is_portable})
