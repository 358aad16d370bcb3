"""Measures the CPU time, the memory and the first word of a healthy call on a realtime model.

Method: that of the `cost` part, but with OpenAI's realtime plugin in place of the STT, LLM and TTS.
So each figure is from two calls of 58 s, each in a fresh process and in real time, with a simulated
vendor on loopback and no room. The adapter and the supervisor have two models each.

The supervisor runs a VAD stream of its own, to notice a deaf model and to know which speech to
replay. It does not borrow the session's stream, as it does for an STT. So there are two cases:

- Default: beside a model that takes the turns, a bare session runs no VAD and a supervised call
  runs one.
- Given: the session is given a `vad`, so a bare session runs one and a supervised call runs two.

Targets: over a bare session, the supervisor takes at most 1.10 times the CPU and the memory, and at
most 1.02 times as long to the first word.
"""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import partial
from typing import Any

from livekit.agents import NOT_GIVEN

from voice_supervisor_tools.rehearsal.simulator.components import (
    CallComponents,
    build_components,
    open_components,
)
from voice_supervisor_tools.rehearsal.simulator.layout import ProviderLayout

from .cost import ComponentsFactory, compare_costs
from .harness.contenders import ADAPTERS, BARE, SESSION_OPTIONS, SUPERVISOR
from .harness.plugins import VendorUrls
from .harness.report import PartResult


def measure(scale: float) -> PartResult:
    """Run this share of the rounds, and return a row for each case and contender."""
    cases: dict[str, ComponentsFactory] = {
        "Default": partial(_open_realtime, vad=NOT_GIVEN),
        "Given": _open_realtime,
    }
    return compare_costs("VAD", cases, [BARE, ADAPTERS, SUPERVISOR], scale)


def _open_realtime(
    primary: VendorUrls, backup: VendorUrls | None, **session_options: Any
) -> AbstractAsyncContextManager[CallComponents]:
    """Open one realtime model, or two if there is a backup. Each uses its vendor's `llm` URL."""
    stack = ProviderLayout(realtime_models=2 if backup else 1, pipeline=False)
    # The simulator calls its first vendor "groq" and its second "openai", whatever they serve.
    components = build_components(stack, {"groq": primary.llm, "openai": (backup or primary).llm})
    options = {**SESSION_OPTIONS, **components.session_options, **session_options}
    return open_components(replace(components, session_options=options))
