"""In the worker: hands off the caller of a job whose process has died."""

import asyncio
from collections.abc import Sequence

from livekit import api
from livekit.agents import utils
from livekit.agents.job import RunningJobInfo
from livekit.agents.types import ATTRIBUTE_PUBLISH_ON_BEHALF
from livekit.agents.utils.misc import is_cloud

from voice_supervisor._base.log import contained
from voice_supervisor._base.records import Crash, CrashEnded, CrashOutcome
from voice_supervisor._base.tasks import Tasks
from voice_supervisor._call.handoffs import configured_handoffs
from voice_supervisor._config.settings import Settings
from voice_supervisor._events.call_log import CallLog
from voice_supervisor._events.hooks import CrashHook, Hooks, metric_observers

from .status import Status, statuses

_LOOK_UP = 1.5  # the caller is waiting in silence
_PERSONS = (api.ParticipantInfo.STANDARD, api.ParticipantInfo.SIP, api.ParticipantInfo.CONNECTOR)


class Crashes:
    def __init__(self, settings: Settings, hooks: Sequence[CrashHook], *, is_hosted: bool) -> None:
        self._settings, self._hooks, self._is_hosted = settings, hooks, is_hosted
        self._tasks = Tasks()

    def on_exit(self, job: RunningJobInfo, exit_code: int) -> None:
        """Called for every job, once all that it told the worker has been read."""
        status = statuses.pop(job.job.id, Status(is_open=exit_code != 0))
        if status.is_open and not job.fake_job:
            self._tasks.spawn(self._attend(job, status, exit_code))

    async def aclose(self) -> None:
        """Each hook has a time limit of its own."""
        await self._tasks.join()

    async def _attend(self, job: RunningJobInfo, status: Status, exit_code: int) -> None:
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
            outcome = await self._ask(hooks, crash) or await self._give_up(crash, job, status)
            hooks.emit(CrashEnded(crash=crash, outcome=outcome))
            await hooks.aclose()

    async def _ask(self, hooks: Hooks, crash: Crash) -> CrashOutcome | None:
        for hook in (*self._hooks, *configured_handoffs(self._settings)):
            if decision := await hooks.ask(hook, crash):
                return decision.value
        return None

    async def _give_up(self, crash: Crash, job: RunningJobInfo, status: Status) -> CrashOutcome:
        present = {each.identity for each in await _present(crash.api, job, status)}
        if crash.caller.identity not in present:
            return "hung_up"
        is_restarted = crash.exit_code != 0 and (self._is_hosted or is_cloud(job.url))
        ends_room = self._settings.end_room_on_crash
        if len(present) == 1 and (not is_restarted if ends_room is None else ends_room):
            with contained("end_room"):
                await crash.api.room.delete_room(api.DeleteRoomRequest(room=crash.room))
                return "room_ended"
        return "left_open"


async def _present(
    livekit: api.LiveKitAPI, job: RunningJobInfo, status: Status
) -> list[api.ParticipantInfo]:
    """Who is in the room to talk to. If the server cannot say, whoever the job last saw."""
    agent = job.accept_arguments.identity
    request = api.ListParticipantsRequest(room=job.job.room.name)
    with contained("list_participants"):
        async with asyncio.timeout(_LOOK_UP):
            listed = await livekit.room.list_participants(request)
        return [
            each
            for each in listed.participants
            if each.kind in (*_PERSONS, api.ParticipantInfo.AGENT) and not each.permission.hidden
            # A dead agent stays listed for a while, and so does its avatar.
            if agent not in (each.identity, each.attributes.get(ATTRIBUTE_PUBLISH_ON_BEHALF))
        ]
    last_seen = api.ParticipantInfo(identity=status.caller, kind=status.caller_kind)
    return [last_seen] if status.caller else []


def _caller(present: Sequence[api.ParticipantInfo], status: Status) -> api.ParticipantInfo | None:
    """A job that never named its caller had one only if a person is there alone."""
    if status.caller:
        return next((each for each in present if each.identity == status.caller), None)
    persons = [each for each in present if each.kind in _PERSONS]
    return persons[0] if len(persons) == 1 else None
