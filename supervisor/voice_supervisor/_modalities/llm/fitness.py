"""Whether a backup can do all that a request asks of the first choice."""

import inspect
from collections.abc import Mapping, Sequence

from livekit.agents import llm

from voice_supervisor._livekit.optional import unwrap
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.profile import package_of

_EVERY_PLUGIN_TAKES = {"parallel_tool_calls", "tool_choice", "extra_kwargs"}


def missing_tools(
    candidate: Candidate, first: Candidate, tools: Sequence[llm.Tool]
) -> list[llm.Tool]:
    """The tools that the first choice's vendor runs itself, and that `candidate` cannot."""
    plugin = type(unwrap(candidate.plugin))
    is_alike = plugin is type(unwrap(first.plugin))
    if candidate is first or (is_alike and package_of(plugin)):
        return []
    return [
        tool
        for tool in tools
        if isinstance(tool, llm.ProviderTool) and package_of(type(tool)) in (None, first.vendor)
    ]


def particular_options(options: Mapping[str, object]) -> list[str]:
    """Those whose values one vendor may take and another not."""
    return sorted(options.keys() - (_EVERY_PLUGIN_TAKES - {"extra_kwargs"}))


def missing_options(candidate: Candidate, options: Mapping[str, object]) -> list[str]:
    """Such as `response_format`."""
    if not (unusual := options.keys() - _EVERY_PLUGIN_TAKES):
        return []
    parameters = inspect.signature(unwrap(candidate.plugin).chat).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return []
    return sorted(unusual - parameters.keys())
