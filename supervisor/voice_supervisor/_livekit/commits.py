"""Reads how far a push-to-talk turn has got. No event says that LiveKit has stopped waiting."""

import asyncio
from typing import Any

from livekit.agents import AgentSession


def last_commit(session: AgentSession[Any]) -> asyncio.Task[None] | None:
    """The task of the last `commit_user_turn`, which is done once it takes no more words."""
    recognition = getattr(session._activity, "_audio_recognition", None)
    task: asyncio.Task[None] | None = getattr(recognition, "_commit_user_turn_atask", None)
    return task
