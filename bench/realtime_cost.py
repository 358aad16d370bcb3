"""What `cost` measures, for a healthy call on OpenAI's realtime plugin.

A bare session runs no VAD beside such a model unless it is given one, so both cases are measured.
"""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import partial
from typing import Any

from livekit.agents import NOT_GIVEN

from voice_supervisor_tools.rehearsal.simulator.call import CallComponents, opened, parts_of
from voice_supervisor_tools.rehearsal.simulator.stack import Stack

from .contenders import BARE, SESSION_OPTIONS, SUPERVISOR
from .cost import Build, compare
from .plugins import Urls
from .report import Result


def measure(scale: float) -> Result:
    builds: dict[str, Build] = {"Default": partial(_realtime, vad=NOT_GIVEN), "Given": _realtime}
    return compare("VAD", builds, [BARE, "Adapters", SUPERVISOR], scale)


def _realtime(
    primary: Urls, backup: Urls | None, **options: Any
) -> AbstractAsyncContextManager[CallComponents]:
    stack = Stack(2 if backup else 1, pipeline=False)
    parts = parts_of(stack, {"groq": primary.llm, "openai": (backup or primary).llm})
    options = {**SESSION_OPTIONS, **parts.session_options, **options}
    return opened(replace(parts, session_options=options))
