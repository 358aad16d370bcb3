"""An OpenAI realtime model as a voice: it is asked to read aloud, and checked as it does."""

from ._tts import TTS

__all__ = ["TTS"]
