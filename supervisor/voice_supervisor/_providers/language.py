"""The call's language, which backups and notices follow.

A modality's language is the one last given to its `update_options`, or else the one that was
chosen for the call, or else its first provider's. A voice that has none takes the STT's. A language
that was only inferred never changes or demotes a first choice, since a bare session would not.
"""

from collections.abc import Sequence

from livekit.agents import LanguageCode
from structlog.stdlib import BoundLogger

from voice_supervisor._base.log import log_and_suppress
from voice_supervisor._base.records import Modality

from .candidate import Candidate, one_language


class CallLanguage:
    def __init__(self, chosen: str | None, log: BoundLogger) -> None:
        self._chosen = one_language(chosen)
        self._log = log
        self._chains: dict[Modality, Sequence[Candidate]] = {}
        self._changed: dict[Modality, LanguageCode | None] = {}  # the latest is last
        self._warned: set[tuple[Candidate, str]] = set()

    def callers(self) -> LanguageCode | None:
        """The language in which to speak to the caller."""
        return next(reversed(self._changed.values()), None) or self._of("stt") or self._of("tts")

    def wanted_by(self, candidate: Candidate) -> LanguageCode | None:
        modality = candidate.modality
        is_backup = self._first(modality) not in (None, candidate)
        return self._of(modality) if is_backup else self._set_for(modality)

    def use(self, chain: Sequence[Candidate]) -> None:
        """It is the active agent's chain."""
        if chain and (modality := chain[0].modality) in ("stt", "tts"):
            if chain[0] not in self._chains.get(modality, chain)[:1]:
                self._changed.pop(modality, None)
            self._chains[modality] = tuple(chain)
            self.align()

    def change(self, chain: Sequence[Candidate], language: object) -> None:
        """The application has switched language, and its first provider has been told."""
        modality = chain[0].modality
        code = one_language(language)
        self._changed.pop(modality, None)
        for candidate in chain:
            candidate.own_language = code
        self._changed[modality] = code  # None, as for `multi`, also outranks the chosen one
        self.align()

    def align(self) -> None:
        """Bring every provider that follows the call's language into line with it."""
        for modality, chain in self._chains.items():
            built = [candidate for candidate in chain if candidate.plugin is not None]
            for candidate in built:
                wanted = self.wanted_by(candidate)
                with log_and_suppress("language"):
                    if candidate.follows_language or modality in self._changed:
                        candidate.set_language(wanted or candidate.own_language)
                    self._check(candidate, wanted)
            if not any(candidate.speaks_language for candidate in built):
                for candidate in built:  # there is no better order
                    candidate.speaks_language = True

    def _check(self, candidate: Candidate, language: LanguageCode | None) -> None:
        candidate.speaks_language = not language or (
            candidate.speaks(language) and not self._is_left_in_another(candidate, language)
        )
        if language and not candidate.speaks_language and (candidate, language) not in self._warned:
            self._warned.add((candidate, language))
            self._log.warning(
                "language_unsupported",
                modality=candidate.modality,
                provider=candidate.name,
                language=str(language),
            )

    def _is_left_in_another(self, candidate: Candidate, language: LanguageCode) -> bool:
        """Whether it is a backup that could not be, or was not to be, set to the language."""
        first = self._first(candidate.modality)
        is_deliberate = candidate.spec is not None and candidate.spec.has_own_language
        if first in (None, candidate) or is_deliberate or not (own := candidate.language_in_use):
            return False
        firsts = first.language_in_use if first and first.plugin is not None else None
        return own.language not in (language.language, firsts and firsts.language)

    def _set_for(self, modality: Modality) -> LanguageCode | None:
        return self._changed.get(modality, self._chosen)

    def _first(self, modality: Modality) -> Candidate | None:
        """One that could not be built still says what language was meant, if its name does."""
        chain = self._chains.get(modality, ())
        return next((each for each in chain if each.plugin is not None or each.own_language), None)

    def _of(self, modality: Modality) -> LanguageCode | None:
        first = self._first(modality)
        chosen = self._set_for(modality)
        own = first.own_language if first else None
        # A voice named with no language has only its plugin's default, which is English.
        is_default = first and first.follows_language and own and own.language == "en"
        if modality == "tts" and not chosen and (is_default or not own):
            return self._of("stt") or own
        return chosen or own
