"""In the worker: hands off the caller of a job whose process has died."""

import asyncio
from collections.abc import Callable, Sequence

from livekit import api
from livekit.agents import utils
from livekit.agents.job import RunningJobInfo
from livekit.agents.types import ATTRIBUTE_PUBLISH_ON_BEHALF
from livekit.agents.utils.misc import is_cloud

from voice_supervisor._base.log import log_and_suppress
from voice_supervisor._base.records import Crash, CrashEnded, CrashOutcome
from voice_supervisor._base.tasks import Tasks
from voice_supervisor._call.handoffs import configured_handoffs
from voice_supervisor._config.settings import Settings
from voice_supervisor._events.call_log import CallLog
from voice_supervisor._events.hooks import CrashHook, Hooks, metric_observers

from .status import JobStatus

_LOOK_UP = 1.5  # the caller is waiting in silence
_EXIT = 60.0
_PERSONS = (api.ParticipantInfo.STANDARD, api.ParticipantInfo.SIP, api.ParticipantInfo.CONNECTOR)


class Crashes:
    def __init__(
        self,
        settings: Settings,
        hooks: Sequence[CrashHook],
        running_jobs: Callable[[], Sequence[RunningJobInfo]],
        *,
        is_hosted: bool,
    ) -> None:
        self._settings = settings
        self._hooks = hooks
        self._is_hosted = is_hosted
        self._running_jobs = running_jobs
        self._tasks = Tasks()
        self._statuses: dict[str, JobStatus] = {}
        self._exit_codes: dict[str, asyncio.Future[int]] = {}
        """Of the jobs that are being attended to, but whose processes have not yet gone."""

    def is_any_escalating(self) -> bool:
        return any(status.is_escalating for status in self._statuses.values())

    def on_status(self, job_id: str, status: JobStatus) -> None:
        if job := next((each for each in self._running_jobs() if each.job.id == job_id), None):
            self._statuses[job_id] = status
            if status.has_raised:
                self._begin(job, status, exit_code=0)

    def on_exit(self, job: RunningJobInfo, exit_code: int) -> None:
        """Called for every job, once all that it told the worker has been read."""
        status = self._statuses.pop(job.job.id, JobStatus(is_open=exit_code != 0))
        self._begin(job, status, exit_code)
        if exited := self._exit_codes.pop(job.job.id, None):
            exited.set_result(exit_code)

    async def aclose(self) -> None:
        """Each hook has a time limit of its own."""
        await self._tasks.join()

    def _begin(self, job: RunningJobInfo, status: JobStatus, exit_code: int) -> None:
        if status.is_open and not job.fake_job and job.job.id not in self._exit_codes:
            exited = self._exit_codes[job.job.id] = asyncio.Future()
            self._tasks.spawn(self._attend(job, status, exit_code, exited))

    async def _attend(
        self, job: RunningJobInfo, status: JobStatus, exit_code: int, exited: asyncio.Future[int]
    ) -> None:
        async with api.LiveKitAPI() as livekit:
            if not (caller := _caller(await _present(livekit, job, status), status)):
                return
            hooks = Hooks(job.job.id, self._settings)
            hooks.observe(CallLog(job.job.id, with_messages=self._settings.log_transcripts))
            for observer in metric_observers(self._settings):
                hooks.observe(observer)
            crash = Crash(
                id=utils.shortuuid("incident_"),
                call_id=job.job.id,
                room=job.job.room.name,
                exit_code=exit_code,
                caller=caller,
                job=job.job,
                api=livekit,
            )
            hooks.emit(crash)
            if not (outcome := await self._ask(hooks, crash)):
                outcome = await _give_up(crash, job, status, await self._ends_room(job, exited))
            hooks.emit(CrashEnded(crash=crash, outcome=outcome))
            await hooks.aclose()

    async def _ask(self, hooks: Hooks, crash: Crash) -> CrashOutcome | None:
        for hook in (*self._hooks, *configured_handoffs(self._settings)):
            if decision := await hooks.ask(hook, crash):
                return decision.value
        return None

    async def _ends_room(self, job: RunningJobInfo, exited: asyncio.Future[int]) -> bool:
        if (chosen := self._settings.end_room_on_crash) is not None:
            return chosen
        if not (self._is_hosted or is_cloud(job.url)):
            return True
        # Cloud dispatches a failed job again. Whether one that raised has failed shows at its exit.
        await asyncio.wait([exited], timeout=_EXIT)
        return exited.done() and exited.result() == 0


async def _give_up(
    crash: Crash, job: RunningJobInfo, status: JobStatus, ends_room: bool
) -> CrashOutcome:
    present = {each.identity for each in await _present(crash.api, job, status)}
    if crash.caller.identity not in present:
        return "hung_up"
    if len(present) == 1 and ends_room:
        with log_and_suppress("end_room"):
            await crash.api.room.delete_room(api.DeleteRoomRequest(room=crash.room))
            return "room_ended"
    return "left_open"


async def _present(
    livekit: api.LiveKitAPI, job: RunningJobInfo, status: JobStatus
) -> list[api.ParticipantInfo]:
    """Who is in the room to talk to. If the server cannot say, whoever the job last saw."""
    agent = job.accept_arguments.identity
    request = api.ListParticipantsRequest(room=job.job.room.name)
    with log_and_suppress("list_participants"):
        try:
            async with asyncio.timeout(_LOOK_UP):
                listed = await livekit.room.list_participants(request)
        except api.ServerError as error:
            if error.code == api.ServerErrorCode.NOT_FOUND:  # the room has ended
                return []
            raise
        return [
            each
            for each in listed.participants
            if each.kind in (*_PERSONS, api.ParticipantInfo.AGENT) and not each.permission.hidden
            # A dead agent stays listed for a while, and so does its avatar.
            if agent not in (each.identity, each.attributes.get(ATTRIBUTE_PUBLISH_ON_BEHALF))
        ]
    last_seen = api.ParticipantInfo(identity=status.caller, kind=status.caller_kind)
    return [last_seen] if status.caller else []


def _caller(
    present: Sequence[api.ParticipantInfo], status: JobStatus
) -> api.ParticipantInfo | None:
    """A job that never named its caller had one only if a person is there alone."""
    if status.caller:
        return next((each for each in present if each.identity == status.caller), None)
    return present[0] if len(present) == 1 and present[0].kind in _PERSONS else None
