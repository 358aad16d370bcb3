"""The worker that `voice-supervisor start` serves when it is given no file."""

from livekit.agents import Agent, JobContext, room_io

from voice_supervisor import Supervisor
from voice_supervisor._config.settings import Settings
from voice_supervisor.worker import SupervisedServer

server = SupervisedServer()
settings = Settings()


@server.rtc_session(agent_name=settings.agent_name)
async def answer(ctx: JobContext) -> None:
    supervisor = Supervisor.from_env()
    supervisor.on_close(lambda summary: ctx.shutdown(summary.reason))

    session = supervisor.session()
    await session.start(
        Agent(instructions=settings.instructions),
        room=ctx.room,
        room_options=room_io.RoomOptions(delete_room_on_close=True),
    )
    if settings.greeting and settings.realtime_providers:  # in the model's voice: `say` needs a TTS
        session.generate_reply(instructions=f"Greet the caller in these words: {settings.greeting}")
    elif settings.greeting:
        session.say(settings.greeting)
