"""Puts a provider's stream on our timeline, which counts audio and not the wall clock.

Up to LiveKit 1.8, `start_time_offset` stays as it was set. From 1.9, a stream works it out again
when it reads its first frame, from when that frame was pushed. That is only an estimate for audio
that is replayed or relayed, and we need times to be exact positions in the audio.
"""

import time
from typing import Any

from livekit.agents import stt

from .probe import STREAMS_ANCHOR_THEMSELVES


def start_at(stream: stt.RecognizeStream, offset: float, *, backlog: float = 0.0) -> None:
    """Date the first frame at `offset`. `backlog` is how many seconds ago it was spoken."""
    if STREAMS_ANCHOR_THEMSELVES:
        _anchor(stream, offset, time.time() - backlog - offset)
    else:
        stream.start_time_offset = offset


def follow(inner: stt.RecognizeStream, outer: stt.RecognizeStream) -> None:
    """Call before passing on each of a wrapper's frames."""
    if not STREAMS_ANCHOR_THEMSELVES:
        inner.start_time_offset = outer.start_time_offset
    elif (origin := _queue(outer).input_started_at) != _queue(inner).input_started_at:
        _anchor(inner, outer.start_time_offset, origin)


def _anchor(stream: stt.RecognizeStream, offset: float, origin: float) -> None:
    # With the wall-clock origin, a plugin that reconnects by itself still finds its new offset.
    queue = _queue(stream)
    queue.input_started_at = origin
    queue._first_frame_at = origin + offset
    queue._start_time_offset = offset


def _queue(stream: stt.RecognizeStream) -> Any:
    return stream._input_ch
