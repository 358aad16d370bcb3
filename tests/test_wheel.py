"""The package as a user installs it: with no checkout, and none of the tests' dependencies."""

import subprocess
import sys

import pytest

from support import ROOT

pytestmark = pytest.mark.slow


def test_the_demo_runs_from_a_built_wheel(tmp_path):
    uv = pytest.importorskip("uv").find_uv_bin()
    venv = tmp_path / "venv"

    def run(*command):
        subprocess.run(command, cwd=tmp_path, check=True, timeout=600)

    run(uv, "build", "--quiet", "--wheel", "--python", sys.executable, "--out-dir", ".", ROOT)
    run(uv, "venv", "--quiet", "--python", sys.executable, venv)
    wheel = next(tmp_path.glob("*.whl"))
    run(uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", venv, wheel)
    run(venv / "bin/voice-supervisor", "demo")  # it exits with 1 if the call goes wrong
    assert "<audio" in (tmp_path / "demo-call/index.html").read_text("utf-8")
