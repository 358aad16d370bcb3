"""A vendor's view of an LLM's reply on the wire."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar


class ReplyReader:
    """Reads what an LLM's plugin takes off the wire and drops: signs of life, and the ending."""

    method: ClassVar[str] = ""
    """The method of the plugin's stream that parses each event. `read` gets its arguments."""
    sees_the_end: ClassVar[bool] = False
    """Whether a reply for which `end` was not called has been cut short."""

    def __init__(self, on_life: Callable[[], None], on_end: Callable[[], None]) -> None:
        self.has_ended = self.is_filtered = False
        self.tool_calls_begun = 0
        self._on_life, self._on_end = on_life, on_end

    def read(self, *arguments: Any) -> None: ...

    def note(self, holder: object, *fields: str) -> None:
        """Text in any of these fields is a sign of life."""
        if any(str(getattr(holder, field, None) or "").strip() for field in fields):
            self._on_life()

    def end(self) -> None:
        if not self.has_ended:
            self.has_ended = True
            self._on_end()


def attach_reader(
    stream: object,
    kinds: Iterable[type[ReplyReader]],
    on_life: Callable[[], None],
    on_end: Callable[[], None],
) -> ReplyReader:
    """Call it before the first await. A stream that none of them knows gets a blind reader."""
    reader = next((k for k in kinds if hasattr(stream, k.method)), ReplyReader)(on_life, on_end)
    if reader.method:
        parse = getattr(stream, reader.method)

        def read_and_parse(*arguments: Any, **options: Any) -> Any:
            reader.read(*arguments)
            return parse(*arguments, **options)

        setattr(stream, reader.method, read_and_parse)
    return reader
