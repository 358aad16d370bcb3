"""A real `livekit-server` on loopback, and a real WebRTC client to call it with."""

import asyncio
import contextlib
import json
import socket

import numpy as np
from livekit import api, rtc

from support.fake_livekit import free_port
from support.fake_livekit.server import KEY, SECRET
from voice_supervisor_tools.rehearsal.simulator import recognition, voices
from voice_supervisor_tools.rehearsal.simulator.audio import RATE
from voice_supervisor_tools.rehearsal.simulator.script import TURNS, words_of

_FRAME = RATE // 100
_PIECE = RATE // 12


class RealLiveKit:
    def __init__(self, port):
        self.url = f"ws://127.0.0.1:{port}"
        self.env = {"LIVEKIT_URL": self.url, "LIVEKIT_API_KEY": KEY, "LIVEKIT_API_SECRET": SECRET}

    async def rooms(self):
        async with api.LiveKitAPI(self.url, KEY, SECRET) as server:
            listed = await server.room.list_rooms(api.ListRoomsRequest())
        return [room.name for room in listed.rooms]


@contextlib.asynccontextmanager
async def run_server(folder):
    mute_stun = socket.socket(type=socket.SOCK_DGRAM)
    mute_stun.bind(("127.0.0.1", 0))
    port = free_port()
    media_port = free_port(socket.SOCK_DGRAM)
    config = {
        "port": port,
        "bind_addresses": ["127.0.0.1"],
        "keys": {KEY: SECRET},
        "rtc": {
            "udp_port": media_port,
            "tcp_port": 0,
            "node_ip": "127.0.0.1",
            "use_external_ip": False,
            "enable_loopback_candidate": True,
            "ips": {"includes": ["127.0.0.1/32"]},
            # Given none, the server would send its clients to public ones.
            "stun_servers": [f"127.0.0.1:{mute_stun.getsockname()[1]}"],
        },
    }
    log = folder / "server.log"
    with log.open("wb") as output:
        process = await asyncio.create_subprocess_exec(
            *("livekit-server", "--config-body", json.dumps(config)), stdout=output, stderr=output
        )
    try:
        async with asyncio.timeout(60):
            while not _is_listening(port):
                assert process.returncode is None, log.read_text()
                await asyncio.sleep(0.05)
        yield RealLiveKit(port)
    finally:
        mute_stun.close()
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Client:
    """A caller's app: it publishes a microphone, and records what the agent sends."""

    def __init__(self, server, room_name):
        grants = api.VideoGrants(room_join=True, room=room_name)
        token = api.AccessToken(KEY, SECRET).with_identity("caller").with_grants(grants)
        self._url = server.url
        self._token = token.to_jwt()
        self.room = rtc.Room()
        self._to_say = np.zeros(0, np.int16)
        self._heard = []
        self._tasks = []

    async def __aenter__(self):
        self.room.on("track_subscribed", lambda track, *_: self._spawn(self._record(track)))
        await self.room.connect(self._url, self._token)
        source = rtc.AudioSource(RATE, 1, queue_size_ms=200)
        await self.room.local_participant.publish_track(
            rtc.LocalAudioTrack.create_audio_track("microphone", source),
            rtc.TrackPublishOptions(source=rtc.TrackSource.SOURCE_MICROPHONE, dtx=False),
        )
        self._spawn(self._send(source))
        return self

    async def __aexit__(self, *exc_info):
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        await self.room.disconnect()

    def say(self, text):
        self._to_say = voices.speak(text, "caller")

    def take_recording(self):
        """What has been heard since the last time."""
        heard = self._heard
        self._heard = []
        return np.concatenate(heard)

    @property
    def agent_state(self):
        agents = self.room.remote_participants.values()
        return next((agent.attributes.get("lk.agent.state") for agent in agents), None)

    async def until(self, condition):
        while not condition():
            await asyncio.sleep(0.02)

    async def next_reply(self):
        """Wait until the agent has spoken, and return the recording."""
        await self.until(lambda: self.agent_state == "speaking")
        await self.until(lambda: self.agent_state == "listening")
        frames = len(self._heard) + 50
        await self.until(
            lambda: len(self._heard) > frames and np.abs(self._heard[-50:]).max() < 200
        )
        return self.take_recording()

    def _spawn(self, work):
        self._tasks.append(asyncio.create_task(work))

    async def _send(self, source):
        while True:
            chunk = self._to_say[:_FRAME]
            self._to_say = self._to_say[_FRAME:]
            chunk = np.pad(chunk, (0, _FRAME - len(chunk)))
            await source.capture_frame(rtc.AudioFrame(chunk.tobytes(), RATE, 1, _FRAME))

    async def _record(self, track):
        async with contextlib.aclosing(rtc.AudioStream(track, sample_rate=RATE)) as stream:
            async for event in stream:
                self._heard.append(np.frombuffer(event.frame.data, np.int16).copy())


# WebRTC's jitter buffer stretches and squeezes speech, after which the simulator's exact ear may
# miss a word. These two allow for that.


def transcribe(pcm):
    """The scripted question that has the most words in common with what was found."""
    found = set(words_of(recognition.transcribe(pcm)))
    shared, question = max((len(found & set(words_of(t.question))), t.question) for t in TURNS)
    return question if shared else ""


def hears(recording, *parts):
    """Whether some of every word is there, in order. A part is a notice, or (text, voice)."""
    wanted = []
    for part in parts:
        if isinstance(part, str):
            (notice,) = [clip.pcm for clip in voices.notices() if clip.source == part]
            wanted += np.array_split(notice, 3)
        else:
            text, voice = part
            clips = voices.words(voice)
            words = words_of(text)
            recorded = [words_of(clip.text)[0] for clip in clips]
            at = next(i for i in range(len(clips)) if recorded[i : i + len(words)] == words)
            wanted += [clip.pcm for clip in clips[at : at + len(words)]]
    pieces = [
        voices.Clip(str(number), "", piece)
        for number, pcm in enumerate(wanted)
        for start in range(0, max(1, len(pcm) - _PIECE), _PIECE // 2)
        if len(recognition.audible_times(piece := pcm[start : start + _PIECE]))
    ]
    found = iter(int(sound.text) for sound in recognition.find_clips(recording, pieces, 0))
    return all(number in found for number in range(len(wanted)))
