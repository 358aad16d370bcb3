"""The demo command, mostly with a silent call in place of its own, and the chains that it shows."""

import os
import wave
from pathlib import Path
from urllib.request import getproxies

import pytest
from typer.testing import CliRunner

from voice_supervisor import Settings
from voice_supervisor._config.specs import parse_specs
from voice_supervisor_plugins.defaults import PROVIDERS
from voice_supervisor_tools.cli import app
from voice_supervisor_tools.rehearsal import demo
from voice_supervisor_tools.rehearsal.simulator import audio
from voice_supervisor_tools.rehearsal.simulator.grading import grade_call
from voice_supervisor_tools.rehearsal.simulator.isolation import isolated
from voice_supervisor_tools.rehearsal.simulator.record import CallRecord, Event


@pytest.fixture
def surroundings(monkeypatch, tmp_path):
    """What each call found around it."""
    found = []

    async def silent_call(watcher):
        found.append((Settings().model_fields_set, getproxies()))
        watcher(Event(at=1, kind="failed", modality="stt", provider="groq", text="[/b] {x} :bug:"))
        quiet = audio.silence(2)
        return CallRecord(
            scenario=demo.make_scenario(),
            events=(),
            turn_starts=(0.0,),
            sounds=(),
            ending="error",
            said=quiet,
            heard=quiet,
        )

    monkeypatch.setattr(demo, "place_demo_call", silent_call)
    monkeypatch.chdir(tmp_path)
    return found


def test_a_call_that_went_wrong_is_saved_and_exits_non_zero(surroundings):
    result = CliRunner().invoke(app, ["demo", "--output", "new/folder"])
    assert result.exit_code == 1
    assert "STT      groq failed: [/b] {x} :bug:" in result.output
    assert "FAILED  answer 1    never heard" in result.output
    with wave.open("new/folder/call.wav") as recording:
        assert recording.getnframes() == 2 * recording.getframerate()
    assert "missed its target" in Path("new/folder/index.html").read_text("utf-8")


def test_the_users_settings_and_proxies_do_not_reach_the_call(surroundings, monkeypatch, tmp_path):
    (tmp_path / ".env").write_text("VOICE_SUPERVISOR_SWAP_AFTER=soon\n")
    monkeypatch.setenv("VOICE_SUPERVISOR_MAX_ROUNDS", "1")
    monkeypatch.setenv("http_proxy", "not a proxy")
    CliRunner().invoke(app, ["demo"])
    assert surroundings == [(set(), {"no": "*"})]
    assert os.environ["VOICE_SUPERVISOR_MAX_ROUNDS"] == "1"


def test_a_folder_that_cannot_be_written_is_refused_before_the_call(surroundings, tmp_path):
    (tmp_path / "taken").touch()
    result = CliRunner().invoke(app, ["demo", "--output", "taken"])
    assert result.exit_code == 1
    assert "choose another --output" in result.output
    assert not surroundings


def names_in(chain):
    return [spec.name for spec in parse_specs(chain)]


@pytest.mark.parametrize("changed", [{}, {"llm": "openai/a-new-model,groq/another"}])
def test_the_viewer_is_told_the_default_chains(changed, surroundings, monkeypatch):
    for modality, chain in changed.items():
        monkeypatch.setitem(PROVIDERS, modality, chain)
    monkeypatch.setenv("VOICE_SUPERVISOR_LLM_PROVIDERS", "openai/not-a-default")

    output = CliRunner().invoke(app, ["demo"]).output
    page = Path("demo-call/index.html").read_text("utf-8")
    for modality, chain in PROVIDERS.items():
        line = f"{modality.upper()}: {', then '.join(names_in(chain))}"
        assert line in output
        assert line in page


@pytest.mark.slow
@pytest.mark.parametrize("is_reversed", [False, True], ids=["as-shipped", "reversed"])
async def test_every_default_provider_serves_the_call(is_reversed, monkeypatch):
    if is_reversed:
        for modality, chain in PROVIDERS.items():
            monkeypatch.setitem(PROVIDERS, modality, ",".join(reversed(chain.split(","))))
    with isolated():
        call = await demo.place_demo_call(lambda event: None)

    served = {(event.modality, event.provider) for event in call.events if event.kind == "served"}
    assert served == {
        (modality, name) for modality, chain in PROVIDERS.items() for name in names_in(chain)
    }
    # A busy machine may add silence or a notice, but it costs no words.
    failed = {check.name for check in grade_call(call).checks if not check.passed}
    assert failed <= {"silence", "notices"}
    assert {"primary", "backup"} <= {sound.source for sound in call.sounds}
