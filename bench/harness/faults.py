"""Random faults for the primaries of the `crowd` and `marathon` parts.

About a fifth of a primary's requests meet one of seven faults, each as likely as the others: a 500,
a 429, a hang, a delay of 3 s, an empty answer, or a drop or a stall part-way. Backups stay healthy.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import replace

from livekit.agents import llm

from voice_supervisor._base.records import PIPELINE
from voice_supervisor.testing import Fault, with_faults
from voice_supervisor_tools.rehearsal.simulator.components import CallComponents

from .calls import LONG_ANSWER, QUESTION
from .latencies import LatencyDraws
from .stacks import build_all_at_once

_FAULTY_SHARE = 0.2
_REQUESTS_PER_TURN = 4  # a generous allowance for one provider, with its retries and checks

_FAULTS_BEFORE_OUTPUT = (
    Fault("500"),
    Fault("429", seconds=2),
    Fault("hang"),
    Fault("slow", seconds=3),
    Fault("empty"),
)
# Where a drop or a stall strikes: in seconds of audio for the STT and TTS, and chunks for the LLM.
_BREAKS_AFTER = {"stt": 0.5, "llm": 3, "tts": 0.5}


def random_faults(modality: str, seed: int, turns: int) -> list[Fault]:
    """Return faults that hit about a fifth of a provider's requests in this many turns."""
    rng = random.Random(f"{modality} {seed}")
    after = _BREAKS_AFTER[modality]
    kinds = [*_FAULTS_BEFORE_OUTPUT, Fault("drop", after=after), Fault("stall", after=after)]
    chance = _FAULTY_SHARE / len(kinds)
    requests = range(1, _REQUESTS_PER_TURN * turns)

    faults = []
    for kind in kinds:
        hit = [request for request in requests if rng.random() < chance]
        faults.append(replace(kind, requests=hit))
    return faults


def build_breakable(draws: LatencyDraws) -> CallComponents:
    """Build fakes whose primaries are healthy until `set_faults` is called."""
    components = build_all_at_once(draws, _reply_to_chat)
    for modality in PIPELINE:
        chain = getattr(components, modality)
        chain[0] = with_faults(chain[0])
    return components


def set_faults(components: CallComponents, seed: int, turns: int) -> None:
    """Give each primary of `build_breakable` random faults for this many turns, or none for 0."""
    for modality in PIPELINE:
        primary = getattr(components, modality)[0]
        primary.faults[:] = random_faults(modality, seed, turns)


def reply_to(user_messages: Sequence[str | None]) -> str:
    """Return `LONG_ANSWER` only if the whole question reached the LLM, so that lost words show.

    After a reply breaks off, the last message is the supervisor's request for the rest, which says
    that it was "cut off". This skips that message, and gives the answer again from its start.
    """
    questions = [text for text in user_messages[-2:] if text and "cut off" not in text]
    return LONG_ANSWER if questions and questions[-1] == QUESTION else "Pardon?"


def _reply_to_chat(chat: llm.ChatContext) -> str:
    # Only the end is read, so that the fake stays quick in a very long call.
    recent = [item for item in chat.items[-4:] if item.type == "message"]
    return reply_to([item.text_content for item in recent if item.role == "user"])
