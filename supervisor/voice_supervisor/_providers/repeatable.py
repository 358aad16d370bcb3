"""Whether a request to an LLM is safe to send twice.

An LLM may run tools inside `chat()`, as a LangGraph agent does, and nothing shows from outside that
it has. So only those that are known just to ask a model are hedged, doubted or asked again.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from livekit.agents import llm

from voice_supervisor._livekit.optional import unwrap

from .candidate import Candidate
from .profile import Vendor, profiles


class Repeatable:
    """Marks an LLM class of our own as safe to ask twice."""


def is_repeatable(
    candidate: Candidate, tools: Sequence[llm.Tool], arguments: Mapping[str, Any]
) -> bool:
    """What the user has said of the provider comes first."""
    if candidate.repeatable is not None:
        return candidate.repeatable
    if "tools" in (arguments.get("extra_kwargs") or ()):  # such as a server's own MCP tools
        return False
    if any(_may_act(type(tool)) for tool in tools if isinstance(tool, llm.ProviderTool)):
        return False
    return only_asks_a_model(candidate)


def only_asks_a_model(candidate: Candidate) -> bool:
    return _is_a_vendors_class(type(unwrap(candidate.plugin)))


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
    package = profile.module or f"livekit.plugins.{profile.name}"
    return f"{kind.__module__}.".startswith(f"{package}.")


@functools.cache
def _may_act(tool: type) -> bool:
    read_only = {name for profile in profiles() for name in profile.read_only_tools}
    return not any(cls.__name__ in read_only for cls in tool.__mro__)
