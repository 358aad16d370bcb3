"""A worker whose calls go wrong, or look as if they had, in the way that their room's name says."""

import asyncio
import logging
import os
import re
import signal
import sys
import time

from livekit.agents import Agent, JobExecutorType, room_io

from support.fake_livekit import room
from voice_supervisor import Decision, Supervisor
from voice_supervisor.worker import SupervisedServer
from voice_supervisor_plugins.handoffs import SipTransfer

LEFT_IN_THE_ROOM = ("lingers", "lingers with two sessions", "sets up logging", "leaves", "removed")
log = logging.getLogger("fragile")


def make_supervisor():
    supervisor = Supervisor.from_env()
    supervisor.on_handoff(SipTransfer("+15555550101"))
    return supervisor


def warm_up(process):
    if os.environ["WARM_UP"] == "dies":
        os._exit(1)
    time.sleep(600)


options = {}
if os.getenv("WARM_UP"):
    options = {"supervisor": make_supervisor, "setup_fnc": warm_up}
server = SupervisedServer(
    job_executor_type=JobExecutorType(os.getenv("EXECUTOR", "process")), **options
)
if os.getenv("EXECUTOR") == "thread":  # its one call is in the worker's own process
    room.install()


@server.on_handoff
async def note_the_crash(crash):
    log.info("crash hook", extra={"room": crash.room, "caller": crash.caller.identity})


async def refuse():
    raise ConnectionError("the room cannot be joined")


async def exit_at_once():
    os._exit(0)


@server.rtc_session()
async def answer(ctx):
    story = ctx.job.room.name
    if story == "raises at once":
        raise LookupError("no such customer")
    if story == "declined":
        ctx.shutdown()
        return
    if story == "declined, and raises":
        ctx.shutdown()
        raise LookupError("no such customer")
    if story == "declined, and exits":
        ctx.add_shutdown_callback(exit_at_once)
        ctx.shutdown()
        return

    supervisor = Supervisor.from_env()

    def note_the_incident(incident):
        log.info("hook", extra={"limit": incident.limit, "userdata": incident.session.userdata})
        return Decision.RESUME if story == "resumes" else None

    if story != "no hooks":
        supervisor.on_handoff(note_the_incident)
    if story.startswith("own desk"):
        supervisor.on_handoff(SipTransfer("+15555550102"))
    if story == "own desk, dies early":
        os._exit(1)

    @supervisor.on_close
    def end_the_job(summary):
        if story == "blocks afterwards":
            time.sleep(5)
        if not story.startswith("lingers"):
            ctx.shutdown(summary.reason)

    session = supervisor.session(userdata="ticket 7")
    if story == "cannot start":
        ctx.connect = refuse
    await session.start(
        Agent(instructions="Be brief."),
        room=ctx.room,
        room_options=room_io.RoomOptions(delete_room_on_close=story not in LEFT_IN_THE_ROOM),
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
        case "raises, and cleans up slowly":
            ctx.add_shutdown_callback(lambda: asyncio.sleep(600))
            raise LookupError("no such customer")
        case "sys.exit":
            sys.exit(3)
        case "os._exit":
            os._exit(0)
        case "segfaults":
            os.kill(os.getpid(), signal.SIGSEGV)
        case "removed":
            ctx.room.emit("disconnected", 0)
            raise RuntimeError("room disconnected")
        case "two sessions" | "lingers with two sessions":
            await (
                Supervisor.from_env()
                .session()
                .start(Agent(instructions="Take notes."), record=False)
            )
            if story.startswith("lingers"):
                await session.aclose()
        case "leaves":
            ctx.shutdown()
        case "sets up logging":
            logging.basicConfig(force=True)  # closes LiveKit's channel to the worker
            await session.aclose()
        case "hangs up, and speaks":
            session.shutdown()
            raise RuntimeError("AgentSession is closing, cannot use say()")
        case "lingers" | "blocks afterwards":
            await session.aclose()
