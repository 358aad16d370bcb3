"""For tests that write a plan out, so that it stays the same when the generator changes."""

from .plans import Ears, Model, Plan, Turn, Voice

FIRST = Turn(phrases=("ask0 ask1",), reply="Red0 red1.")
SECOND = Turn(phrases=("pay0 pay1",), reply="Tan0 tan1.")


def plan_of(*turns, **changes):
    """With two plain providers of each kind."""
    usual = {
        "turn_detection": "vad",
        "stt": (Ears(latency=0.3), Ears(latency=0.3)),
        "llm": (Model(latency=0.3), Model(latency=0.3)),
        "tts": (Voice(latency=0.2), Voice(latency=0.2)),
    }
    return Plan(seed=0, turns=turns, **(usual | changes))
