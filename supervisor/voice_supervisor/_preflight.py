"""Builds a call's providers outside any call, for the worker's start and for `doctor`."""

import asyncio
import inspect
import site
import sysconfig
import traceback
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from livekit.agents import LanguageCode
from livekit.agents.utils import http_context

from ._base import secrets
from ._base.log import log
from ._base.records import MODALITIES, Modality
from ._config.settings import Settings, SettingsError
from ._providers.building import MisnamedProvider
from ._providers.candidate import Candidate
from ._providers.configured import ConfiguredChains
from ._providers.language import CallLanguage
from ._supervisor import Supervisor, inspected

Factory = Callable[[], Supervisor]

_CLOSE_DEADLINE = 3.0
_FIX = "pass a function that takes no arguments and returns a new Supervisor"


@dataclass(frozen=True)
class Preflight:
    configured: ConfiguredChains
    chains: dict[Modality, list[Candidate]]
    """With those that could not be built."""
    language: CallLanguage

    @property
    def settings(self) -> Settings:
        return self.configured.settings

    @property
    def candidates(self) -> list[Candidate]:
        return [candidate for chain in self.chains.values() for candidate in chain]

    @property
    def callers_language(self) -> LanguageCode | None:
        return self.language.callers()


@asynccontextmanager
async def inspecting(factory: Factory | None) -> AsyncIterator[Preflight]:
    """The factory's chains, or else those of the settings. Raises `SettingsError` if it has none.

    They are built as in a job: on this thread, which LiveKit's plugins need to be the main one for
    their first import, with a running loop and an HTTP session.
    """
    async with http_context.open():
        configured = ConfiguredChains.of(Settings()) if factory is None else _chains_of(factory)
        chains = {modality: _candidates(configured, modality) for modality in MODALITIES}
        inspection = Preflight(configured, chains, CallLanguage(configured.language, log))
        try:
            for chain in chains.values():
                _build(chain, inspection.language)
            secrets.remember_environment()  # the application's code may have added to it
            yield inspection
        finally:
            await asyncio.gather(*map(_close, inspection.candidates))


def is_mistake(error: Exception | None) -> bool:
    """Whether a provider could not be built because it is written wrongly, which stops a worker."""
    return isinstance(error, MisnamedProvider | TypeError)


def _chains_of(factory: Factory) -> ConfiguredChains:
    if isinstance(factory, Supervisor):
        raise SettingsError(f"supervisor=: a Supervisor serves only one call; {_FIX}")
    if not callable(factory):
        raise SettingsError(f"supervisor=: a {type(factory).__name__} is no function; {_FIX}")
    name = f"{getattr(factory, '__name__', type(factory).__name__)}()"
    made: list[Supervisor] = []
    token = inspected.set(made)
    try:
        result: object = factory()
    except SettingsError:
        raise
    except (Exception, SystemExit) as error:
        raise SettingsError(f"supervisor=: {name} raised {in_one_line(error)}") from None
    finally:
        inspected.reset(token)

    if inspect.iscoroutine(result):
        result.close()
        raise SettingsError(f"supervisor=: {name} must not be async; {_FIX}")
    if not isinstance(result, Supervisor):
        kind = "None" if result is None else f"a {type(result).__name__}"
        raise SettingsError(f"supervisor=: {name} returned {kind}; {_FIX}")
    if result not in made:
        raise SettingsError(f"supervisor=: {name} returned one that it did not make; {_FIX}")
    return result._configured


def in_one_line(error: BaseException) -> str:
    """An error of the application's own code, and the last line of that code to run."""
    secrets.remember_environment()  # it may have added to it
    text = f"{type(error).__name__}: {' '.join(secrets.mask(str(error)).split())}"
    own = [f for f in traceback.extract_tb(error.__traceback__) if not _is_library(f.filename)]
    return f"{text} ({own[-1].filename}:{own[-1].lineno})" if own else text


def _is_library(file: str) -> bool:
    """Whether a frame's file is ours, Python's or a dependency's, and so not the user's own."""
    runtime = Path(__file__).parent
    tools = runtime.with_name("voice_supervisor_tools")
    folders = (str(runtime), str(tools), sysconfig.get_path("stdlib"), *site.getsitepackages())
    return file.startswith("<") or any(Path(file).is_relative_to(each) for each in folders)


def _candidates(configured: ConfiguredChains, modality: Modality) -> list[Candidate]:
    try:
        return [Candidate(modality, entry) for entry in configured.entries[modality]]
    except (TypeError, ValueError) as error:
        problem = str(error).removeprefix(f"{modality}: ")
        raise SettingsError(f"{configured.source(modality)}: {problem}") from None


def _build(chain: list[Candidate], language: CallLanguage) -> None:
    language.use(chain)
    for candidate in chain:
        candidate.build(_names_built(chain), language.wanted_by(candidate))
    language.align()


def _names_built(chain: Iterable[Candidate]) -> list[str]:
    return [candidate.name for candidate in chain if candidate.plugin is not None]


async def _close(candidate: Candidate) -> None:
    with suppress(Exception):  # it has served its purpose
        await asyncio.wait_for(candidate.aclose(), _CLOSE_DEADLINE)
