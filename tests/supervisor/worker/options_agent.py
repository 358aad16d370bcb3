"""A worker in LiveKit's older form, with `WorkerOptions` and no server of its own."""

import logging

from livekit.agents import Agent, WorkerOptions, cli

from voice_supervisor import Supervisor

log = logging.getLogger("options")


def prewarm(process):
    process.userdata["greeting"] = "Yes."


async def entrypoint(ctx):
    supervisor = Supervisor.from_env()
    supervisor.on_close(lambda summary: ctx.shutdown(summary.reason))
    session = supervisor.session()
    await session.start(Agent(instructions="Be brief."), room=ctx.room)
    await session.say(ctx.proc.userdata["greeting"])
    log.info("greeted")


async def screen(request):
    if request.room.name == "unwanted":
        await request.reject()
    else:
        await request.accept()


def main():
    options = WorkerOptions(
        entrypoint_fnc=entrypoint,
        prewarm_fnc=prewarm,
        request_fnc=screen,
        agent_name="bistro",
        initialize_process_timeout=60,  # for a loaded machine
    )
    cli.run_app(options)


if __name__ == "__main__":
    main()
