"""Places one simulated call, in real time."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from livekit.agents import Agent, AgentSession, function_tool, inference, llm, stt, tts
from livekit.agents.utils import http_context
from livekit.agents.vad import VAD
from livekit.plugins import groq, openai

from voice_supervisor._base.records import PIPELINE
from voice_supervisor.testing import TURN_HANDLING
from voice_supervisor.testing._audio_io import AudioIO

from . import hearing
from .audio import RATE
from .caller import Caller
from .record import CallRecord, Event, Timeline
from .scenario import HANDED_OFF, HUNG_UP, Outage, Provider, Scenario
from .script import BOOKING_RESULT, BOOKING_TOOL, TURNS
from .vendor import Vendor
from .voices import Clip
from .wire import Latency

_KEY = "simulated-key"
_PICK_UP = 0.3
_CLOSE_TIMEOUT = 10.0
_TICK = 0.05


@dataclass(frozen=True, kw_only=True)
class Parts:
    """What a session is built from. Each chain is Groq's plugin, then OpenAI's."""

    stt: list[stt.STT[Any]]
    llm: list[llm.LLM[Any]]
    tts: list[tts.TTS[Any]]
    vad: VAD
    session_options: Mapping[str, Any]


Setup = Callable[[Parts, Timeline], contextlib.AbstractAsyncContextManager[AgentSession[Any]]]
"""Builds the session under test, which is not yet started, and cleans up after it."""


async def place_call(
    scenario: Scenario,
    setup: Setup,
    *,
    latency: Latency | None = None,
    watcher: Callable[[Event], None] | None = None,
    notices: Sequence[Clip] | None = None,
) -> CallRecord:
    """`notices` are the recordings that the caller knows, if not the shipped ones."""
    async with contextlib.AsyncExitStack() as stack:
        vendors: dict[Provider, Vendor] = {
            "groq": stack.enter_context(Vendor(voice="primary", latency=latency)),
            "openai": stack.enter_context(Vendor(voice="backup", latency=latency)),
        }
        parts = await stack.enter_async_context(opened(_parts(vendors)))
        await asyncio.to_thread(hearing.prepare)
        io = AudioIO(RATE)
        timeline = Timeline(io.now, watcher)
        session = await stack.enter_async_context(setup(parts, timeline))
        stack.push_async_callback(_close, session)
        return await _converse(scenario, vendors, session, io, timeline, notices)


async def _converse(
    scenario: Scenario,
    vendors: Mapping[Provider, Vendor],
    session: AgentSession[Any],
    io: AudioIO,
    timeline: Timeline,
    notices: Sequence[Clip] | None,
) -> CallRecord:
    caller, turn_starts = Caller(session, io, timeline, scenario, notices), []
    await session.start(_agent(timeline))
    await asyncio.sleep(_PICK_UP)

    with _Lag() as lag:
        for number, turn in enumerate(TURNS[: scenario.turns], 1):
            if caller.close_reason:
                break
            with _outages(scenario, number, vendors, timeline):
                turn_starts.append(io.now())
                await caller.take_turn(turn)

    ending, heard = caller.close_reason or HUNG_UP, io.heard()
    await caller.take_in(len(heard) / RATE)
    if ending != HUNG_UP and any(event.kind == "handed_off" for event in timeline.events):
        ending = HANDED_OFF
    timeline.add("closed", ending.replace("_", " "))
    return CallRecord(
        scenario=scenario,
        events=tuple(timeline.events),
        turn_starts=tuple(turn_starts),
        sounds=tuple(caller.sounds),
        ending=ending,
        said=io.microphone.track.read(0, len(heard)),
        heard=heard,
        requests=tuple(_requests(vendors, io)),
        lag=lag.longest,
    )


class _Lag:
    """Measures how late the event loop runs."""

    longest = 0.0

    def __enter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        self._tick(self._loop.time())
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._timer.cancel()

    def _tick(self, due: float) -> None:
        now = self._loop.time()
        self.longest = max(self.longest, now - due)
        self._timer = self._loop.call_at(now + _TICK, self._tick, now + _TICK)


@contextlib.contextmanager
def _outages(
    scenario: Scenario, turn: int, vendors: Mapping[Provider, Vendor], timeline: Timeline
) -> Iterator[None]:
    def end(outage: Outage) -> None:
        for provider in outage.providers:
            left = scenario.faults(turn, provider, outage.modality, outage.lasts or 0)
            vendors[provider].set_faults(outage.modality, *left)

    for provider, vendor in vendors.items():
        for modality in PIPELINE:
            faults = scenario.faults(turn, provider, modality)
            vendor.set_faults(modality, *faults)
            for fault in faults:
                if fault not in scenario.faults(turn - 1, provider, modality, math.inf):
                    timeline.add("outage", fault.kind, modality=modality, provider=provider)
    with contextlib.ExitStack() as timers:
        for outage in scenario.outages:
            if outage.lasts and turn in outage.turns:
                timer = asyncio.get_running_loop().call_later(outage.lasts, end, outage)
                timers.callback(timer.cancel)
        yield


def _requests(vendors: Mapping[Provider, Vendor], io: AudioIO) -> Iterator[Event]:
    now = io.started_at + io.now()
    for provider, vendor in vendors.items():
        ends = {id(request): at for request, at in vendor.finished}
        for request in vendor.requests:
            if request.modality:
                end = ends.get(id(request), now)
                yield Event(
                    at=end - io.started_at,
                    kind="request",
                    text=request.fault.kind if request.fault else "",
                    modality=request.modality,
                    provider=provider,
                    duration=end - request.at,
                )


def _agent(timeline: Timeline) -> Agent:
    @function_tool(name=BOOKING_TOOL)
    async def book(party_size: int) -> str:
        """Book a table. Each call makes another booking."""
        timeline.add("tool", f"{BOOKING_TOOL}(party_size={party_size})")
        return BOOKING_RESULT

    return Agent(instructions="You answer the phone for a restaurant.", tools=[book])


def _parts(vendors: Mapping[Provider, Vendor]) -> Parts:
    first, second = vendors["groq"].url, vendors["openai"].url
    return Parts(
        stt=[
            groq.STT(base_url=first, api_key=_KEY),
            openai.STT(base_url=second, api_key=_KEY, model="gpt-transcribe", use_realtime=False),
        ],
        llm=[
            groq.LLM(base_url=first, api_key=_KEY, model="openai/gpt-oss-120b"),
            openai.LLM(base_url=second, api_key=_KEY, model="gpt-5.6-luna"),
        ],
        tts=[groq.TTS(base_url=first, api_key=_KEY), openai.TTS(base_url=second, api_key=_KEY)],
        vad=inference.VAD(model="silero"),
        session_options={"turn_handling": TURN_HANDLING},  # other modes would call LiveKit Cloud
    )


@contextlib.asynccontextmanager
async def opened(parts: Parts) -> AsyncIterator[Parts]:
    """Gives the plugins the HTTP session that a job would, and closes them afterwards."""
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(http_context.open())
        for chain in (parts.stt, parts.llm, parts.tts):
            for plugin in chain:
                stack.push_async_callback(plugin.aclose)
        yield parts


async def _close(session: AgentSession[Any]) -> None:
    async with asyncio.timeout(_CLOSE_TIMEOUT):
        await session.aclose()
