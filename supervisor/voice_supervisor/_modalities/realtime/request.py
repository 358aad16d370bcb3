"""A reply that the session has asked for, in a form that any model can be asked again."""

import asyncio
import copy
from collections.abc import AsyncIterable, Callable, Collection, Sequence
from typing import Any, Self

from livekit.agents import llm, utils

from .link import Link

_GO_ON = (
    "Your last message was cut off. Say only the rest of it, from exactly where it stopped. "
    "Do not start again, apologise or mention this. If you were about to call a tool, call it."
)
_SAY = "Say exactly this, and nothing else: {}"

Asked = asyncio.Future[llm.GenerationCreatedEvent]
CallFilter = Callable[[llm.FunctionCall], bool]
"""Says whether a tool call may be passed on."""


def allow_any(call: llm.FunctionCall) -> bool:
    return True


def other_tools_than(names: Collection[str]) -> CallFilter:
    return lambda call: call.name not in names


class ReplyRequest:
    def __init__(self, **options: Any) -> None:
        self._options = {name: value for name, value in options.items() if utils.is_given(value)}

    def allows(self, call: llm.FunctionCall) -> bool:
        tools = self._options.get("tools")
        is_offered = tools is None or call.name in llm.ToolContext(tools).function_tools
        return is_offered and self._options.get("tool_choice") != "none"

    def without(self, names: Collection[str], usual: Sequence[llm.Tool]) -> Self:
        """The same request, with these tools not offered. `usual` are the session's."""
        if not names:
            return self
        tools = self._options.get("tools", usual)
        narrowed = copy.copy(self)
        narrowed._options = self._options | {"tools": [t for t in tools if t.id not in names]}
        return narrowed

    def send(self, link: Link, *, was_cut: bool) -> Asked | None:
        """None if the link broke."""
        return self._ask(link, self._options.get("instructions"), was_cut=was_cut)

    def _ask(self, link: Link, instructions: str | None, *, was_cut: bool) -> Asked | None:
        options = dict(self._options) if link.session.capabilities.per_response_tool_choice else {}
        if instructions := "\n".join(filter(None, [instructions, _GO_ON * was_cut])):
            options["instructions"] = instructions
        asked: Asked | None = link.tell("generate_reply", **options)
        return asked


class Rest(ReplyRequest):
    """For what is left of a reply that was cut, once its own streams have ended."""

    def __init__(self, whole: ReplyRequest) -> None:
        super().__init__(**whole._options)
        self._whole = whole

    def send(self, link: Link, *, was_cut: bool) -> Asked | None:
        return self._whole.send(link, was_cut=True)


class Recital(ReplyRequest):
    """For `say()`, which the first model supports and its successor may not."""

    def __init__(self, text: str | AsyncIterable[str]) -> None:
        super().__init__()
        self._text = text

    def send(self, link: Link, *, was_cut: bool) -> Asked | None:
        text = self._text
        if not isinstance(text, str):
            text, self._text = utils.aio.itertools.tee(text, 2)
        if link.session.capabilities.supports_say and not was_cut:
            asked: Asked | None = link.tell("say", text)
            return asked
        return asyncio.ensure_future(self._dictate(link, text, was_cut=was_cut))

    async def _dictate(
        self, link: Link, text: str | AsyncIterable[str], *, was_cut: bool
    ) -> llm.GenerationCreatedEvent:
        whole = text if isinstance(text, str) else "".join([piece async for piece in text])
        if asked := self._ask(link, _SAY.format(whole), was_cut=was_cut):
            return await asked
        raise llm.RealtimeError("realtime session closed")
