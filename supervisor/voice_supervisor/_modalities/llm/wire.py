"""Shows a vendor's reader each event that its plugin parses."""

from collections.abc import Callable
from typing import Any

from livekit.agents import llm

from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.profile import ReplyReader, profiles


def attach_reader(
    stream: llm.LLMStream,
    candidate: Candidate,
    on_life: Callable[[], None],
    on_end: Callable[[], None],
) -> ReplyReader:
    """Call it before the first await. A stream that no profile knows gets one that sees nothing."""
    kinds = (kind for profile in (candidate.profile, *profiles()) for kind in profile.readers)
    reader = next((k for k in kinds if hasattr(stream, k.method)), ReplyReader)(on_life, on_end)
    if reader.method:
        parse = getattr(stream, reader.method)

        def read_and_parse(*arguments: Any, **options: Any) -> Any:
            reader.read(*arguments)
            return parse(*arguments, **options)

        setattr(stream, reader.method, read_and_parse)
    return reader
