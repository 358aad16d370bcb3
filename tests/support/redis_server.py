"""A real Redis on a free loopback port, which keeps nothing on disk. The benchmark uses it too."""

import shutil
import socket
import subprocess
import time
from typing import Self

import redis

PASSWORD = "planted-p@ss/word"
IS_INSTALLED = shutil.which("redis-server") is not None


class RedisServer:
    def __init__(self, *options: str) -> None:
        self._options = options
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"redis://:planted-p%40ss%2Fword@127.0.0.1:{self.port}/0"

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.kill()

    def client(self) -> redis.Redis:
        return redis.Redis.from_url(self.url)

    def start(self) -> None:
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--requirepass", PASSWORD]
        self.process = subprocess.Popen(
            ["redis-server", *options, "--save", "", *self._options], stdout=subprocess.DEVNULL
        )
        for _ in range(3000):
            try:
                socket.create_connection(("127.0.0.1", self.port)).close()
            except ConnectionRefusedError:
                assert self.process.poll() is None, "redis-server exited"
                time.sleep(0.01)
            else:
                return
        self.kill()
        raise TimeoutError("redis-server did not start")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
