"""Places one simulated call in real time, and records what happened.

`place_call` starts the simulated vendors and the session under test. It then has the caller ask
the script's questions, and turns the scenario's faults on and off at each turn.

A *stand-in* is one of the two simulated vendors: the primary of every chain, or the backup.
"""

import asyncio
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, contextmanager
from dataclasses import replace
from typing import Any, Self

from livekit.agents import Agent, AgentSession, function_tool
from livekit.agents.voice.transcription import TranscriptSynchronizer

from voice_supervisor._base.records import MODALITIES
from voice_supervisor.testing._audio_io import AudioIO

from . import recognition
from .audio import RATE
from .caller import SimulatedCaller
from .components import Setup, build_components, open_components
from .layout import ProviderLayout, StandIn
from .record import CallRecord, Event, Timeline
from .scenario import HANDED_OFF, HUNG_UP, Scenario, ScriptedOutage
from .script import BOOKING_RESULT, BOOKING_TOOL, TURNS
from .vendor import SimulatedVendor
from .voices import Clip, Voice
from .wire import VendorLatency

# The voices differ, so that the audio shows which stand-in spoke each word.
_VOICES: dict[StandIn, Voice] = {"groq": "primary", "openai": "backup"}
_SECONDS_BEFORE_FIRST_QUESTION = 0.3
_CLOSE_TIMEOUT_SECONDS = 10.0
_LAG_CHECK_SECONDS = 0.05

_Vendors = Mapping[StandIn, SimulatedVendor]


async def place_call(
    scenario: Scenario,
    setup: Setup,
    *,
    latency: VendorLatency | None = None,
    watcher: Callable[[Event], None] | None = None,
    notices: Sequence[Clip] | None = None,
) -> CallRecord:
    """Play a scenario to its end, and return the record of the call.

    Args:
        setup: Makes the session under test, with or without a supervisor.
        latency: How long the vendors take while they are healthy.
        watcher: Called with each event as it happens.
        notices: The recordings of the notices, if they are not the shipped ones.
    """
    async with AsyncExitStack() as cleanup:
        converses = scenario.layout.realtime_models > 0
        vendors: dict[StandIn, SimulatedVendor] = {}
        for stand_in, voice in _VOICES.items():
            vendor = SimulatedVendor(voice=voice, latency=latency, converses=converses)
            vendors[stand_in] = cleanup.enter_context(vendor)

        urls = {stand_in: vendor.url for stand_in, vendor in vendors.items()}
        components = await cleanup.enter_async_context(
            open_components(build_components(scenario.layout, urls))
        )
        if scenario.barge_in:
            # LiveKit would ignore a barge-in during the first seconds, in case it is an echo.
            options = {**components.session_options, "aec_warmup_duration": None}
            components = replace(components, session_options=options)

        await asyncio.to_thread(recognition.prepare)
        io = AudioIO(RATE)
        timeline = Timeline(io.now, watcher)
        session = await cleanup.enter_async_context(setup(components, timeline))
        io.attach(session)
        if components.realtime or scenario.barge_in:
            cleanup.push_async_callback(_synchronize_transcript(session, io).aclose)
        cleanup.push_async_callback(_close, session)

        return await _converse(scenario, vendors, session, io, timeline, notices)


async def _converse(
    scenario: Scenario,
    vendors: _Vendors,
    session: AgentSession[Any],
    io: AudioIO,
    timeline: Timeline,
    notices: Sequence[Clip] | None,
) -> CallRecord:
    """Start the session, and ask the questions until none is left or the session closes."""
    caller = SimulatedCaller(session, io, timeline, scenario, notices)
    await session.start(_make_agent(timeline))
    await asyncio.sleep(_SECONDS_BEFORE_FIRST_QUESTION)

    turn_starts = []
    with _LoopLagMonitor() as lag:
        for number, turn in enumerate(TURNS[: scenario.turns], 1):
            if caller.close_reason:
                break
            with _inject_faults(scenario, number, vendors, timeline):
                turn_starts.append(io.now())
                if scenario.barge_in and scenario.barge_in.turn == number:
                    await caller.ask_and_interrupt(turn, scenario.barge_in)
                else:
                    await caller.take_turn(turn)

    ending = caller.close_reason or HUNG_UP
    heard = io.heard()
    await caller.recognise_until(len(heard) / RATE)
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
        requests=tuple(_request_events(scenario.layout, vendors, io)),
        lag=lag.longest,
    )


