"""The sockets that a voice's plugin keeps in LiveKit's pool between requests."""

import asyncio
from dataclasses import dataclass

import pytest
from livekit.agents import APIConnectionError, utils

from support.calls import STORY, calling, fake, plain
from support.scripted_voice import ScriptedVoice
from support.virtual_time import virtual
from voice_supervisor.testing import FakeLLM, FakeTTS, Fault


@dataclass(eq=False)
class Socket:
    is_stale: bool = False
    is_open: bool = True


class PooledVoice(ScriptedVoice):
    def __init__(self):
        super().__init__(self._speak, streaming=True)
        self.sockets = []
        self.is_down = False
        self._pool = utils.ConnectionPool(connect_cb=self._connect, close_cb=self._close)

    def time_out(self):
        for socket in self.sockets:
            socket.is_stale = True

    async def _connect(self, _):
        self.sockets.append(socket := Socket())
        return socket

    async def _close(self, socket):
        socket.is_open = False

    async def _speak(self, mouth, text):
        async with self._pool.connection(timeout=10) as socket:
            if socket.is_stale or self.is_down:
                raise APIConnectionError
            await mouth.say(text)


@pytest.mark.parametrize("backups", [0, 1])
@virtual
async def test_a_socket_that_the_vendor_closed_is_reopened_without_blame(backups):
    chain = [voice := PooledVoice(), FakeTTS()][: 1 + backups]
    async with calling(llm=[FakeLLM(reply=STORY)], tts=chain) as call:
        for _ in range(3):
            assert await call.ask() == plain(STORY)
            voice.time_out()
    assert not (call.errors or call.swaps or call.notices)


@virtual
async def test_a_backup_is_not_blamed_for_its_idle_socket():
    backup = PooledVoice()
    backup._pool.prewarm()
    await asyncio.sleep(1)
    backup.time_out()
    async with calling(tts=[fake("tts", "down", Fault("401")), backup]) as call:
        await call.session.say("Your table is booked.")
        assert call.caller.heard == "your table is booked"
    assert [attempt.kind for attempt in call.errors] == ["auth"]


@virtual
async def test_a_voice_that_fails_on_a_new_socket_too_is_blamed():
    async with calling(llm=[FakeLLM(reply=STORY)], tts=[voice := PooledVoice(), FakeTTS()]) as call:
        await call.ask()
        voice.is_down = True
        assert await call.ask() == plain(STORY)
    assert [attempt.kind for attempt in call.errors] == ["connection"]


@virtual
async def test_one_socket_is_left_open_after_a_reply():
    async with calling(llm=[FakeLLM(reply=STORY)], tts=[voice := PooledVoice()]) as call:
        await call.ask()
        assert len(voice.sockets) > 1
        assert sum(socket.is_open for socket in voice.sockets) == 1
