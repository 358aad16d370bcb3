"""The ways in which a faulty LLM answers without an error, and yet gives the caller nothing of use.

`FaultyLLM` and the simulated vendors both use them, so that a fault looks the same around a plugin
as on the wire.
"""

import re
from collections.abc import Sequence
from typing import Protocol, TypeVar

REWRITTEN_KINDS = ("tool-markup", "reasoning", "loop", "ellipsis")
"""The kinds of fault that `rewrite_reply` acts out."""
FILLER = "\n-"
"""An empty bullet, which the fault "filler" repeats for ever."""

_LEAKED_REASONING = "<thinking>The caller is waiting. We will keep it short.</thinking>"
_LOOP_REPEATS = 40
# Latin stops and the Devanagari danda are followed by a space. Chinese and Japanese ones are not.
_SENTENCE_END = re.compile(r"(?<=[.!?\u0964])\s|(?<=[\u3002\uff01\uff1f])")


class _RewritableToolCall(Protocol):
    """A tool call, be it LiveKit's or the simulator's."""

    @property
    def name(self) -> str: ...
    @property
    def arguments(self) -> str: ...


CallT = TypeVar("CallT", bound=_RewritableToolCall)


def rewrite_reply(
    kind: str | None, text: str, calls: Sequence[CallT]
) -> tuple[str, Sequence[CallT]]:
    """Return a whole reply's text and tool calls, as a fault of this kind leaves them."""
    match kind:
        case "tool-markup":
            markup = (f"<function={call.name}>{call.arguments}</function>" for call in calls)
            return text + "".join(markup), ()
        case "reasoning":
            return _LEAKED_REASONING + text, calls
        case "loop" if text.strip():
            first_sentence = _SENTENCE_END.split(text.strip())[0]
            return " ".join([first_sentence] * _LOOP_REPEATS), ()
        case "ellipsis":
            return "...", ()
    return text, calls


def split_tokens(text: str) -> list[str]:
    """Cut the text into chunks to stream: one for each word, with the space before it."""
    return re.findall(r"\s*\S+|\s+", text)


class HistoryFilter:
    """A content filter that objects to one message, and so to every later chat that holds it.

    It acts out "filtered-history". It objects to whatever the caller said last in the first chat
    that it sees.
    """

    def __init__(self) -> None:
        self._refused = ""

    def refuses(self, said: Sequence[str]) -> bool:
        """Whether it refuses a chat in which the caller has said these things, in order."""
        if said and not self._refused:
            self._refused = said[-1]
        return bool(self._refused) and any(self._refused in text for text in said)
