"""Loads the user's own hooks, and notices when one fails."""

import importlib.util
import inspect
import logging
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Self

from voice_supervisor import Supervisor
from voice_supervisor._base import secrets
from voice_supervisor._config.values import did_you_mean
from voice_supervisor._tools.simulator.record import Timeline
from voice_supervisor._tools.simulator.supervised import Prepare

from . import DrillError

_FAILURES = {
    "hook_failed": "raised {error}: {detail}",
    "hook_timed_out": "ran out of time",
    "hook_returned_no_decision": "returned neither a Decision nor None",
}


@dataclass(frozen=True)
class HooksFile:
    path: Path
    function: str

    @classmethod
    def parse(cls, text: str) -> Self:
        file, _, function = text.rpartition(":")
        if not file or not function.isidentifier():
            raise DrillError("--hooks takes FILE:FUNCTION, such as hooks.py:add_hooks")
        if not (path := Path(file)).is_file():
            raise DrillError(f"--hooks: there is no file {file}; check the path")
        return cls(path.absolute(), function)

    def load(self) -> Prepare:
        add_hooks = self._import()

        async def prepare(supervisor: Supervisor, timeline: Timeline) -> None:
            _report_failures(timeline)
            try:
                if inspect.isawaitable(result := add_hooks(supervisor)):
                    await result
            except (Exception, SystemExit) as error:
                raise self._failure(f"{self.function}(supervisor)", error) from None

        return prepare

    def _import(self) -> Callable[[Supervisor], object]:
        sys.path.insert(0, str(self.path.parent))  # as if it were run, so it finds its neighbours
        name = self.path.stem if self.path.stem not in sys.modules else "_drill_hooks"
        loader = SourceFileLoader(name, str(self.path))
        spec = importlib.util.spec_from_loader(name, loader)
        assert spec is not None
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            loader.exec_module(module)
        except (Exception, SystemExit) as error:
            raise self._failure(f"importing {self.path.name}", error) from None
        functions = {name: value for name, value in vars(module).items() if callable(value)}
        if self.function not in functions:
            close = did_you_mean(self.function, functions)
            hint = f"did you mean {close}?" if close else "add one that takes the Supervisor"
            raise DrillError(f"--hooks: {self.path.name} has no function {self.function}; {hint}")
        function: Callable[[Supervisor], object] = functions[self.function]
        return function

    def _failure(self, action: str, error: BaseException) -> DrillError:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(self.path)]
        where = f" at line {lines[-1]}" if lines else ""
        return DrillError(f"--hooks: {action} raised {summary(error)}{where}")


def summary(error: BaseException) -> str:
    return " ".join(secrets.mask(f"{type(error).__name__}: {error}").split())


class _Failures(logging.Handler):
    def __init__(self, timeline: Timeline) -> None:
        super().__init__(logging.ERROR)
        self._timeline = timeline

    def emit(self, record: logging.LogRecord) -> None:
        if what := _FAILURES.get(record.msg):
            fields = vars(record)
            name = fields["hook"].rpartition(".")[2]
            self._timeline.add("hook_failed", f"{name} {what.format_map(fields)}")


def _report_failures(timeline: Timeline) -> None:
    """A supervisor only logs a hook's failure, so that it cannot break the call."""
    logging.disable(logging.NOTSET)  # the hooks' own logs are heard, but not the staged errors
    for library in ("livekit", "asyncio", "aiohttp", "httpx", "openai"):
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)
    ours = logging.getLogger("voice_supervisor")
    ours.handlers, ours.propagate = [_Failures(timeline)], False
    ours.setLevel(logging.ERROR)
