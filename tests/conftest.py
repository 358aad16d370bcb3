import os
import random
import re
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from support import virtual_time  # noqa: F401 (it must replace the clocks before any test imports LiveKit)

settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],  # a loaded machine is no failure
)
settings.register_profile("quick", settings.get_profile("repeatable"), max_examples=40)
# `--hypothesis-profile thorough` runs ten times as many.
settings.register_profile("thorough", settings.get_profile("repeatable"), max_examples=400)
settings.load_profile("quick")

# On import, so that fixtures of every scope are kept from the developer's settings and keys.
for _name in list(os.environ):
    if re.match(r"(VOICE_SUPERVISOR|LIVEKIT|OPENAI|GROQ)_|.*_API_KEY$", _name, re.IGNORECASE):
        del os.environ[_name]


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path_factory):
    """Leave the folder that may hold a `.env`, and undo whatever a test loads from its own."""
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))
    random.seed(0)  # backoff is jittered
    with mock.patch.dict(os.environ):
        yield
