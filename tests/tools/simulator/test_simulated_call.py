"""Whole simulated calls, in real time."""

from dataclasses import replace

import pytest

from voice_supervisor import Settings
from voice_supervisor.testing import Fault
from voice_supervisor_tools.rehearsal.simulator.contenders import adapters, bare
from voice_supervisor_tools.rehearsal.simulator.grading import grade_call
from voice_supervisor_tools.rehearsal.simulator.layout import ProviderLayout, StreamingModes
from voice_supervisor_tools.rehearsal.simulator.runner import place_call
from voice_supervisor_tools.rehearsal.simulator.scenario import (
    BargeIn,
    Expected,
    Scenario,
    ScriptedOutage,
)
from voice_supervisor_tools.rehearsal.simulator.supervised import supervised
from voice_supervisor_tools.rehearsal.simulator.wire import INSTANT

pytestmark = pytest.mark.slow


async def test_a_reply_that_a_stock_session_lets_break_off_fails_the_verdict():
    cut = ScriptedOutage("llm", Fault("cut", after=1), turns=[1])
    scenario = Scenario(name="llm-cut", turns=1, patience=2, outages=(cut,))
    watched = []
    call = await place_call(scenario, bare, latency=INSTANT, watcher=watched.append)

    assert "answer 1" in [check.name for check in grade_call(call).checks if not check.passed]
    assert watched == list(call.events)
    assert [event.kind for event in watched[:2]] == ["outage", "said"]
    assert len(call.said) == len(call.heard)


async def test_a_supervised_call_passes_with_a_fault_in_every_modality():
    modalities = ("stt", "llm", "tts")
    scenario = Scenario(
        name="all-500",
        turns=1,
        patience=60,
        outages=tuple(ScriptedOutage(modality, Fault("500"), turns=[1]) for modality in modalities),
        expected=Expected(swaps=modalities, longest_silence=60),  # this is no test of speed
    )
    settings = Settings(turn_deadline=60, notices_off="hold")
    call = await place_call(scenario, supervised(settings), latency=INSTANT)

    assert [check for check in grade_call(call).checks if not check.passed] == []
    assert {sound.source for sound in call.sounds} == {"backup"}


async def test_a_dropped_realtime_reply_is_finished_where_a_bare_session_stops():
    drop = ScriptedOutage("realtime", Fault("drop", after=2, requests=[1]), turns=[1])
    scenario = Scenario(
        name="realtime-drop",
        turns=1,
        layout=ProviderLayout(realtime_models=2, pipeline=False),
        outages=(drop,),
        expected=Expected(swaps=["realtime"], longest_silence=60),
    )
    call = await place_call(scenario, supervised(Settings()))
    assert [check for check in grade_call(call).checks if not check.passed] == []
    assert (call.sounds[0].source, call.sounds[-1].source) == ("primary", "backup")

    call = await place_call(replace(scenario, patience=3), bare)
    assert grade_call(call).checks[0].finding.startswith("heard only")


async def test_livekits_realtime_adapter_is_set_up_to_swap_at_the_first_drop():
    drop = ScriptedOutage("realtime", Fault("drop", after=2, requests=[1]), turns=[1])
    stack = ProviderLayout(realtime_models=2, pipeline=False)
    call = await place_call(Scenario(name="drop", turns=1, layout=stack, outages=(drop,)), adapters)
    assert call.sounds[-1].source == "backup"


async def test_a_caller_barges_in_on_the_voice_that_took_over_from_a_timed_one():
    scenario = Scenario(
        name="barge-in",
        turns=2,
        layout=ProviderLayout(
            modes=StreamingModes(stt=("streaming", "batch"), tts=("timed", "timed"))
        ),
        outages=(
            ScriptedOutage("tts", Fault("drop", after=1), turns=[1]),
        ),  # past its long first word
        barge_in=BargeIn(turn=1, after=1.6),
        expected=Expected(swaps=["tts"], longest_silence=60, longest_overlap=2),
    )
    call = await place_call(scenario, supervised(Settings(notices_off="hold")))
    assert [check for check in grade_call(call).checks if not check.passed] == []
    interrupted = [sound for sound in call.sounds if sound.start < call.turn_starts[1]]
    assert (interrupted[0].source, interrupted[-1].source) == ("primary", "backup")
    assert "late." not in [sound.text for sound in call.sounds]
