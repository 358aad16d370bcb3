"""What an observer of every call needs, such as the built-in Prometheus metrics.

An observer is a function that receives each record of a call. Declare a function that returns one
in the `voice_supervisor.observers` entry point group, and it is called when metrics are on.

- `records` is the module that defines the records.
- `in_worker` runs a function in the worker's process, where its results outlive the call.
- `mask` hides API keys in text.
"""

from voice_supervisor._base import records
from voice_supervisor._base.secrets import mask
from voice_supervisor._livekit.worker_channel import in_worker

__all__ = ["in_worker", "mask", "records"]
