"""The supervised TTS."""
