"""Runs `voice-supervisor doctor` beside the test's own loopback servers."""

import asyncio
import re
import sys
import uuid
from pathlib import Path
from unittest import mock

import pytest
from typer.testing import CliRunner

from support.fake_livekit.server import SECRET
from voice_supervisor.testing._tones import encode
from voice_supervisor_tools.cli import app

# So that a loaded machine is never taken for a slow provider.
PATIENT = {
    "VOICE_SUPERVISOR_HEDGE_AFTER": "30s",
    "VOICE_SUPERVISOR_TURN_DEADLINE": "60s",
    "VOICE_SUPERVISOR_HEALTH_URL": "memory://",
}


async def doctor(*arguments):
    """Its exit status, and its output with single spaces."""
    with mock.patch.object(sys, "path", list(sys.path)):
        # Not `to_thread`, which would lend it this loop's HTTP session.
        run = asyncio.get_running_loop().run_in_executor
        result = await run(None, CliRunner().invoke, app, ["doctor", *arguments])
    assert isinstance(result.exception, SystemExit | None)
    assert "planted" not in result.output and SECRET not in result.output
    return result.exit_code, re.sub(" +", " ", result.output)


def write_agent(code):
    """Each has a name of its own, since a module is imported only once."""
    file = Path(f"agent_{uuid.uuid4().hex}.py")
    file.write_text(code)
    return str(file)


@pytest.fixture
def hearing_tones(monkeypatch):
    """The fakes and the wire's mocks hear tones, and not recorded speech."""
    monkeypatch.setattr(
        "voice_supervisor_tools.rehearsal.simulator.voices.speak", lambda *_: encode("hello", 24000)
    )
