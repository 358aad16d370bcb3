"""The supervised STT, LLM, TTS and realtime model that a session is given.

Each implements LiveKit's interface for its modality, and serves it from a chain of providers. The
session cannot tell it from an ordinary plugin.
"""
