"""`voice-supervisor --version`."""

import subprocess
import sys
from importlib import metadata

PROGRAM = """
import sys
from voice_supervisor_tools.cli import main
try:
    main()
finally:
    assert not [name for name in sys.modules if name.startswith("livekit")]
"""


def test_the_version_is_the_installed_one_and_needs_no_livekit_and_no_valid_settings(monkeypatch):
    monkeypatch.setenv("VOICE_SUPERVISOR_NO_SUCH_SETTING", "1")
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, "--version"], text=True)
    assert output == f"voice-supervisor {metadata.version('voice-supervisor')}\n"
