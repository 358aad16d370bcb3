"""What a job tells its worker as it goes, since a dead one can tell it nothing."""

import asyncio
import json
import socket
from collections.abc import Callable
from dataclasses import astuple, dataclass

from voice_supervisor._base.log import log_and_suppress


@dataclass(frozen=True)
class JobStatus:
    is_open: bool = True
    """The caller would be stranded if the process ended now."""
    is_escalating: bool = False
    caller: str | None = None
    caller_kind: str = "STANDARD"
    """By name, since the server's protocol and the client's number the kinds differently."""
    has_raised: bool = False


class StatusChannel:
    """The worker makes one, and each job's process is given a copy.

    A lost report would make a crash of a call that ended well. So reports do not ride on LiveKit's
    log channel, which is written late, and which an application's logging set-up can close.
    """

    def __init__(self) -> None:
        self._jobs_end, self._workers_end = socket.socketpair()
        self._jobs_end.setblocking(False)
        self._workers_end.setblocking(False)

    def send(self, job_id: str, status: JobStatus) -> None:
        """In a job. One short write, which another job's cannot split."""
        self._jobs_end.send(json.dumps([job_id, *astuple(status)]).encode() + b"\n")

    async def listen(self, on_status: Callable[[str, JobStatus], None]) -> None:
        """In the worker. It has read a job's last report before LiveKit notices its exit."""
        loop = asyncio.get_running_loop()
        rest = b""
        while data := await loop.sock_recv(self._workers_end, 1 << 20):
            *lines, rest = (rest + data).split(b"\n")
            for line in lines:
                with log_and_suppress("job"):
                    job_id, *fields = json.loads(line)
                    on_status(job_id, JobStatus(*fields))

    def close(self) -> None:
        self._jobs_end.close()
        self._workers_end.close()
