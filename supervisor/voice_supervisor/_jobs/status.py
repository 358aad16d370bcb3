"""What a job tells its worker as it goes, since a dead one can tell it nothing."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Status:
    is_open: bool = True
    """The caller would be stranded if the process ended now."""
    is_escalating: bool = False
    caller: str | None = None
    caller_kind: str = "STANDARD"
    """By name, since the server's protocol and the client's number the kinds differently."""


statuses: dict[str, Status] = {}
"""In the worker, by job id, until the job's process has gone."""


def note(job_id: str, status: Status) -> None:
    statuses[job_id] = status
