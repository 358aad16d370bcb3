"""`VOICE_SUPERVISOR_FAULTS`, and the examples in docs/testing.md."""

import asyncio
import logging
import subprocess
import sys
from pathlib import Path

import pytest

from support import virtual_time
from support.calls import ANSWER, calling, chat, models
from support.manual import blocks, page, python_examples
from support.virtual_time import virtual
from voice_supervisor import Settings, SettingsError
from voice_supervisor.testing import FakeLLM, FakeTTS, Fault, with_faults
from voice_supervisor.worker import SupervisedServer

FAULTS = "VOICE_SUPERVISOR_FAULTS"
EXAMPLE = python_examples()["test_hook.py"]


def llms(*names):
    return [FakeLLM(name) for name in names or ("primary", "backup")]


@virtual
async def test_a_fault_hits_only_what_it_names_and_every_call_warns(monkeypatch, caplog):
    monkeypatch.setenv(FAULTS, "llm/fake/primary=500?requests=2-")
    for _ in range(2):
        caplog.clear()
        async with calling(llm=llms(), tts=[FakeTTS("primary")]) as call:
            assert await call.ask() == ANSWER
            assert not call.errors
            assert await call.ask() == ANSWER
        assert [(e.modality, e.provider, e.kind) for e in call.errors] == [
            ("llm", "fake/primary", "server")
        ]
        (warning,) = [r for r in caplog.records if r.getMessage().startswith("FAULTS ARE ON")]
        assert (warning.levelno, warning.provider) == (logging.WARNING, "fake/primary")


@pytest.mark.parametrize(
    ("rule", "failed"),
    [
        ("llm=401", ["fake/a", "fake/a#2", "fake/ab"]),
        ("llm/fake=401", ["fake/a", "fake/a#2", "fake/ab"]),
        ("LLM/Fake/A = 401", ["fake/a", "fake/a#2"]),
        ("llm/fake/a#2=401", ["fake/a#2"]),
        ("llm/fak=401", []),
        ("tts/fake/a=401", []),
        ("off", []),
    ],
)
@virtual
async def test_a_name_matches_up_to_a_slash(rule, failed, caplog):
    async with models(llm=llms("a", "a", "ab"), faults=rule):
        assert [r.provider for r in caplog.records if "FAULTS ARE ON" in r.getMessage()] == failed


def test_the_documented_setting_reads_as_it_says():
    Path(".env").write_text(blocks(page("testing.md"), "sh")[-1])
    hang, drop, error = Settings().faults
    assert (hang.modality, hang.provider, hang.fault.kind) == ("llm", "groq", "hang")
    assert [hang.fault.hits(n) for n in (1, 2, 9999)] == [False, True, True]
    assert drop.fault == Fault("drop", after=1.5)
    assert error.fault == Fault("500", requests=range(3, 5))


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("hang", "write modality/provider=kind"),
        ("llm=500;tts=500", "with commas between"),
        ("groq=hang", "begin with stt, llm, tts or realtime"),
        ("llm=500,llm=hnag", "fault 2: no such kind; did you mean hang?"),
        ("llm=boom", "use one of 500, 429"),
        ("stt=silent", "only for TTS"),
        ("llm=slow", "needs seconds="),
        ("llm=slow?seconds=soon", "seconds: use 0 or a duration"),
        ("llm=500?after=2", "after= is for"),
        ("llm=500?requests=0", "count from 1"),
        ("llm=500?requests=4-2", "count from 1"),
        ("llm=500?request=1", "the options are after, requests, seconds"),
        ("llm=500?requests=1&requests=2", "given twice"),
    ],
)
def test_a_mistake_is_one_line_with_the_fix(monkeypatch, text, fix):
    monkeypatch.setenv(FAULTS, text)
    with pytest.raises(SettingsError, match=rf"^{FAULTS}: [^\n]*\Z") as raised:
        Settings()
    assert fix in str(raised.value)


@virtual
async def test_a_call_reports_a_name_that_matches_nothing_and_goes_on(caplog):
    async with calling(llm=llms(), faults="llm/fake=slow?seconds=0.1, llm/grok=hang") as call:
        assert await call.ask() == ANSWER
    (record,) = [r for r in caplog.records if r.getMessage() == "fault_unmatched"]
    assert "fault 2 matches no LLM provider; the chain has fake/primary" in record.cause


def test_a_worker_refuses_a_name_that_matches_nothing(monkeypatch):
    monkeypatch.setenv(FAULTS, "llm/grok=hang")
    monkeypatch.setenv("VOICE_SUPERVISOR_HEALTH_URL", "memory://")
    with pytest.raises(SystemExit, match="fault 1 matches no LLM provider; the chain has groq/"):
        asyncio.run(SupervisedServer().run())


@pytest.mark.parametrize("is_staged", [True, False])
async def test_only_a_real_failure_reaches_other_calls(tmp_path, is_staged):
    shared = {"health_url": f"sqlite:///{tmp_path}/health.db", "hedge_after": 30, "cool_down": 60}
    primary = FakeLLM("primary", latency=0)
    backup = FakeLLM("backup", latency=0)
    first = {"llm": [with_faults(primary, Fault("401")), backup]}
    if is_staged:
        first = {"llm": [primary, backup], "faults": "llm/fake/primary=401"}
    async with models(**first, **shared) as call:
        await call.session.llm.chat(chat_ctx=chat()).collect()
    assert (len(primary.chats), len(backup.chats)) == (0, 1)

    async with models(llm=[primary, backup], **shared) as call:
        # A call never waits for the store, so ask until it must have heard from it.
        for _ in range(3 if is_staged else 100):
            await asyncio.sleep(0.1)
            await call.session.llm.chat(chat_ctx=chat()).collect()
            if len(backup.chats) > 1:
                break
    assert len(backup.chats) == (1 if is_staged else 2)


def test_the_documented_hook_test_passes_in_seconds_of_call_time():
    names = {}
    exec(EXAMPLE, names)
    (test,) = [value for name, value in names.items() if name.startswith("test_")]
    virtual_time.run(test(), limit=5)
    assert len(EXAMPLE[EXAMPLE.index("async def test_") :].splitlines()) <= 10


@pytest.mark.slow
def test_the_documented_hook_test_passes_under_plain_pytest():
    Path("test_hook.py").write_text(EXAMPLE)
    run = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True)
    assert "1 passed" in run.stdout, run.stdout


@pytest.mark.slow
def test_the_kit_is_not_imported_without_faults():
    program = """if True:
        import asyncio, sys
        from voice_supervisor import Supervisor, worker

        async def main():
            supervisor = Supervisor(llm=["local/model?base_url=http://127.0.0.1:1/v1"])
            await supervisor.aclose()

        asyncio.run(main())
        sys.exit("voice_supervisor.testing" in sys.modules)
    """
    subprocess.run([sys.executable, "-c", program], check=True)
