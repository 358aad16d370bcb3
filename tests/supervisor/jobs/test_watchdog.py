"""When the watchdog is on. Real hangs are in worker/test_deaths.py."""

import sys

import pytest

from voice_supervisor import Settings
from voice_supervisor._jobs.watchdog import watchdog_timeout


@pytest.mark.parametrize(
    ("settings", "devmode", "has_debugger", "seconds"),
    [
        ({}, False, False, 20),
        ({}, True, False, None),
        ({}, False, True, None),
        ({"watchdog": "20s"}, True, True, 20),
        ({"watchdog": "off"}, False, False, None),
    ],
)
def test_a_breakpoint_is_not_taken_for_a_hang(
    settings, devmode, has_debugger, seconds, monkeypatch
):
    if has_debugger:
        monkeypatch.setitem(sys.modules, "pydevd", sys)
    assert watchdog_timeout(Settings(**settings), devmode=devmode) == seconds
