"""Runs the user's own files. That changes the whole process, so it is never the command's own."""

import importlib.util
import inspect
import os
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import livekit.plugins

from voice_supervisor._base import secrets
from voice_supervisor._config.environment import PREFIX, SettingsError, export_env_file
from voice_supervisor._config.values import did_you_mean
from voice_supervisor._preflight import Factory
from voice_supervisor._providers.profile import profiles
from voice_supervisor_tools.agent_file import factory_in
from voice_supervisor_tools.rehearsal.simulator.isolation import forget_configuration

from . import DrillError

NO_KEY = "a-drill-needs-no-key-" * 2

_EXAMPLES = {"--hooks": "hooks.py:add_hooks", "--session": "agent.py:session_options"}
_OTHER_KEYS = ("LIVEKIT_API_KEY", "LIVEKIT_API_SECRET", "ELEVEN_API_KEY")


@dataclass(frozen=True)
class Source:
    """What an option names: a file, and for some options a function in it."""

    option: str
    path: Path
    function: str = ""

    @classmethod
    def parse(cls, option: str, text: str | None) -> Self | None:
        if text is None:
            return None
        file = text
        function = ""
        if option in _EXAMPLES:
            file, _, function = text.rpartition(":")
            if not file or not function.isidentifier():
                raise DrillError(f"{option} takes FILE:FUNCTION, such as {_EXAMPLES[option]}")
        if not (path := Path(file)).is_file():
            raise DrillError(f"{option}: there is no file {file}; check the path")
        return cls(option, path.absolute(), function)

    @contextmanager
    def blamed(self, action: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(self.path)]
            where = f" at line {lines[-1]}" if lines else ""
            raise DrillError(f"{self.option}: {action} raised {summary(error)}{where}") from None


@dataclass(frozen=True, kw_only=True)
class Application:
    """The user's code, and where it would run."""

    agent: Source | None = None
    session: Source | None = None
    hooks: Source | None = None
    folder: Path = field(default_factory=Path.cwd)
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)


class OwnCode:
    """An application, imported. A file that several options name is imported once."""

    def __init__(self, application: Application) -> None:
        self.application = application
        self._environment = application.environment
        self.factory: Factory | None = None
        os.chdir(application.folder)
        with self.as_in_a_worker():
            if application.agent:
                try:
                    self.factory = factory_in(application.agent.path)
                except SettingsError as error:
                    raise DrillError(secrets.mask(f"--agent: {error}")) from None
            if application.session:
                self.function(application.session)

    @contextmanager
    def as_in_a_worker(self, *, invents_keys: bool = True) -> Iterator[None]:
        """With the user's environment and `.env`, and a made-up key for each that is missing."""
        os.environ.clear()
        os.environ.update(self._environment)
        try:
            export_env_file()
            secrets.remember_environment()
            missing = [name for name in _key_variables() if not os.environ.get(name)]
            os.environ.update(dict.fromkeys(missing if invents_keys else (), NO_KEY))
            yield
        finally:
            for name in [name for name, value in os.environ.items() if value == NO_KEY]:
                del os.environ[name]
            self._environment = dict(os.environ)  # their code may have loaded more
            forget_configuration()

    def function(self, source: Source) -> Callable[..., object]:
        functions = {name: v for name, v in vars(self._import(source)).items() if callable(v)}
        if source.function not in functions:
            close = did_you_mean(source.function, functions)
            hint = f"did you mean {close}?" if close else "add one, as in docs/drills.md"
            raise DrillError(
                f"{source.option}: {source.path.name} has no function {source.function}; {hint}"
            )
        function: Callable[..., object] = functions[source.function]
        return function

    async def call(self, source: Source, **arguments: object) -> Any:
        function = self.function(source)
        with source.blamed(f"{source.function}({', '.join(arguments)})"):
            result = function(*arguments.values())
            return await result if inspect.isawaitable(result) else result

    def _import(self, source: Source) -> ModuleType:
        path = source.path
        for module in list(sys.modules.values()):
            file = inspect.getattr_static(module, "__file__", None)  # some modules load on demand
            if (
                isinstance(file, str)
                and file.endswith(path.name)
                and Path(file).resolve() == path.resolve()
            ):
                return module
        sys.path.insert(0, str(path.parent))  # as if it were run, so it finds its neighbours
        name = path.stem if path.stem not in sys.modules else f"_drill_{source.option[2:]}"
        loader = SourceFileLoader(name, str(path))
        spec = importlib.util.spec_from_loader(name, loader)
        assert spec is not None
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        with source.blamed(f"importing {path.name}"):
            loader.exec_module(module)
        return module


def summary(error: BaseException) -> str:
    return " ".join(secrets.mask(f"{type(error).__name__}: {error}").split())


def _key_variables() -> set[str]:
    plugins = pkgutil.iter_modules(livekit.plugins.__path__)
    usual = (f"{plugin.name.upper()}_API_KEY" for plugin in plugins)
    names = {*_OTHER_KEYS, *usual, *(profile.api_key_env for profile in profiles())}
    return {name for name in names if name and not name.startswith(PREFIX)}  # those are settings
