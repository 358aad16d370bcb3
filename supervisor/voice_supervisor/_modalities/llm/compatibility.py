"""Finds the tools and options of a request that a backup LLM cannot handle.

A request is written for the chain's first choice. A backup that lacks one of its tools or options
is never used as a hedge, which is a request that is started because another is late. After a
failure, a backup is asked without the tools that it lacks, but a missing option rules it out.
"""

import inspect
from collections.abc import Mapping, Sequence

from livekit.agents import llm

from voice_supervisor._livekit.classes import plugin_package_of
from voice_supervisor._livekit.optional import unwrap
from voice_supervisor._providers.candidate import Candidate

# Options of `chat()` whose values mean the same to every plugin.
_PORTABLE_OPTIONS = {"parallel_tool_calls", "tool_choice"}
# Every plugin also takes `extra_kwargs`, though its contents are for one vendor.
_STANDARD_OPTIONS = _PORTABLE_OPTIONS | {"extra_kwargs"}


def missing_tools(
    candidate: Candidate, first: Candidate, tools: Sequence[llm.Tool]
) -> list[llm.Tool]:
    """Return the tools that the `first` choice's vendor runs itself, and `candidate` cannot.

    Web search is such a tool. A backup is assumed to have it only if the backup uses the same
    LiveKit plugin class as the first choice.
    """
    plugin_class = type(unwrap(candidate.plugin))
    is_same_class = plugin_class is type(unwrap(first.plugin))
    if candidate is first or (is_same_class and plugin_package_of(plugin_class)):
        return []

    provider_tools = (tool for tool in tools if isinstance(tool, llm.ProviderTool))
    return [
        tool for tool in provider_tools if plugin_package_of(type(tool)) in (None, first.vendor)
    ]


def missing_options(candidate: Candidate, options: Mapping[str, object]) -> list[str]:
    """Return the options, such as `response_format`, that the plugin's `chat()` does not take."""
    unusual = options.keys() - _STANDARD_OPTIONS
    if not unusual:
        return []

    parameters = inspect.signature(unwrap(candidate.plugin).chat).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return []
    return sorted(unusual - parameters.keys())


def vendor_specific_options(options: Mapping[str, object]) -> list[str]:
    """Return the options whose values one vendor may accept and another refuse."""
    return sorted(options.keys() - _PORTABLE_OPTIONS)
