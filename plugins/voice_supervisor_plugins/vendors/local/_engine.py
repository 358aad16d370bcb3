"""A model in a child process, which starts only when it is needed.

A thread would not do: CTranslate2 holds the GIL while it loads, and memory that a library has
freed seldom goes back to the system.
"""

import asyncio
import json
import os
import socket
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from contextlib import suppress
from typing import Any

from livekit.agents import APITimeoutError

from voice_supervisor.plugin_api.vendor import Kind, LastResort, MisnamedProvider, NoOutput, log

from . import _child
from ._places import Place, take_place

DEFAULT_MAX_CALLS = 2
DEFAULT_THREADS = 1  # more are slower on a busy host, where they spin while they wait
ADDRESS = f"local://{socket.gethostname()}"
"""Health is kept by address, and one host's trouble says nothing about another's."""

_LONGEST_STEP = 120.0  # to load or to answer, after which the process is taken to have hung

_Request = tuple[bytes, asyncio.Future[bytes]]


class Engine:
    def __init__(self, name: str, *, max_calls: int, threads: int, **options: Any) -> None:
        for option, value in {"max_calls": max_calls, "threads": threads}.items():
            if not isinstance(value, int) or value < 1:
                raise MisnamedProvider(f"option {option} must be a whole number, 1 or more")
        self._name = name
        self._max_calls = max_calls
        self._options = json.dumps({"threads": threads, **options})
        self._waiting: list[_Request] = []
        self._has_work = asyncio.Event()
        self._life: asyncio.Task[None] | None = None
        self._refusal: str | None = None
        """Why it will never load."""

    def stand_by(self) -> None:
        """Begin to load, if there is room."""
        with suppress(NoOutput):  # a request will say why not
            self._start()

    async def ask(self, data: bytes, timeout: float) -> bytes:
        """A request that is cancelled leaves the queue, and disturbs nothing else."""
        self._start()
        request: _Request = data, asyncio.get_running_loop().create_future()
        self._waiting.append(request)
        self._has_work.set()
        try:
            return await asyncio.wait_for(request[1], timeout)
        except TimeoutError:
            raise APITimeoutError from None
        finally:
            self._waiting.remove(request)

    async def aclose(self) -> None:
        self._refusal = "the provider is closed"
        if self._life:
            self._life.cancel()
            await asyncio.wait([self._life])

    def _start(self) -> None:
        if self._refusal:
            raise _failure(Kind.MODEL, self._refusal)
        if self._life:
            return
        try:
            place = take_place(self._name, self._max_calls)
        except OSError as error:
            raise _failure(Kind.MODEL, f"cannot take a place: {error}") from None
        if place is None:
            # Not the provider's fault, or it would be benched for the calls that have a place.
            raise _failure(Kind.REJECTED, f"this host is full (max_calls={self._max_calls})")
        self._life = asyncio.create_task(self._live(), name=f"local/{self._name}")
        self._life.add_done_callback(lambda life: self._on_end(life, place))

    async def _live(self) -> None:
        started_at = asyncio.get_running_loop().time()
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", _child.__file__, self._name, self._options),
            stdin=PIPE,
            stdout=PIPE,
            stderr=DEVNULL,  # the libraries' warnings may quote the caller
            env={**os.environ, "HF_HUB_OFFLINE": "1"},
        )
        try:
            has_loaded, problem = await _exchange(process, None)
            if not has_loaded:
                self._refusal = f"the model cannot be loaded ({problem.decode()})"
                log.error("local_model_failed", engine=self._name, cause=self._refusal)
                return
            seconds = round(asyncio.get_running_loop().time() - started_at, 1)
            log.info("local_model_loaded", engine=self._name, seconds=seconds, child=process.pid)
            while True:
                await self._serve_one(process)
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()  # wait() would never return with an answer left unread

    async def _serve_one(self, process: Process) -> None:
        while not (pending := [request for request in self._waiting if not request[1].done()]):
            self._has_work.clear()
            await self._has_work.wait()
        data, answer = pending[0]
        is_well, result = await _exchange(process, data)
        if answer.done():
            return
        if is_well:
            answer.set_result(result)
        else:
            answer.set_exception(_failure(Kind.CRASH, f"raised {result.decode()}"))

    def _on_end(self, life: asyncio.Task[None], place: Place) -> None:
        """Unless there is a refusal, the next request starts another process."""
        self._life = None
        place.leave(self._name)
        error = None if life.cancelled() else life.exception()
        for _, answer in self._waiting:
            if not answer.done():
                answer.set_exception(
                    _failure(Kind.MODEL, self._refusal)
                    if self._refusal
                    else NoOutput(Kind.CONNECTION, f"its process ended ({type(error).__name__})")
                )


async def _exchange(process: Process, data: bytes | None) -> tuple[bool, bytes]:
    assert process.stdin and process.stdout
    async with asyncio.timeout(_LONGEST_STEP):
        if data is not None:
            process.stdin.write(_child.HEADER.pack(True, len(data)) + data)
            await process.stdin.drain()
        is_well, size = _child.HEADER.unpack(await process.stdout.readexactly(_child.HEADER.size))
        return is_well, await process.stdout.readexactly(size)


def _failure(kind: Kind, cause: str) -> NoOutput:
    error = NoOutput(kind, cause)
    error.retryable = False
    return error


class OnDevice(LastResort):
    """A plugin whose model runs in an `Engine`."""

    _engine: Engine
    _model: str

    @property
    def model(self) -> str:
        return self._model

    @property
    def provider(self) -> str:
        return "local"

    def stand_by(self) -> None:
        self._engine.stand_by()

    async def aclose(self) -> None:
        await self._engine.aclose()
