"""The protocol that a health store implements, so that calls can share providers' health.

Declare the store's class in the `voice_supervisor.health_stores` entry point group, under the URL
scheme that it serves.
"""

from voice_supervisor._health.store import Store

__all__ = ["Store"]
