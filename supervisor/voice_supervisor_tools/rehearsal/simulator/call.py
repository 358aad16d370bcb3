"""Places one simulated call, in real time."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from livekit.agents import Agent, AgentSession, function_tool, inference
from livekit.agents.llm import LLM, RealtimeModel
from livekit.agents.stt import STT
from livekit.agents.tts import TTS
from livekit.agents.utils import http_context
from livekit.agents.vad import VAD
from livekit.agents.voice.transcription import TranscriptSynchronizer
from livekit.plugins import groq, openai

from voice_supervisor._base.records import MODALITIES
from voice_supervisor.testing import TURN_HANDLING
from voice_supervisor.testing._audio_io import AudioIO

from . import hearing
from .audio import RATE
from .caller import SimulatedCaller
from .record import CallRecord, Event, Timeline
from .scenario import HANDED_OFF, HUNG_UP, Scenario, ScriptedOutage
from .script import BOOKING_RESULT, BOOKING_TOOL, TURNS
from .stack import PROVIDERS, REALTIME_MODELS, STREAMING_MODELS, Provider, Stack, Style, Styles
from .vendor import SimulatedVendor
from .voices import Clip
from .wire import VendorLatency

_KEY = "simulated-key"
_PICK_UP = 0.3
_CLOSE_TIMEOUT = 10.0
_TICK = 0.05


@dataclass(frozen=True, kw_only=True)
class CallComponents:
    """What a session is built from. A chain that the call does not have is empty."""

    stt: list[STT[Any]] = field(default_factory=list)
    llm: list[LLM[Any]] = field(default_factory=list)
    tts: list[TTS[Any]] = field(default_factory=list)
    realtime: list[Callable[..., RealtimeModel]] = field(default_factory=list)
    """Factories, since such a model takes its `conn_options` only as it is built."""
    vad: VAD
    session_options: Mapping[str, Any]

    @property
    def chains(self) -> dict[str, Any]:
        """Those that the call has, as a `Supervisor` takes them."""
        return {name: chain for name in MODALITIES if (chain := getattr(self, name))}


Setup = Callable[
    [CallComponents, Timeline], contextlib.AbstractAsyncContextManager[AgentSession[Any]]
]
"""Builds the session under test, which is not yet started, and cleans up after it."""


async def place_call(
    scenario: Scenario,
    setup: Setup,
    *,
    latency: VendorLatency | None = None,
    watcher: Callable[[Event], None] | None = None,
    notices: Sequence[Clip] | None = None,
) -> CallRecord:
    """`notices` are the recordings that the caller knows, if not the shipped ones."""
    async with contextlib.AsyncExitStack() as stack:
        vendors: dict[Provider, SimulatedVendor] = {
            "groq": stack.enter_context(
                SimulatedVendor(voice="primary", latency=latency, converses=True)
            ),
            "openai": stack.enter_context(
                SimulatedVendor(voice="backup", latency=latency, converses=True)
            ),
        }
        urls = {provider: vendor.url for provider, vendor in vendors.items()}
        parts = await stack.enter_async_context(opened(parts_of(scenario.stack, urls)))
        if scenario.barge_in:  # LiveKit would ignore one in the first seconds, for fear of echo
            options = {**parts.session_options, "aec_warmup_duration": None}
            parts = replace(parts, session_options=options)
        await asyncio.to_thread(hearing.prepare)
        io = AudioIO(RATE)
        timeline = Timeline(io.now, watcher)
        session = await stack.enter_async_context(setup(parts, timeline))
        io.attach(session)
        if parts.realtime or scenario.barge_in:
            stack.push_async_callback(_pace_transcript(session, io).aclose)
        stack.push_async_callback(_close, session)
        return await _converse(scenario, vendors, session, io, timeline, notices)


async def _converse(
    scenario: Scenario,
    vendors: Mapping[Provider, SimulatedVendor],
    session: AgentSession[Any],
    io: AudioIO,
    timeline: Timeline,
    notices: Sequence[Clip] | None,
) -> CallRecord:
    caller = SimulatedCaller(session, io, timeline, scenario, notices)
    turn_starts = []
    await session.start(_agent(timeline))
    await asyncio.sleep(_PICK_UP)

    with _Lag() as lag:
        for number, turn in enumerate(TURNS[: scenario.turns], 1):
            if caller.close_reason:
                break
            with _outages(scenario, number, vendors, timeline):
                turn_starts.append(io.now())
                if scenario.barge_in and scenario.barge_in.turn == number:
                    await caller.lose_patience(turn, scenario.barge_in)
                else:
                    await caller.take_turn(turn)

    ending = caller.close_reason or HUNG_UP
    heard = io.heard()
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
        requests=tuple(_requests(scenario.stack, vendors, io)),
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
    scenario: Scenario, turn: int, vendors: Mapping[Provider, SimulatedVendor], timeline: Timeline
) -> Iterator[None]:
    def end(outage: ScriptedOutage) -> None:
        for provider in outage.providers:
            left = scenario.faults(turn, provider, outage.modality, outage.lasts or 0)
            vendors[provider].set_faults(outage.modality, *left)

    for provider, vendor in vendors.items():
        for modality in MODALITIES:
            faults = scenario.faults(turn, provider, modality)
            vendor.set_faults(modality, *faults)
            for fault in faults:
                if fault not in scenario.faults(turn - 1, provider, modality, math.inf):
                    name = scenario.stack.name_of(provider, modality)
                    timeline.add("outage", fault.kind, modality=modality, provider=name)
    with contextlib.ExitStack() as timers:
        for outage in scenario.outages:
            if outage.lasts and turn in outage.turns:
                timer = asyncio.get_running_loop().call_later(outage.lasts, end, outage)
                timers.callback(timer.cancel)
        yield


def _requests(
    stack: Stack, vendors: Mapping[Provider, SimulatedVendor], io: AudioIO
) -> Iterator[Event]:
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
                    provider=stack.name_of(provider, request.modality),
                    duration=end - request.at,
                )


def _agent(timeline: Timeline) -> Agent:
    @function_tool(name=BOOKING_TOOL)
    async def book(party_size: int) -> str:
        """Book a table. Each call makes another booking."""
        timeline.add("tool", f"{BOOKING_TOOL}(party_size={party_size})")
        return BOOKING_RESULT

    return Agent(instructions="You answer the phone for a restaurant.", tools=[book])


def _pace_transcript(session: AgentSession[Any], io: AudioIO) -> TranscriptSynchronizer:
    """As a room does. Without it, a reply that is cut off counts as heard in full."""
    paced = TranscriptSynchronizer(next_in_chain_audio=io.speaker, next_in_chain_text=None)
    session.output.audio = paced.audio_output
    session.output.transcription = paced.text_output
    return paced


def parts_of(stack: Stack, urls: Mapping[Provider, str]) -> CallComponents:
    """The real plugins, aimed at the vendors' stand-ins."""
    turn_handling = TURN_HANDLING.copy()  # other modes would call LiveKit Cloud
    if stack.realtime_models:
        turn_handling["turn_detection"] = "realtime_llm"
    parts = CallComponents(
        realtime=[
            partial(
                openai.realtime.RealtimeModel,
                base_url=urls[provider],
                api_key=_KEY,
                model=REALTIME_MODELS[provider],
            )
            for provider in stack.chains.get("realtime", ())
        ],
        vad=inference.VAD(model="silero"),
        session_options={"turn_handling": turn_handling},
    )
    return _with_pipeline(parts, stack.styles, urls) if stack.pipeline else parts


