"""The STT, LLM and TTS that the session sees."""
