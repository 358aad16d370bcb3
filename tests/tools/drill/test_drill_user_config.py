"""What a drill takes from the user's chains, factory and session options."""

import logging
import select
import socket
import sys
from pathlib import Path
from unittest import mock

import pytest
from livekit.agents import APIConnectOptions, inference
from livekit.agents.voice.agent_session import SessionConnectOptions

from voice_supervisor import Settings
from voice_supervisor.testing import TURN_HANDLING, FakeSTT, FakeTTS, FakeVAD
from voice_supervisor_plugins.defaults import PROVIDERS
from voice_supervisor_tools.rehearsal.drill import DrillError
from voice_supervisor_tools.rehearsal.drill.planning import plan_calls
from voice_supervisor_tools.rehearsal.drill.scenario_files import select_drills
from voice_supervisor_tools.rehearsal.drill.user_code import CodeReference, UserApplication
from voice_supervisor_tools.rehearsal.drill.user_config import UserConfig, inspect_user_config
from voice_supervisor_tools.rehearsal.drill.user_session import TurnTiming, UserSessionOptions
from voice_supervisor_tools.rehearsal.drill.user_settings import load_user_settings
from voice_supervisor_tools.rehearsal.simulator.components import CallComponents
from voice_supervisor_tools.rehearsal.simulator.layout import StreamingModes

AGENT = """
from livekit.plugins import cartesia, deepgram
from voice_supervisor import Settings, Supervisor
from voice_supervisor.testing import FakeSTT, FakeTTS
from voice_supervisor.worker import SupervisedServer

def make_supervisor():
    {body}

server = SupervisedServer(supervisor=make_supervisor)
"""


