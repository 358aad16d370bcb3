"""A vendor's view of an LLM's reply on the wire."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Sequence
from typing import Any, ClassVar

from livekit.agents import APIError

from voice_supervisor._livekit.classes import is_a
from voice_supervisor_policies.text import is_pronounceable


class ReplyReader:
    """Reads what an LLM's plugin takes off the wire and drops: signs of life, and the ending."""

    streams: ClassVar[Sequence[str]] = ()
    """The dotted paths of the stream classes that it reads. With none, it reads its profile's."""
    method: ClassVar[str] = ""
    """The method of the plugin's stream that parses each event. `read` gets its arguments."""
    sees_the_end: bool = False
    """Whether a reply for which `end` was not called has been cut short.

    Set it on reading an event that you recognise, since a subclass may never call `method`.
    """
    usage_is_an_end: ClassVar[bool] = False
    """Whether usage comes only after a whole reply, and so stands in for `end`."""

    def __init__(self, on_life: Callable[[], None], on_end: Callable[[], None]) -> None:
        self.has_ended = self.is_filtered = False
        self.tool_calls_begun = 0
        self._on_life = on_life
        self._on_end = on_end

    def attach(self, stream: Any) -> None:
        self.watch(stream, self.method, self.read)

    def read(self, *arguments: Any) -> None: ...

    def explain(self, error: APIError) -> None:
        """Give the plugin's error the status and body that it left out."""

    def note(self, holder: object, *fields: str) -> None:
        """A letter or digit in any of these fields is a sign of life."""
        if any(is_pronounceable(str(getattr(holder, field, None) or "")) for field in fields):
            self._on_life()

    def end(self) -> None:
        if not self.has_ended:
            self.has_ended = True
            self._on_end()

    def watch(self, stream: Any, method: str, read: Callable[..., None]) -> None:
        """`read` gets the arguments of each call of that method, if the stream has it."""
        if parse := getattr(stream, method, None):

            def read_and_parse(*arguments: Any, **options: Any) -> Any:
                read(*arguments)
                return parse(*arguments, **options)

            setattr(stream, method, read_and_parse)

    def tap(self, stream: Any, path: str, read: Callable[[Any], None]) -> None:
        """For events that no method sees. `path` is the SDK's coroutine that opens their stream.

        The client is left as it is, since other streams share it.
        """

        async def passing(events: AsyncIterable[Any]) -> AsyncIterator[Any]:
            async for event in events:
                read(event)
                yield event

        def tapped(target: Any, names: list[str]) -> Any:
            async def open_events(*arguments: Any, **options: Any) -> AsyncIterator[Any]:
                return passing(await target(*arguments, **options))

            if not names:
                return open_events
            return _Overlay(target, names[0], lambda member: tapped(member, names[1:]))

        client, *names = path.split(".")
        if hasattr(stream, client):
            setattr(stream, client, tapped(getattr(stream, client), names))


class _Overlay:
    """`target`, with one member changed."""

    def __init__(self, target: object, name: str, change: Callable[[Any], Any]) -> None:
        self.__target = target
        self.__name = name
        self.__change = change

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.__target, name)
        return self.__change(member) if name == self.__name else member


def attach_reader(
    stream: object,
    kinds: Iterable[type[ReplyReader]],
    on_life: Callable[[], None],
    on_end: Callable[[], None],
) -> ReplyReader:
    """Call it before the first await. A stream that none of them knows gets a blind reader."""
    fitting = (kind for kind in kinds if not kind.streams or is_a(stream, *kind.streams))
    # A later release of the plugin may have renamed the method.
    kind = next((kind for kind in fitting if hasattr(stream, kind.method)), ReplyReader)
    reader = kind(on_life, on_end)
    reader.attach(stream)
    return reader
