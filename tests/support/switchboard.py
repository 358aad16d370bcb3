"""A call in a room, and the outside world that a handoff reaches: LiveKit's API and a webhook.

The server speaks Twirp in LiveKit's own protobufs, on 127.0.0.1 and on the test's event loop.
"""

import asyncio
import os
from contextlib import asynccontextmanager
from types import SimpleNamespace
from unittest import mock

from aiohttp import web
from livekit import api, rtc
from livekit.agents import Agent, room_io
from livekit.protocol import sip

from support.calls import QUESTION, all_down, supervise
from voice_supervisor.testing import TURN_HANDLING, Caller, Fault

KEY, SECRET = "test-key", "a-test-secret-long-enough-for-hs256"
PHONE = rtc.ParticipantKind.PARTICIPANT_KIND_SIP
BROWSER = rtc.ParticipantKind.PARTICIPANT_KIND_STANDARD
AGENT = rtc.ParticipantKind.PARTICIPANT_KIND_AGENT

_REQUESTS = {
    "TransferSIPParticipant": api.TransferSIPParticipantRequest,
    "CreateSIPParticipant": api.CreateSIPParticipantRequest,
    "RemoveParticipant": api.RoomParticipantIdentity,
    "UpdateParticipant": api.UpdateParticipantRequest,
    "DeleteRoom": api.DeleteRoomRequest,
    "ListRooms": api.ListRoomsRequest,
}


def reply(message=None):
    body = message.SerializeToString() if message else b""
    return web.Response(body=body, content_type="application/protobuf")


def refusal(status, code, **meta):
    return web.json_response({"code": code, "msg": "refused", "meta": meta}, status=status)


def transferred():
    return reply(sip.TransferSIPParticipantResponse(status=sip.STS_TRANSFER_SUCCESSFUL))


def after(seconds, response):
    """A handler that takes its time."""

    async def answer(request):
        await asyncio.sleep(seconds)
        return response()

    return answer


class Switchboard:
    """`answers` maps a method's name, or "webhook", to its handler. All succeed by default."""

    def __init__(self, **answers):
        self.answers = {"TransferSIPParticipant": after(0, transferred), **answers}
        self.log = []

    def got(self, method):
        return [request for name, request in self.log if name == method]

    @property
    def methods(self):
        return [name for name, _ in self.log]

    async def __aenter__(self):
        app = web.Application()
        app.add_routes([web.post("/twirp/{_}/{method}", self._twirp), web.post("/{_}", self._hook)])
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        os.environ.update(LIVEKIT_URL=self.url, LIVEKIT_API_KEY=KEY, LIVEKIT_API_SECRET=SECRET)
        return self

    async def __aexit__(self, *exc_info):
        await self._runner.cleanup()

    async def _twirp(self, request):
        try:
            api.TokenVerifier(KEY, SECRET).verify(request.headers["Authorization"].split()[1])
        except Exception:
            return refusal(401, "unauthenticated")
        method = request.match_info["method"]
        return await self._answer(method, _REQUESTS[method].FromString(await request.read()))

    async def _hook(self, request):
        body, headers = await request.read(), dict(request.headers)
        return await self._answer("webhook", SimpleNamespace(body=body, headers=headers))

    async def _answer(self, method, request):
        self.log.append((method, request))
        return await self.answers.get(method, after(0, reply))(request)


class Room(rtc.EventEmitter):
    name = "lobby"

    def __init__(self, kind):
        super().__init__()
        self.caller = mock.Mock(identity="caller", sid="PA_1", kind=kind, attributes={})
        self.caller.disconnect_reason = rtc.DisconnectReason.CLIENT_INITIATED
        self.remote_participants = {"caller": self.caller}
        self.local_participant = mock.Mock(identity="agent", sid="PA_0", kind=AGENT)
        self.local_participant.set_attributes = mock.AsyncMock()
        self.connection_state = rtc.ConnectionState.CONN_CONNECTED

    def isconnected(self):
        return True

    def lose_the_caller(self):
        self.emit("participant_disconnected", self.caller)

    def register_byte_stream_handler(self, *args):
        pass

    def unregister_byte_stream_handler(self, *args):
        pass


async def _delete(room_name):
    async with api.LiveKitAPI() as livekit:
        await livekit.room.delete_room(api.DeleteRoomRequest(room=room_name))


@asynccontextmanager
async def outage(*hooks, kind=PHONE, room_options=None, **settings):
    """A call whose LLMs are down, as it is about to escalate. The block's end awaits the call's."""
    call = supervise(llm=all_down("llm", Fault("401")), max_unrecoverable_errors=0, **settings)
    for hook in hooks:
        call.supervisor.on_handoff(hook)
    ended = asyncio.Event()
    call.supervisor.on_close(lambda _: ended.set())
    call.session = call.supervisor.session(turn_handling=TURN_HANDLING, aec_warmup_duration=0)
    call.room = Room(kind)
    off = dict.fromkeys(["audio_input", "audio_output", "text_input", "text_output"], False)
    options = room_io.RoomOptions(**{"delete_room_on_close": True, **off, **(room_options or {})})
    job = SimpleNamespace(delete_room=lambda room_name: asyncio.create_task(_delete(room_name)))
    with mock.patch("livekit.agents.voice.room_io.room_io.get_job_context", lambda: job):
        try:
            async with Caller(call.session) as call.caller:
                room = {"room": call.room, "room_options": options} if kind is not None else {}
                await call.session.start(Agent(instructions="Be brief."), **room)
                await call.caller.say(QUESTION)
                yield call
                await asyncio.wait_for(ended.wait(), 60)
        finally:
            await call.supervisor.aclose()
    call.reason = call.summaries[0].reason
