"""A worker that writes its spans, and every error that it is shown, to files."""

import traceback
from pathlib import Path

from livekit.agents import Agent, telemetry
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from voice_supervisor import Supervisor
from voice_supervisor.worker import SupervisedServer

server = SupervisedServer()


def trace_to_a_file(process):
    provider = TracerProvider()
    exporter = ConsoleSpanExporter(out=Path("spans.txt").open("a"))  # noqa: SIM115
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    telemetry.set_tracer_provider(provider)


server.setup_fnc = trace_to_a_file


def note(error):
    with Path("errors.txt").open("a") as file:
        print(repr(error), vars(error), *traceback.format_exception(error), file=file)


@server.rtc_session()
async def answer(ctx):
    supervisor = Supervisor.from_env()
    supervisor.on_error(lambda attempt: note(attempt.error))
    supervisor.on_handoff(lambda incident: note(incident.error))
    supervisor.on_close(lambda summary: ctx.shutdown(summary.reason))
    session = supervisor.session()
    session.on("error", lambda event: note(event.error.error))
    await session.start(Agent(instructions="Be brief."), room=ctx.room)
    session.say("Yes.")