def _with_pipeline(
    parts: CallComponents, styles: Styles, urls: Mapping[Provider, str]
) -> CallComponents:
    return replace(
        parts,
        stt=[_stt(each, styles.of(each, "stt"), urls[each]) for each in PROVIDERS],
        llm=[
            groq.LLM(base_url=urls["groq"], api_key=_KEY, model="openai/gpt-oss-120b"),
            openai.LLM(base_url=urls["openai"], api_key=_KEY, model="gpt-5.6-luna"),
        ],
        tts=[_tts(each, styles.of(each, "tts"), urls[each]) for each in PROVIDERS],
    )


def _stt(provider: Provider, style: Style, url: str) -> STT[Any]:
    if style != "batch":
        return inference.STT(STREAMING_MODELS["stt"][provider], **_gateway(provider, url))
    if provider == "groq":
        return groq.STT(base_url=url, api_key=_KEY)
    return openai.STT(base_url=url, api_key=_KEY, model="gpt-transcribe", use_realtime=False)


def _tts(provider: Provider, style: Style, url: str) -> TTS[Any]:
    if style != "batch":
        model = STREAMING_MODELS["tts"][provider]
        timings = {"add_timestamps": style == "timed"}
        return inference.TTS(model, extra_kwargs=timings, **_gateway(provider, url))
    if provider == "groq":
        return groq.TTS(base_url=url, api_key=_KEY)
    return openai.TTS(base_url=url, api_key=_KEY)


def _gateway(provider: Provider, url: str) -> dict[str, Any]:
    """Each stand-in has a key of its own, or the two would run out of credit together."""
    key = f"{_KEY}-{provider}"
    return {"base_url": url, "api_key": key, "api_secret": 2 * key, "sample_rate": RATE}


@contextlib.asynccontextmanager
async def opened(parts: CallComponents) -> AsyncIterator[CallComponents]:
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
