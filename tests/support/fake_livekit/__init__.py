"""The tests' one stand-in for livekit-server.

`server` speaks the worker protocol and the Twirp API on 127.0.0.1. Only WebRTC is left out.
`worker` runs a real worker process against it, and in each job's process `room` stands in for the
room and its caller. `outage` places a call in the test's own process instead.
"""

from .server import FakeLiveKit
from .worker import KEYS, LIVEKIT_START, OUR_START, Metrics, Worker, free_port, run_worker, scrape

__all__ = [
    "KEYS",
    "LIVEKIT_START",
    "OUR_START",
    "FakeLiveKit",
    "Metrics",
    "Worker",
    "free_port",
    "run_worker",
    "scrape",
]
