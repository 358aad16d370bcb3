"""Fake providers, scripted faults and a simulated caller, for testing a voice agent offline."""

from voice_supervisor._base.fault_kinds import Fault
from voice_supervisor._faults.inject import with_faults

from ._caller import TURN_HANDLING, Caller
from ._fake_llm import FakeLLM
from ._fake_realtime import FakeRealtime
from ._fake_stt import FakeSTT
from ._fake_tts import FakeTTS
from ._fake_vad import FakeVAD

__all__ = [
    "TURN_HANDLING",
    "Caller",
    "FakeLLM",
    "FakeRealtime",
    "FakeSTT",
    "FakeTTS",
    "FakeVAD",
    "Fault",
    "with_faults",
]
