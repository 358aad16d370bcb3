"""What you need to write an observer, such as the built-in one for Prometheus metrics.

An observer is a function that receives each *record* of a call: an event such as a request's
outcome or a change of provider. In the `voice_supervisor.observers` entry point group, declare a
factory that takes no arguments and returns your observer. It is used only when metrics are on.

- `records` is the module that defines the records.
- `in_worker` runs a function in the worker's process, where its results outlive the call.
- `mask` hides API keys in text.
"""

from voice_supervisor._base import records
from voice_supervisor._base.secrets import mask
from voice_supervisor._livekit.worker_channel import in_worker

__all__ = ["in_worker", "mask", "records"]
