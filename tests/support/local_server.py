"""A worker that runs in the test's own process, on loopback, and whose calls do nothing."""

from unittest.mock import AsyncMock

from voice_supervisor.worker import SupervisedServer


def local_server(**options):
    server = SupervisedServer(host="127.0.0.1", port=0, **options)
    server.rtc_session(AsyncMock())
    return server