class _LoopLagMonitor:
    """Measures how late the event loop runs a timer. A busy machine distorts a call's timings."""

    longest = 0.0
    """The worst delay so far, in seconds."""

    def __enter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        self._check(self._loop.time())
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._timer.cancel()

    def _check(self, due: float) -> None:
        now = self._loop.time()
        self.longest = max(self.longest, now - due)
        next_due = now + _LAG_CHECK_SECONDS
        self._timer = self._loop.call_at(next_due, self._check, next_due)


@contextmanager
def _inject_faults(
    scenario: Scenario, turn: int, vendors: _Vendors, timeline: Timeline
) -> Iterator[None]:
    """Give the vendors this turn's faults, and lift those that last for only part of the turn."""
    for stand_in, vendor in vendors.items():
        for modality in MODALITIES:
            faults = scenario.faults(turn, stand_in, modality)
            vendor.set_faults(modality, *faults)

            carried_over = scenario.faults(turn - 1, stand_in, modality, elapsed=math.inf)
            for fault in faults:
                if fault not in carried_over:
                    name = scenario.layout.name_of(stand_in, modality)
                    timeline.add("outage", fault.kind, modality=modality, provider=name)

    def end_outage(outage: ScriptedOutage) -> None:
        for stand_in in outage.providers:
            remaining = scenario.faults(turn, stand_in, outage.modality, outage.lasts or 0)
            vendors[stand_in].set_faults(outage.modality, *remaining)

    with ExitStack() as timers:
        for outage in scenario.outages:
            if outage.lasts and turn in outage.turns:
                timer = asyncio.get_running_loop().call_later(outage.lasts, end_outage, outage)
                timers.callback(timer.cancel)
        yield


def _request_events(layout: ProviderLayout, vendors: _Vendors, io: AudioIO) -> Iterator[Event]:
    """Yield an event for each request to a model. A request that is still open ends now."""
    now = io.started_at + io.now()
    for stand_in, vendor in vendors.items():
        end_times = {id(request): at for request, at in vendor.finished}
        for request in vendor.requests:
            if request.modality is None:
                continue
            end = end_times.get(id(request), now)
            yield Event(
                at=end - io.started_at,
                kind="request",
                text=request.fault.kind if request.fault else "",
                modality=request.modality,
                provider=layout.name_of(stand_in, request.modality),
                duration=end - request.at,
            )


def _make_agent(timeline: Timeline) -> Agent:
    """Make the restaurant's agent. Its one tool records each run, so that a repeat is noticed."""

    @function_tool(name=BOOKING_TOOL)
    async def book(party_size: int) -> str:
        """Book a table. Each call makes another booking."""
        timeline.add("tool", f"{BOOKING_TOOL}(party_size={party_size})")
        return BOOKING_RESULT

    return Agent(instructions="You answer the phone for a restaurant.", tools=[book])


def _synchronize_transcript(session: AgentSession[Any], io: AudioIO) -> TranscriptSynchronizer:
    """Pace the transcript with the audio, as a room does.

    Without this, the session would count a reply that was cut off as heard in full.
    """
    synchronizer = TranscriptSynchronizer(next_in_chain_audio=io.speaker, next_in_chain_text=None)
    session.output.audio = synchronizer.audio_output
    session.output.transcription = synchronizer.text_output
    return synchronizer


async def _close(session: AgentSession[Any]) -> None:
    async with asyncio.timeout(_CLOSE_TIMEOUT_SECONDS):
        await session.aclose()
