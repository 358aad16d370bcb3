"""The control question for an LLM that has said nothing, and the count of its silent turns."""

from collections.abc import Mapping, Sequence
from typing import Any

from livekit.agents import APIConnectOptions, APIError, llm

from voice_supervisor._failover.work import AttemptReporter
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import NoOutput
from voice_supervisor._providers.profile import is_empty_reply, readers_for
from voice_supervisor._providers.reply_reader import attach_reader
from voice_supervisor._providers.streams import StreamCloser
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.race.control import CONTROL_PROMPT, LONG_SILENCE
from voice_supervisor_policies.text import is_pronounceable

from .history import Origins

_ROUTING = ("extra_headers", "extra_query")


async def ask(
    candidate: Candidate,
    options: APIConnectOptions,
    streams: StreamCloser,
    origins: Origins,
    report: AttemptReporter[Any],
    *,
    arguments: Mapping[str, Any],
    marks_will_do: bool,
) -> None:
    """Returns at the model's first word, and raises if it has none.

    `arguments` are those of the request that it was silent to.
    """
    chat = llm.ChatContext([llm.ChatMessage(role="user", content=[CONTROL_PROMPT])])
    # A plugin that remembers the conversation must keep this exchange out of it.
    origins.lose_step(candidate)
    origins.catch_up(candidate)
    # A gateway may turn away a request that lacks the application's own headers.
    given = arguments.get("extra_kwargs") or {}
    routing = {name: given[name] for name in _ROUTING if name in given}
    extra = {"extra_kwargs": routing} if routing else {}
    stream = candidate.plugin.chat(chat_ctx=chat, tools=[], conn_options=options, **extra)
    reader = attach_reader(stream, readers_for(candidate.profile), report.alive, lambda: None)
    try:
        async for chunk in stream:
            text = (chunk.delta and chunk.delta.content) or ""
            has_call = chunk.delta and chunk.delta.tool_calls
            if has_call or is_pronounceable(text) or (marks_will_do and text.strip()):
                return
    except APIError as error:
        reader.explain(error)
        if not is_empty_reply(error):
            raise
    finally:
        origins.lose_step(candidate)
        streams.close(stream)
    if not reader.is_filtered:  # a refusal is an answer
        raise NoOutput(Kind.MISS, "empty completion")


def is_long_silence(candidate: Candidate, items: Sequence[llm.ChatItem]) -> bool:
    """Count an empty reply to this chat, and say whether it makes too many turns in a row."""
    said = [item for item in items if item.type != "message" or item.role in ("user", "assistant")]
    if not (said and said[-1].type == "message" and said[-1].role == "user"):
        return False  # only silence to the caller's own words counts
    if len(candidate.silent_turns) < LONG_SILENCE:
        # A turn is known by what came before it, since LiveKit may ask early and then ask again.
        candidate.silent_turns.add(said[-2].id if len(said) > 1 else "")
    return len(candidate.silent_turns) >= LONG_SILENCE
