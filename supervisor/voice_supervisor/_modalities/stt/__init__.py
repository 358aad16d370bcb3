"""The supervised STT."""
