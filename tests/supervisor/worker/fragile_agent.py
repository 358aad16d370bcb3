"""A worker whose calls go wrong, or look as if they had, in the way that their room's name says."""

import asyncio
import logging
import os
import re
import time

from livekit.agents import Agent, JobExecutorType, room_io

from support.fake_livekit import room
from voice_supervisor import Decision, Supervisor
from voice_supervisor.worker import SupervisedServer

log = logging.getLogger("fragile")
server = SupervisedServer(job_executor_type=JobExecutorType(os.getenv("EXECUTOR", "process")))
if os.getenv("EXECUTOR") == "thread":  # its one call is in the worker's own process
    room.install()


@server.on_handoff
async def note_the_crash(crash):
    log.info("crash hook", extra={"room": crash.room, "caller": crash.caller.identity})


@server.rtc_session()
async def answer(ctx):
    story = ctx.job.room.name
    if story == "raises at once":
        raise LookupError("no such customer")
    if story == "declined":
        ctx.shutdown()
        return

    supervisor = Supervisor.from_env()

    @supervisor.on_handoff
    def note_the_incident(incident):
        log.info("hook", extra={"limit": incident.limit, "userdata": incident.session.userdata})
        return Decision.RESUME if story == "resumes" else None

    @supervisor.on_close
    def end_the_job(summary):
        if story == "blocks afterwards":
            time.sleep(5)
        if not story.startswith("lingers"):
            ctx.shutdown(summary.reason)

    session = supervisor.session(userdata="ticket 7")
    await session.start(
        Agent(instructions="Be brief."),
        room=ctx.room,
        room_options=room_io.RoomOptions(delete_room_on_close=story != "lingers"),
    )
    await session.say("Yes.")
    log.info("greeted")
    match story:
        case "hangs":
            await asyncio.sleep(0.2)  # for the log's thread
            re.match(r"(a+)+$", "a" * 64 + "b")  # holds the GIL
        case "pauses":
            time.sleep(1)
            await asyncio.sleep(4)
            await session.aclose()
        case "raises":
            raise LookupError("no such customer")
        case "lingers" | "blocks afterwards":
            await session.aclose()
