"""The state machines behind the supervised realtime (speech-to-speech) model."""
