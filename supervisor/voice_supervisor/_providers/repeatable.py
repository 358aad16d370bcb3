"""Whether a request to an LLM is safe to send twice.

An LLM may run tools inside `chat()`, as a LangGraph agent does, and nothing shows from outside that
it has. So only those that are known just to ask a model are hedged, doubted or asked again.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from livekit.agents import llm

from voice_supervisor._base.log import log_and_suppress
from voice_supervisor._livekit.classes import is_under
from voice_supervisor._livekit.optional import unwrap

from .candidate import Candidate
from .profile import Vendor, profiles

_TOOL_FIELDS = ("tools", "mcp_servers")


class Repeatable:
    """Marks an LLM class of our own as safe to ask twice."""


def is_repeatable(
    candidate: Candidate, tools: Sequence[llm.Tool], arguments: Mapping[str, Any]
) -> bool:
    """What the user has said of the provider comes first."""
    if candidate.repeatable is not None:
        return candidate.repeatable
    if names_servers_tools(arguments.get("extra_kwargs")):
        return False
    return not has_tools_that_act(tools) and only_asks_a_model(candidate)


def has_tools_that_act(tools: Sequence[object]) -> bool:
    """Whether the provider may run any of them itself, to some effect."""
    return any(_may_act(type(tool)) for tool in tools if isinstance(tool, llm.ProviderTool))


def only_asks_a_model(candidate: Candidate) -> bool:
    plugin = unwrap(candidate.plugin)
    if not _is_a_vendors_class(type(plugin)):
        return False
    with log_and_suppress("profile"):
        return not any(profile.runs_tools(plugin) for profile in profiles())
    return False


def names_servers_tools(fields: object) -> bool:
    """Whether a request's extra fields give the server tools of its own to run, as MCP's are."""
    if not isinstance(fields, Mapping):
        return False
    return any(map(fields.get, _TOOL_FIELDS)) or names_servers_tools(fields.get("extra_body"))


def _is_a_vendors_class(kind: type) -> bool:
    if issubclass(kind, Repeatable):
        return True
    # An application's subclass may do anything in a `chat()` of its own.
    author = next(cls for cls in kind.__mro__ if "chat" in vars(cls))
    is_livekits = author.__module__.startswith("livekit.")
    classes = kind.__mro__ if is_livekits else (author,)
    known = (profile for profile in profiles() if profile.repeatable)
    return any(_is_from(cls, profile) for profile in known for cls in classes)


def _is_from(kind: type, profile: Vendor) -> bool:
    return is_under(kind, profile.module or f"livekit.plugins.{profile.name}")


@functools.cache
def _may_act(tool: type) -> bool:
    return not any(_is_read_only(cls) for cls in tool.__mro__)


def _is_read_only(tool: type) -> bool:
    """A name counts only in LiveKit's plugins, or in the module of the profile that gives it."""
    return any(
        tool.__name__ in profile.read_only_tools
        and (is_under(tool, "livekit.plugins") or _is_from(tool, profile))
        for profile in profiles()
    )
