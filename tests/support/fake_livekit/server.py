"""A LiveKit server's control plane, in LiveKit's own protobufs."""

import asyncio
import json

from aiohttp import web
from livekit import api
from livekit.protocol import agent, models, sip

KEY, SECRET = "test-key", "a-test-secret-long-enough-for-hs256"


class FakeLiveKit:
    def __init__(self):
        self.registration = None
        self.transfers = []
        self.deleted_rooms = []
        self.failing_transfers = set()
        """The names of the rooms whose transfers fail."""
        self.ringing = asyncio.Event()
        """Set once a transfer has been asked for."""
        self.picks_up = asyncio.Event()
        """Transfers ring for as long as this is clear."""
        self.picks_up.set()
        self._is_open_to_workers = True
        self._registered = asyncio.Event()
        self._endings = {}

    async def __aenter__(self):
        app = web.Application(middlewares=[_authenticate])
        app.add_routes(
            [
                web.get("/agent", self._serve_worker),
                web.post("/twirp/livekit.SIP/TransferSIPParticipant", self._transfer),
                web.post("/twirp/livekit.RoomService/DeleteRoom", self._delete_room),
            ]
        )
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        url = f"ws://127.0.0.1:{self._runner.addresses[0][1]}"
        self.env = {"LIVEKIT_URL": url, "LIVEKIT_API_KEY": KEY, "LIVEKIT_API_SECRET": SECRET}
        return self

    async def __aexit__(self, *exc_info):
        await self._runner.cleanup()

    async def call(self, room, *, says=(), hangs_up=False):
        """Dispatch a job, and return the name of the status that it ends with.

        The caller says each line when the agent has finished speaking.
        """
        await self._registered.wait()
        job = agent.Job(
            id=f"job-{room}",
            type=agent.JT_ROOM,
            room=models.Room(sid=f"RM_{room}", name=room),
            metadata=json.dumps({"says": says, "hangs_up": hangs_up}),
        )
        self._endings[job.id] = asyncio.get_running_loop().create_future()
        await self._send(availability=agent.AvailabilityRequest(job=job))
        return await self._endings[job.id]

    async def shut_workers_out(self):
        self._is_open_to_workers = False
        await self._socket.close()

    async def _send(self, **message):
        await self._socket.send_bytes(agent.ServerMessage(**message).SerializeToString())

    async def _serve_worker(self, request):
        if not self._is_open_to_workers:
            raise web.HTTPServiceUnavailable
        self._socket = socket = web.WebSocketResponse()
        await socket.prepare(request)
        async for frame in socket:
            message = agent.WorkerMessage.FromString(frame.data)
            match message.WhichOneof("message"):
                case "register":
                    self.registration = message.register
                    await self._send(register=agent.RegisterWorkerResponse(worker_id="worker"))
                    self._registered.set()
                case "availability" if message.availability.available:
                    await self._assign(message.availability)
                case "availability":
                    self._end(message.availability.job_id, "refused")
                case "update_job" if message.update_job.status != agent.JS_RUNNING:
                    update = message.update_job
                    self._end(update.job_id, agent.JobStatus.Name(update.status))
        return socket

    async def _assign(self, answer):
        token = api.AccessToken(KEY, SECRET).with_identity(answer.participant_identity).to_jwt()
        job = agent.Job(id=answer.job_id)
        await self._send(assignment=agent.JobAssignment(job=job, token=token))

    def _end(self, job_id, status):
        if not self._endings[job_id].done():
            self._endings[job_id].set_result(status)

    async def _transfer(self, request):
        transfer = sip.TransferSIPParticipantRequest.FromString(await request.read())
        self.transfers.append(transfer)
        self.ringing.set()
        await self.picks_up.wait()
        busy = transfer.room_name in self.failing_transfers
        status = sip.STS_TRANSFER_FAILED if busy else sip.STS_TRANSFER_SUCCESSFUL
        return _reply(sip.TransferSIPParticipantResponse(status=status))

    async def _delete_room(self, request):
        self.deleted_rooms.append(api.DeleteRoomRequest.FromString(await request.read()).room)
        return _reply(api.DeleteRoomResponse())


@web.middleware
async def _authenticate(request, handler):
    api.TokenVerifier(KEY, SECRET).verify(request.headers["Authorization"].removeprefix("Bearer "))
    return await handler(request)


def _reply(message):
    return web.Response(body=message.SerializeToString(), content_type="application/protobuf")
