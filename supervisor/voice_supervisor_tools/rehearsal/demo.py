"""The call that `voice-supervisor demo` places, on the chains that a worker has by default.

The primary STT, LLM and TTS each fail for one turn, and the backup serves that turn. Then every STT
fails, and a hook hands the caller off. The chains are read from the settings' defaults, so the demo
always shows the providers that a new user would get.
"""

from collections.abc import Callable

from voice_supervisor._base.fault_kinds import Fault
from voice_supervisor._base.records import PIPELINE, Decision, Incident, Modality
from voice_supervisor._config.settings import Settings
from voice_supervisor._config.specs import ProviderSpec

from .simulator.layout import STAND_INS, ProviderLayout
from .simulator.record import CallRecord, Event
from .simulator.runner import place_call
from .simulator.scenario import HANDED_OFF, Expected, Scenario, ScriptedOutage
from .simulator.script import HANDOFF_LINE
from .simulator.supervised import supervised

# This many turns in a row may go unanswered. The default of 3 would make a long call.
_LOST_TURN_BUDGET = 1


def default_chains() -> dict[Modality, tuple[ProviderSpec, ...]]:
    """Return the STT, LLM and TTS chains of a worker whose settings name none."""
    # `model_construct` fills in the defaults, and reads neither the environment nor `.env`.
    defaults = Settings.model_construct()
    return {
        "stt": defaults.stt_providers,
        "llm": defaults.llm_providers,
        "tts": defaults.tts_providers,
    }


def make_scenario() -> Scenario:
    return Scenario(
        name="demo",
        turns=4,
        layout=ProviderLayout(specs=default_chains()),
        outages=(
            ScriptedOutage("stt", Fault("500"), turns=[1]),
            ScriptedOutage("llm", Fault("hang"), turns=[2]),
            ScriptedOutage("tts", Fault("429"), turns=[3]),
            ScriptedOutage("stt", Fault("403"), turns=[4], providers=STAND_INS),
        ),
        expected=Expected(
            swaps=PIPELINE,
            unanswered=[4],
            notices=["repeat", "stay"],
            last_words=HANDOFF_LINE,
            ending=HANDED_OFF,
        ),
    )


async def to_a_colleague(incident: Incident) -> Decision:
    """The demo's handoff hook. A real one would transfer the call after saying so."""
    await incident.session.say(HANDOFF_LINE)
    return Decision.HANDED_OFF


async def place_demo_call(watcher: Callable[[Event], None]) -> CallRecord:
    """Place the call in real time, passing each event to `watcher` as it happens."""
    settings = Settings(max_unrecoverable_errors=_LOST_TURN_BUDGET)
    return await place_call(make_scenario(), supervised(settings, to_a_colleague), watcher=watcher)
