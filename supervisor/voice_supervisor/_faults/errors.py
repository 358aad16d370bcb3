"""Raises a scripted fault's error in the form that a real plugin would give it.

The form matters, since the supervisor reads an error's cause, status, body and headers to tell
what kind of failure it is.
"""

from __future__ import annotations

from livekit.agents import APIConnectionError, APIStatusError
from multidict import CIMultiDict

from voice_supervisor._base.fault_kinds import Fault

from .latency import wait_forever


def raise_if_refused(fault: Fault | None) -> None:
    """Raise the fault's error, if the fault is one that refuses a request outright."""
    if fault is None:
        return
    if fault.kind == "crash":
        raise RuntimeError("the provider's plugin crashed")
    if fault.kind == "refused":
        raise APIConnectionError from ConnectionRefusedError("connection refused")

    if rejection := fault.rejection:
        # Plugins raise `from None` in an `except`, which leaves the headers in `__context__`.
        try:
            raise _HTTPError(fault.headers)
        except _HTTPError:
            raise APIStatusError(
                rejection.message, status_code=rejection.status, body=rejection.body
            ) from None


async def break_off(fault: Fault) -> None:
    """Act out a fault that strikes part-way: "drop" raises, "stall" hangs, and "cut" returns."""
    if fault.kind == "drop":
        raise connection_reset()
    if fault.kind == "stall":
        await wait_forever()


def connection_reset() -> APIConnectionError:
    """Return the error for a connection that has broken in mid-stream."""
    error = APIConnectionError()
    error.__cause__ = ConnectionResetError("connection reset by peer")
    return error


class _HTTPError(Exception):
    """An HTTP client's error.

    Its headers are both in `response.headers`, as in OpenAI's SDK, and in `headers`, as in aiohttp.
    """

    def __init__(self, headers: dict[str, str]) -> None:
        self.headers = CIMultiDict(headers)

    @property
    def response(self) -> _HTTPError:
        return self
