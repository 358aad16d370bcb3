"""What a model gives in place of its reply, around a plugin and on the simulator's wire alike."""

import re
from collections.abc import Sequence
from typing import Protocol, TypeVar

REWRITTEN = ("tool-markup", "reasoning", "loop", "ellipsis")
FILLER = "\n-"

_THOUGHT = "<thinking>The caller is waiting. We will keep it short.</thinking>"
_LOOPS = 40
_SENTENCE_END = re.compile(r"(?<=[.!?\u0964])\s|(?<=[\u3002\uff01\uff1f])")


class _Call(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def arguments(self) -> str: ...


Call = TypeVar("Call", bound=_Call)


def rewrite(kind: str | None, text: str, calls: Sequence[Call]) -> tuple[str, Sequence[Call]]:
    """A whole reply's text and tool calls, as a fault of this kind leaves them."""
    match kind:
        case "tool-markup":
            written = (f"<function={call.name}>{call.arguments}</function>" for call in calls)
            return text + "".join(written), ()
        case "reasoning":
            return _THOUGHT + text, calls
        case "loop" if text.strip():
            first = _SENTENCE_END.split(text.strip())[0]
            return " ".join([first] * _LOOPS), ()
        case "ellipsis":
            return "...", ()
    return text, calls


def tokens(text: str) -> list[str]:
    return re.findall(r"\s*\S+|\s+", text)


class HistoryFilter:
    """A content filter that objects to the first thing it is told, wherever that is in a chat."""

    _refused = ""

    def refuses(self, said: Sequence[str]) -> bool:
        """`said` is the caller's messages, in order."""
        if said and not self._refused:
            self._refused = said[-1]
        return bool(self._refused) and any(self._refused in text for text in said)
