"""The demo's call: one provider of each modality fails, and then every STT does."""

from collections.abc import Callable

from voice_supervisor._base.fault_kinds import Fault
from voice_supervisor._base.records import PIPELINE, Decision, Incident
from voice_supervisor._config.settings import Settings

from .simulator.call import place_call
from .simulator.record import CallRecord, Event
from .simulator.scenario import HANDED_OFF, Expected, Scenario, ScriptedOutage
from .simulator.script import HANDOFF_LINE
from .simulator.stack import PROVIDERS
from .simulator.supervised import supervised

SCENARIO = Scenario(
    name="demo",
    turns=4,
    outages=(
        ScriptedOutage("stt", Fault("500"), turns=[1]),
        ScriptedOutage("llm", Fault("hang"), turns=[2]),
        ScriptedOutage("tts", Fault("429"), turns=[3]),
        ScriptedOutage("stt", Fault("403"), turns=[4], providers=PROVIDERS),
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
    await incident.session.say(HANDOFF_LINE)
    return Decision.HANDED_OFF


async def place_demo_call(watcher: Callable[[Event], None]) -> CallRecord:
    settings = Settings(max_unrecoverable_errors=1)  # the default of 3 would make a long call
    return await place_call(SCENARIO, supervised(settings, to_a_colleague), watcher=watcher)
