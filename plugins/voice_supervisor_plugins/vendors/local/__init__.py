"""The `local/` providers, which keep a call talking when every vendor is down.

`STT` (Whisper) and `TTS` (Piper) run on this host, each in a child process that starts only when
it is needed. `LLM` talks to a server that the user runs. All three are last resorts: the supervisor
does not race them against a provider that is merely slow, and asks them only once another provider
has failed or is very late.

A call never downloads a model. `download` fetches one ahead of time.
"""

from ._download import download
from ._llm import LLM
from ._piper import TTS
from ._whisper import STT

__all__ = ["LLM", "STT", "TTS", "download"]
