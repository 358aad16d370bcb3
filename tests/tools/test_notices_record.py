"""`voice-supervisor notices record`, with the real plugins on loopback vendors."""

from pathlib import Path

import pytest
from typer.testing import CliRunner

from support.recorded import requests_to
from voice_supervisor import Settings
from voice_supervisor._notices.clips import NOTICES, NoticeClips
from voice_supervisor.testing import Fault, _tones
from voice_supervisor_tools.cli import app
from voice_supervisor_tools.rehearsal.simulator import audio
from voice_supervisor_tools.rehearsal.simulator.vendor import SimulatedVendor
from voice_supervisor_tools.rehearsal.simulator.wire import INSTANT, WireFault

KEY = "gsk_" + "k" * 24


@pytest.fixture(autouse=True)
def vendors(monkeypatch):
    def speak(text):
        return _tones.encode(text, audio.RATE)

    with (
        SimulatedVendor(latency=INSTANT, speak=speak) as groq,
        SimulatedVendor(latency=INSTANT, speak=speak) as other,
    ):
        Path(".env").write_text(
            f"VOICE_SUPERVISOR_TTS_PROVIDERS=groq?base_url={groq.url}&voice=troy&max_characters=30,"
            f"openai/tts-1?base_url={other.url}&response_format=pcm\n"
            "VOICE_SUPERVISOR_NOTICES_DIR=notices\n"
        )
        monkeypatch.setenv("GROQ_API_KEY", KEY)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield groq, other


def record(*arguments):
    return CliRunner().invoke(app, ["notices", "record", *arguments])


def refusal(*arguments):
    result = record(*arguments)
    assert result.exit_code == 1 and len(result.output.splitlines()) == 1
    return result.output


def played(notice):
    frame = NoticeClips(Settings()).get(notice, audio.RATE)
    return _tones.text_of(_tones.decode(_tones.mono(frame), audio.RATE))


def folder_with(*names):
    Path("notices").mkdir()
    for name in names:
        Path("notices", name).write_text("old")


def files():
    return sorted(path.name for path in Path("notices").iterdir())


def test_the_configured_voice_records_what_a_call_then_plays(vendors):
    texts = 'Hold = "Un momento."\r\nstay = "No cuelgue."\r\n'
    Path("es.toml").write_bytes(texts.encode("utf-16"))
    assert record("--texts", "es.toml", "--stay", "Siga en línea.").exit_code == 0
    assert files() == sorted(f"{notice}.wav" for notice in NOTICES)
    assert (played("hold"), played("stay")) == ("un momento", "siga en línea")
    assert played("goodbye") == "sorry i cannot continue this call goodbye"
    bodies = [request.body for request in requests_to(vendors[0], "tts")]
    assert all(body["voice"] == "troy" and len(body["input"]) <= 30 for body in bodies)
    assert not vendors[1].requests


def test_a_backup_records_only_when_it_is_asked_for(vendors, monkeypatch):
    monkeypatch.delenv("GROQ_API_KEY")
    assert "GROQ_API_KEY is not set" in (line := refusal()) and "--provider 2 for openai" in line
    assert not vendors[1].requests
    assert "Recorded with openai" in record("--provider", "2").output
    assert played("hold") == "one moment please"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (Fault("500", requests=[2]), "repeat (HTTP 500"),
        (Fault("silent", requests=[3]), "repeat (no audio)"),  # its second part
        (Fault("drop", after=0.4), "hold (connection failed"),
        (Fault("hang"), "hold (timed out)"),
        (WireFault("echo-key"), "hold (HTTP 401"),
    ],
)
def test_a_failure_leaves_the_folder_as_it_was(vendors, monkeypatch, fault, cause):
    if fault.kind == "hang":
        monkeypatch.setenv("VOICE_SUPERVISOR_TURN_DEADLINE", "100ms")
    folder_with("hold.wav")
    vendors[0].set_faults("tts", fault)
    assert cause in (line := refusal("--replace")) and KEY not in line
    assert files() == ["hold.wav"] and Path("notices/hold.wav").read_text() == "old"
    assert not vendors[1].requests


@pytest.mark.parametrize(
    ("pcm", "cause"),
    [(_tones.hum(1, audio.RATE) // 100, "no audio"), (_tones.hum(31, audio.RATE), "longer than")],
)
def test_audio_that_a_worker_would_refuse_is_not_saved(vendors, pcm, cause):
    vendors[1].speak = lambda _: pcm
    assert cause in refusal("--provider", "2") and not files()


def test_recordings_are_replaced_only_on_request():
    folder_with("Hold.mp3", "hold.txt")
    assert "--replace" in refusal()
    assert record("--replace").exit_code == 0
    assert "Hold.mp3" not in files() and "hold.txt" in files()
    assert played("hold") == "one moment please"


@pytest.mark.parametrize(
    ("contents", "arguments", "message"),
    [
        (b'wait = "Hi"', ["--texts", "file"], "'wait' is not a notice"),
        (b'hold = "Hi"\nHOLD = "Ho"', ["--texts", "file"], "hold is given twice"),
        (b"\nhold = Hi", ["--texts", "file"], "line 2"),
        (b"hold = 3", ["--texts", "file"], "hold needs words"),
        (b'hold = "l\xednea"', ["--texts", "file"], "save it as UTF-8"),
        (b"", ["--texts", "file"], "no texts"),
        (b"a." * 17 + b"a = 1", ["--texts", "file"], "more than 16 levels"),
        pytest.param(b"#" * 70_000, ["--texts", "file"], "over 64 KB", id="large"),
        (b"", ["--texts", "missing"], "missing: No such file"),
        (b"", ["--hold", "..."], "--hold needs words"),
        (b"", ["--stay", "la " * 200], "--stay is over 500 characters"),
        (b"", ["--provider", "0"], "there is no voice 0"),
        (b"", ["file"], "cannot write to file"),
        (b"", ["."], "file is not a notice"),
    ],
)
def test_bad_input_is_refused_before_any_request(vendors, contents, arguments, message):
    Path("file").write_bytes(contents)
    assert message in refusal(*arguments)
    assert not vendors[0].requests and not Path("notices").exists()
