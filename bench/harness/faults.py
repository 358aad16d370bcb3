"""Random faults for a primary, and fake providers that have them."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import replace

from livekit.agents import llm

from voice_supervisor.testing import Fault, with_faults
from voice_supervisor_tools.rehearsal.simulator.call import CallComponents

from .calls import LONG_ANSWER, QUESTION
from .fakes import Draws, fake_parts

SHARE = 0.2

_BEFORE_OUTPUT = (
    Fault("500"),
    Fault("429", seconds=2),
    Fault("hang"),
    Fault("slow", seconds=3),
    Fault("empty"),
)
_PART_WAY = {"stt": 0.5, "llm": 3, "tts": 0.5}


def random_faults(modality: str, seed: int, requests: Sequence[int]) -> list[Fault]:
    """Faults that hit about `SHARE` of these requests."""
    draw = random.Random(f"{modality} {seed}")
    after = _PART_WAY[modality]
    kinds = [*_BEFORE_OUTPUT, Fault("drop", after=after), Fault("stall", after=after)]
    return [
        replace(kind, requests=[n for n in requests if draw.random() < SHARE / len(kinds)])
        for kind in kinds
    ]


def answer_to(heard: Sequence[str | None]) -> str:
    """Right only if the question was heard whole. After a cut, the model starts again."""
    questions = [text for text in heard[-2:] if text and "cut off" not in text]
    return LONG_ANSWER if questions[-1:] == [QUESTION] else "Pardon?"


def _reply(chat: llm.ChatContext) -> str:
    recent = [item for item in chat.items[-4:] if item.type == "message"]
    return answer_to([item.text_content for item in recent if item.role == "user"])


def faulty_parts(draws: Draws) -> CallComponents:
    """Each primary is a `with_faults` wrapper, as yet with no faults."""
    parts = fake_parts(draws, _reply)
    for modality in _PART_WAY:
        chain = getattr(parts, modality)
        chain[0] = with_faults(chain[0])
    return parts


def set_faults(parts: CallComponents, seed: int, requests: Sequence[int]) -> None:
    for modality in _PART_WAY:
        getattr(parts, modality)[0].faults[:] = random_faults(modality, seed, requests)
