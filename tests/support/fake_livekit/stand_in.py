"""Replaces WebRTC in the process that answers a ringing call. It tells the fake server instead."""

import json
from types import SimpleNamespace
from urllib.request import Request, urlopen

from livekit import rtc


class Room:
    async def connect(self, url, token):
        self._url = url.replace("ws", "http", 1)
        self._token = token
        self.local_participant = SimpleNamespace(publish_track=self._publish)

    async def _publish(self, track, options):
        assert track.kind == rtc.TrackKind.KIND_AUDIO
        self._tell("PublishTrack")

    async def disconnect(self):
        self._tell("Leave")

    def _tell(self, method):
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        body = json.dumps({"token": self._token}).encode()
        urlopen(Request(f"{self._url}/twirp/rtc/{method}", body, headers)).close()


def install():
    rtc.Room = Room
