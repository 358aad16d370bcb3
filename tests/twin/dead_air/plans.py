"""Draws a call from a seed: what the caller asks for, and which part of the call will hang."""

import random
from dataclasses import dataclass

# Each part that can hang: the request that reaches it, and what the incident must say of it.
PARTS = {
    "stt": ("chat", "provider:stt"),
    "stt_node": ("chat", "node:stt_node"),
    "turn_detector": ("chat", "turn_detection"),
    "on_user_turn_completed": ("chat", "node:on_user_turn_completed"),
    "llm": ("chat", "provider:llm"),
    "llm_node": ("chat", "node:llm_node"),
    "llm_node_end": ("chat", "node:llm_node"),
    "tts": ("chat", "provider:tts"),
    "tts_node": ("chat", "node:tts_node"),
    "tts_node_end": ("chat", "node:tts_node"),
    "transcription_node": ("chat", "node:transcription_node"),
    "realtime": ("chat", "provider:realtime"),
    "realtime_audio_output_node": ("chat", "node:realtime_audio_output_node"),
    "capture_frame": ("chat", "audio_output"),
    "playback": ("chat", "audio_output"),
    "say": ("announce", "node:tts_node"),
    "tool": ("book", "tool:book"),
    "on_exit": ("transfer", "node:on_exit"),
    "toolset": ("transfer", "agent_change"),
    "on_enter": ("transfer", "node:on_enter"),
    "task_on_enter": ("survey", "node:on_enter"),
    "after_task": ("survey", "tool:survey"),
}
_REALTIME_ONLY = {"realtime", "realtime_audio_output_node"}
_EITHER = {"capture_frame", "playback", "tool", "on_exit", "toolset", "on_enter"}

# What may come before the hang. All but the first three hold a rightful silence, or a long sound.
_STEPS = ("chat", "book", "transfer", "pause", "hold", "background", "story", "noise")
_PIPELINE_STEPS = (*_STEPS, "survey", "colleague", "ignore", "quiet", "dictate")


@dataclass(frozen=True)
class Plan:
    limit: float
    """The setting `DEAD_AIR_AFTER`."""
    is_realtime: bool
    is_synchronized: bool
    steps: tuple[str, ...]
    part: str
    """What hangs, from the request that follows the steps."""
    slow_seconds: float
    """How long a slow tool takes, and how long `part` takes in the healthy twin."""
    hello_every: float | None
    """The pause after which the caller says "hello?" into a silence, if they do."""

    @property
    def long_seconds(self):
        """The length of a rightful silence, which the clock would not allow of any other."""
        return self.limit + 4


def draw(seed):
    rng = random.Random(f"dead air {seed}")
    part = list(PARTS)[seed % len(PARTS)]
    is_realtime = part in _REALTIME_ONLY or (part in _EITHER and rng.random() < 0.4)
    # Most limits are short, since a call costs time in proportion to its length.
    limit = rng.choices([10, 15, 25, 60], [10, 5, 2, 1])[0]
    steps = rng.choices(_STEPS if is_realtime else _PIPELINE_STEPS, k=rng.randint(1, 2))
    return Plan(
        limit=limit,
        is_realtime=is_realtime,
        is_synchronized=is_realtime or rng.random() < 0.5,
        steps=tuple(steps),
        part=part,
        slow_seconds=round(rng.uniform(0.2, 0.6) * limit, 1),
        hello_every=rng.choice([None, round(rng.uniform(2.3, 7), 1)]),
    )
