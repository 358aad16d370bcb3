"""What `REALTIME_PROVIDERS` means for the other chains, to `from_env`, the worker and `doctor`."""

import logging
import os
from datetime import date

import pytest
from livekit.agents import llm

from support.wire.guard import loopback_only  # noqa: F401
from support.wire.mocks import realtime
from support.wire.mocks.server import serve, status
from support.wire.running import in_real_time
from voice_supervisor import SettingsError, Supervisor, _start_up
from voice_supervisor._preflight import open_preflight
from voice_supervisor.testing import FakeVAD
from voice_supervisor_tools.doctor.chains import check_chains

P = "VOICE_SUPERVISOR_"
ALL_OFF = {f"{P}{modality}_PROVIDERS": "off" for modality in ("STT", "LLM", "TTS")}


async def only_a_realtime_model():
    """Its key is one that no default provider reads."""
    server = await serve(realtime.Model())
    refuser = await serve(status(403))
    os.environ |= {"OWN_KEY": "planted-own-key", "OPENAI_BASE_URL": f"{refuser.url}/v1"}
    os.environ[f"{P}REALTIME_PROVIDERS"] = f"openai?base_url={server.url}/v1&api_key_env=OWN_KEY"


async def doctors_problems():
    os.environ[f"{P}TURN_DEADLINE"] = "60"
    async with open_preflight(None) as inspection:
        findings = await check_chains(inspection, timeout=30, today=date(2027, 1, 1))
    assert findings[0].level == "ok"
    return {f.subject: (f.text, f.stops_calls) for f in findings if f.level != "ok"}


@pytest.mark.parametrize(
    ("change", "has_voice", "left_out"),
    [
        ({}, False, "STT_PROVIDERS, LLM_PROVIDERS, TTS_PROVIDERS"),
        ({"OPENAI_API_KEY": "planted-openai"}, True, None),
        (
            {f"{P}TTS_PROVIDERS": "openai?api_key_env=OWN_KEY"},
            True,
            "STT_PROVIDERS, LLM_PROVIDERS,",
        ),
        (ALL_OFF, False, None),
    ],
    ids=["no other key", "one default's key", "only a voice", "turned off"],
)
@in_real_time
async def test_a_default_chain_is_only_a_spare(change, has_voice, left_out, caplog):
    await only_a_realtime_model()
    os.environ |= change
    await _start_up.check(None)
    supervisor = Supervisor.from_env(vad=FakeVAD())
    session = supervisor.session()
    assert (isinstance(session.llm, llm.RealtimeModel), bool(session.tts)) == (True, has_voice)
    await supervisor.aclose()

    warnings = [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert [r.message for r in warnings] == ["default_chains_left_out"] * (2 if left_out else 0)
    for record in warnings:  # the worker's, and the call's
        assert "GROQ_API_KEY or OPENAI_API_KEY" in record.advice and left_out in record.advice


@pytest.mark.parametrize("modality", ["stt", "realtime"])
@in_real_time
async def test_a_chain_that_was_named_is_still_checked(modality):
    await only_a_realtime_model()
    os.environ[f"{P}{modality.upper()}_PROVIDERS"] = "openai"
    with pytest.raises(SettingsError, match=f"{modality.upper()}_PROVIDERS: no provider can be"):
        await _start_up.check(None)
    with pytest.raises(ValueError, match=f"no {modality} provider could be built"):
        Supervisor.from_env()


@in_real_time
async def test_doctor_fails_a_named_chain_and_only_warns_of_a_spare():
    await only_a_realtime_model()
    problems = await doctors_problems()
    assert list(problems) == ["REALTIME", "Pipeline"]
    assert not any(stops_calls for _, stops_calls in problems.values())

    os.environ |= {"OPENAI_API_KEY": "planted-openai", f"{P}LLM_PROVIDERS": "openai"}
    problems = await doctors_problems()
    assert problems["STT"] == ("no provider works, so there is no last resort", False)
    assert [subject for subject, (_, stops_calls) in problems.items() if stops_calls] == ["LLM"]