@pytest.fixture
def trap():
    """The address of every provider here. Nothing may connect to it."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}"
        assert not select.select([server], [], [], 0)[0]


def inspected(factory=None, options=None):
    """In this process, where the command would use one of its own."""
    Path("my_agent.py").write_text(
        AGENT.format(body=factory) + f"def options():\n    return {options}\n"
    )
    application = UserApplication(
        agent=CodeReference.parse("--agent", factory and "my_agent.py"),
        session=CodeReference.parse("--session", options and "my_agent.py:options"),
    )
    try:
        with mock.patch.object(sys, "path", sys.path.copy()):
            return inspect_user_config(application, load_user_settings())
    finally:
        logging.disable(logging.NOTSET)
        sys.modules.pop("my_agent", None)


def named(trap, **chains):
    def aimed(name):
        return f"{name}{'&' if '?' in name else '?'}base_url={trap}"

    lines = (
        f"VOICE_SUPERVISOR_{modality.upper()}_PROVIDERS={','.join(map(aimed, chain.split(',')))}\n"
        for modality, chain in chains.items()
    )
    Path(".env").write_text("".join(lines))
    return inspected()


def test_the_default_chains_are_those_that_a_drill_runs_unasked(trap):
    found = named(trap, stt=PROVIDERS["stt"], tts=PROVIDERS["tts"])
    assert (found.modes, found.notes) == (StreamingModes(), ())


def test_named_chains_give_each_stand_in_its_style_with_no_keys(trap):
    found = named(
        trap, stt="groq,livekit/deepgram/nova-3", tts="cartesia?api_key_env=MINE,deepgram,groq"
    )
    assert found.modes == StreamingModes(stt=("batch", "streaming"), tts=("timed", "streaming"))
    assert found.notes == ()


@pytest.mark.parametrize(
    ("chain", "note"), [("nobody/model", "nobody/model cannot be built"), ("?", "is not followed")]
)
def test_a_mistake_in_a_named_chain_is_noted_and_stops_no_drill(trap, chain, note):
    found = named(trap, stt=chain, tts="cartesia")
    assert found.modes == StreamingModes(tts=("timed", "timed"))
    assert [note in each for each in found.notes] == [True]


def test_a_factory_gives_its_chains_and_limits_with_no_keys(trap):
    found = inspected(
        f"return Supervisor(stt=[deepgram.STT(base_url='{trap}')],"
        f" tts=[cartesia.TTS(base_url='{trap}'), FakeTTS()],"
        " settings=Settings(swap_after=7, health_url='sqlite:///health.db'))"
    )
    assert found.modes == StreamingModes(stt=("streaming", "streaming"), tts=("timed", "batch"))
    assert (found.settings.swap_after, found.settings.health_url.is_shared) == (7, False)
    assert not Path("health.db").exists()


def test_a_factory_cannot_connect_to_anything(trap):
    with pytest.raises(DrillError, match=r"make_supervisor\(\) raised .* makes no connection"):
        inspected(f"import socket; socket.socket().connect(('127.0.0.1', {trap.split(':')[2]}))")


def test_nor_can_the_session_options(trap):
    with pytest.raises(DrillError, match=r"options\(\) raised .* makes no connection"):
        inspected(options=f"__import__('urllib.request').request.urlopen('{trap}', timeout=1)")


def test_a_model_among_the_session_options_goes_first():
    found = inspected(
        "return Supervisor(stt=[FakeSTT()])", "{'stt': FakeSTT(streaming=True), 'tools': []}"
    )
    assert found.modes.stt == ("streaming", "batch")
    assert found.notes == ("These session options are left out: tools.",)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("[]", "returned list"),
        ("{'user_data': 1}", "did you mean userdata?"),
        ("{}['key']", "options.. raised KeyError: 'key' at line"),
        ("{'stt': FakeTTS()}", "expected a LiveKit STT"),
        ("{'turn_handling': 'vad'}", "turn handling is not valid"),
        ("{'min_endpointing_delay': '0.8'}", "min_delay must be a number, not '0.8'"),
        ("{'turn_handling': {'interruption': {'min_words': None}}}", "min_words must be a number"),
        ("{'conn_options': {'max_retry': 1}}", "must be a SessionConnectOptions"),
    ],
)
def test_bad_session_options_are_refused_with_the_cause(options, message):
    with pytest.raises(DrillError, match=f"^--session: .*{message}"):
        inspected(options=options)


def parts(*, streaming):
    options = {"turn_handling": TURN_HANDLING}
    return CallComponents(
        stt=[FakeSTT(streaming=streaming)], vad=FakeVAD(), session_options=options
    )


async def test_options_that_could_reach_a_service_are_left_out():
    own = UserSessionOptions(
        {
            "userdata": "mine",
            "tts": FakeTTS(),
            "vad": object(),
            "mcp_servers": [object()],
            "turn_handling": {
                "turn_detection": object(),
                "interruption": {"mode": "adaptive", "min_words": 2},
            },
        }
    )
    applied = own.apply_to(parts(streaming=True))
    handling = applied.session_options["turn_handling"]
    assert applied.session_options.keys() == {"userdata", "turn_handling"}
    assert isinstance(applied.vad, FakeVAD) and handling["turn_detection"] == "vad"
    assert (handling["interruption"]["mode"], handling["interruption"]["min_words"]) == ("vad", 2)
    assert own.left_out == ["vad", "mcp_servers", "turn_detection", "adaptive interruption"]


@pytest.mark.parametrize(("streaming", "detection"), [(True, "stt"), (False, "vad")])
async def test_the_older_options_and_a_local_vad_are_kept(streaming, detection):
    vad = inference.VAD(model="silero")
    own = UserSessionOptions({"turn_detection": "stt", "min_endpointing_delay": 2, "vad": vad})
    applied = own.apply_to(parts(streaming=streaming))
    handling = applied.session_options["turn_handling"]
    assert (handling["turn_detection"], handling["endpointing"]) == (detection, {"min_delay": 2})
    assert (applied.vad, own.turn_timing, own.left_out) == (
        vad,
        TurnTiming(endpointing_delay=2),
        [],
    )


@pytest.mark.parametrize(("silence", "delay"), [(0.25, 0.8), (1.6, 1.6)])
async def test_a_turn_ends_once_both_the_vad_and_the_endpointing_have_waited(silence, delay):
    vad = inference.VAD(model="silero", min_silence_duration=silence)
    own = UserSessionOptions({"vad": vad, "turn_handling": {"endpointing": {"min_delay": 0.8}}})
    assert own.turn_timing.endpointing_delay == delay


async def test_targets_follow_conn_options_unless_a_setting_is_there():
    slow = APIConnectOptions(timeout=25)
    given = SessionConnectOptions(stt_conn_options=slow, max_unrecoverable_errors=9)
    limits = UserSessionOptions({"conn_options": given}).limits

    def scenario(limits, **settings):
        found = UserConfig(settings=Settings(**settings), session_limits=limits)
        return plan_calls(select_drills(["stt-down"], []), UserApplication(), found, compare=False)[
            0
        ][0].scenario

    assert scenario(limits).most_asks > 9 > scenario({}).most_asks
    assert scenario(limits).longest_turn > scenario(limits, turn_deadline=10).longest_turn
    assert scenario(limits, max_unrecoverable_errors=3).most_asks == scenario({}).most_asks
