"""A room with one phone caller, who speaks in real audio over a simulated line."""

import asyncio
import json

from livekit import rtc
from livekit.agents import AgentSession, get_job_context
from livekit.agents.ipc.mock_room import create_mock_room

from voice_supervisor.testing._audio_io import AudioIO
from voice_supervisor_tools.rehearsal.simulator import voices

_tasks = set()


def install():
    room = create_mock_room()
    (caller,) = room.remote_participants.values()
    caller.identity = "caller"
    caller.attributes = {}
    caller.kind = rtc.ParticipantKind.PARTICIPANT_KIND_SIP
    caller.disconnect_reason = rtc.DisconnectReason.CLIENT_INITIATED
    events = rtc.EventEmitter()
    room.on = events.on
    room.off = events.off
    room.emit = events.emit
    rtc.Room.__new__ = lambda cls: room

    create = AgentSession.__init__
    start = AgentSession.start

    def create_offline(session, **options):
        offline = {"turn_detection": "vad", "interruption": {"mode": "vad"}}
        create(session, **{**options, "turn_handling": offline, "aec_warmup_duration": None})

    async def start_on_a_line(session, *args, **options):
        line = AudioIO()
        line.attach(session)
        job = get_job_context().job
        room.name = job.room.name
        script = json.loads(job.metadata)
        _tasks.add(asyncio.create_task(_talk(session, line, room, caller, **script)))
        return await start(session, *args, **options)

    AgentSession.__init__ = create_offline
    AgentSession.start = start_on_a_line


async def _talk(session, line, room, caller, *, says, hangs_up):
    my_turn = asyncio.Event()

    @session.on("conversation_item_added")
    def listen(event):
        # Notices stay out of the chat, so the caller does not take one for an answer.
        if getattr(event.item, "role", None) == "assistant":
            my_turn.set()

    for text in says:
        await my_turn.wait()
        my_turn.clear()
        await line.microphone.play(voices.speak(text, "caller"))
    if hangs_up:
        await my_turn.wait()
        room.emit("participant_disconnected", caller)
