"""For a health store."""

from voice_supervisor._health.store import Store

__all__ = ["Store"]
