"""How `start` and `doctor` load a file that uses `WorkerOptions`. No worker is run here."""

import os
import pickle
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
from livekit.agents import AgentServer, WorkerOptions, cli
from typer.testing import CliRunner

from support.doctor import PATIENT, doctor, write_agent
from support.fake_livekit import FakeLiveKit
from support.wire.guard import loopback_only  # noqa: F401
from voice_supervisor import _start_up
from voice_supervisor._livekit import probe
from voice_supervisor._preflight import open_preflight
from voice_supervisor.worker import SupervisedServer
from voice_supervisor_tools.agent_file import inspect_agent_file
from voice_supervisor_tools.cli import app

IMPORTS = """
import asyncio, functools, pathlib, sys
import voice_supervisor
from livekit import agents
from livekit.agents import AgentServer, WorkerOptions, cli, get_job_context
from livekit.agents.worker import ServerOptions
from livekit.agents.cli import run_app
from voice_supervisor import Supervisor
from voice_supervisor.testing import FakeLLM
from voice_supervisor.worker import SupervisedServer
"""
ENTRYPOINT = """
async def entrypoint(ctx):
    supervisor = Supervisor(llm=[FakeLLM("mine", latency=0)], vad=ctx.proc.userdata["vad"])
"""
MAIN = 'if __name__ == "__main__":'
OPTIONS = 'WorkerOptions(entrypoint_fnc=entrypoint, agent_name="mine", max_retry=3)'
USUAL = f"{MAIN} cli.run_app({OPTIONS})"
FROM_OPTIONS = f"AgentServer.from_server_options({OPTIONS})"
FORMS = {
    "usual": USUAL,
    "imported run_app": f"if '__main__' == __name__: run_app({OPTIONS})",
    "ServerOptions": f"{MAIN} agents.cli.run_app({OPTIONS.replace('Worker', 'Server')})",
    "variable": f"options = {OPTIONS}\n{MAIN} cli.run_app(options)",
    "variable alone": f"options = same = {OPTIONS}",
    "variable, changed": (
        "options = WorkerOptions(entrypoint, max_retry=3)\n"
        f"{MAIN} options.agent_name = 'mine'; cli.run_app(options)"
    ),
    "main()": f"def main(): cli.run_app({OPTIONS})\n{MAIN} sys.exit(main())",
    "reads argv": f"{MAIN}\n  if sys.argv[1] == 'start': cli.run_app({OPTIONS})",
    "catches errors": f"{MAIN}\n  try: cli.run_app({OPTIONS})\n  except Exception: sys.exit(9)",
    "module's server": f"server = {FROM_OPTIONS}\n{MAIN} cli.run_app(server)",
    "main's server": f"{MAIN} cli.run_app({FROM_OPTIONS})",
    "own loop": f"{MAIN} asyncio.run({FROM_OPTIONS}.run())",
    "unused server": f"server = AgentServer()\n{USUAL}",
}
forms = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


@pytest.fixture(autouse=True)
def runner(loopback_only, monkeypatch):  # noqa: F811
    """Stands in for the part of LiveKit that runs a server."""
    os.environ |= PATIENT
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("livekit.agents.cli.cli._run_worker", run := Mock())
    return run


def start(code, *options):
    return CliRunner().invoke(app, ["start", write_agent(IMPORTS + code), *options])


@forms
def test_start_serves_the_options_with_a_supervised_server(form, runner):
    livekits = (cli.run_app, AgentServer.run, SupervisedServer.run, sys.argv)
    seen = []
    runner.side_effect = lambda **_: seen.append(
        (cli.run_app, AgentServer.run, SupervisedServer.run, sys.argv)
    )
    assert start(ENTRYPOINT + form).exit_code == 0

    server = runner.call_args.kwargs["server"]
    assert isinstance(server, SupervisedServer)
    assert (server._agent_name, server._max_retry, seen) == ("mine", 3, [livekits])
    assert pickle.loads(pickle.dumps(server._entrypoint_fnc)).__module__.startswith("agent_")


@forms
async def test_doctor_checks_the_files_chains_and_starts_no_worker(form, runner):
    file = write_agent(IMPORTS + ENTRYPOINT + form)
    async with FakeLiveKit() as livekit:
        status, output = await doctor(file)
    assert (status, livekit.registration, runner.called) == (0, None, False)
    assert f"ok Chains those of the Supervisor in {file}" in output
    assert "ok LLM fake/mine answered in" in output


def test_loading_a_file_hides_none_of_livekits_members_from_the_probe():
    probe._missing.cache_clear()  # as in a new process
    start(ENTRYPOINT + FORMS["module's server"])
    assert probe.Feature.CRASHES_AND_DRAINS.is_available


def test_what_the_file_sets_up_around_run_app_lasts_while_it_is_served(runner):
    runner.side_effect = lambda **_: Path("lock").read_text()
    block = f"""{MAIN}
    pathlib.Path("lock").touch()
    try: cli.run_app({OPTIONS})
    finally: pathlib.Path("lock").unlink()
"""
    assert (start(ENTRYPOINT + block).exit_code, Path("lock").exists()) == (0, False)


@pytest.mark.parametrize(
    ("variable", "options", "level"),
    [("", [], "WARN"), ("error", [], "ERROR"), ("error", ["--log-level", "DEBUG"], "DEBUG")],
)
def test_the_log_level_is_chosen_as_run_app_would_choose_it(variable, options, level, runner):
    os.environ["LIVEKIT_LOG_LEVEL"] = variable
    start(f"{ENTRYPOINT}options = WorkerOptions(entrypoint, log_level='warn')", *options)
    assert runner.call_args.kwargs["args"].log_level == level


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, ("127.0.0.1", 9464, 90)),
        ({"host": "::1", "prometheus_port": 9000, "drain_timeout": 5}, ("::1", 9000, 5)),
    ],
)
def test_the_settings_fill_in_only_the_options_that_are_left_at_their_default(given, expected):
    settings = {"LISTEN_HOST": "127.0.0.1", "METRICS_PORT": "9464", "DRAIN_TIMEOUT": "90s"}
    os.environ |= {f"VOICE_SUPERVISOR_{name}": value for name, value in settings.items()}
    options = WorkerOptions(print, **given)
    server = SupervisedServer.from_server_options(options)
    assert (server._host, server._prometheus_port, server._drain_timeout) == expected
    assert options == WorkerOptions(print, **given)


HELPERS = """
CHAIN = [FakeLLM]
late = None
def prewarm(process):
    global late
    late = FakeLLM()
def make(name="mine"):
    made = Supervisor(llm=[FakeLLM(name)])
    return made
def for_tenant(): return Supervisor(llm=[tenants_model()])
def tenants_model(): return FakeLLM(get_job_context().job.metadata)
def new_session(): return Supervisor(llm=CHAIN).session()
"""


@pytest.mark.parametrize(
    ("body", "is_known"),
    [
        ("Supervisor(llm=CHAIN).session()", True),
        ("voice_supervisor.Supervisor(llm=[lambda: FakeLLM()])", True),
        ("Supervisor.from_env(vad=ctx.proc.userdata['vad'])", True),
        ("make()", True),
        ("make('other')", True),
        ("make(ctx.job.metadata)", False),
        ("CHAIN = []; Supervisor(llm=CHAIN)", False),
        ("Supervisor(llm=[await asyncio.sleep(0)])", False),
        ("Supervisor(llm=[late])", False),
        ("for_tenant()", False),
        ("new_session()", False),
        ("make() if ctx.job.metadata else Supervisor.from_env()", False),
        ("pass", False),
    ],
)
async def test_the_chains_are_known_only_if_they_need_no_job(body, is_known):
    code = f"{IMPORTS}{HELPERS}async def entrypoint(ctx): {body}\n{USUAL}"
    agent = inspect_agent_file(Path(write_agent(code)))
    assert agent.has_unknown_chains != is_known
    if is_known:
        async with open_preflight(agent.factory) as preflight:
            assert preflight.chains["llm"]


BY_JOB = "async def entrypoint(ctx): Supervisor(llm=[ctx.job.metadata])\n"


async def test_doctor_says_what_to_add_when_the_chains_need_a_job_and_the_advice_works():
    advised = f"""{HELPERS}{MAIN}
    cli.run_app(SupervisedServer.from_server_options({OPTIONS}, supervisor=make))
"""
    async with FakeLiveKit():
        _, before = await doctor(write_agent(IMPORTS + BY_JOB + USUAL))
        status, after = await doctor(write_agent(IMPORTS + BY_JOB + advised))
    assert "warn Chains the environment's, since those of agent_" in before
    assert "SupervisedServer.from_server_options(options, supervisor=that_function)" in before
    assert status == 0 and "ok LLM fake/mine answered in" in after


async def test_unknown_chains_need_no_default_key_but_named_ones_are_checked(runner, caplog):
    start(BY_JOB + USUAL)
    await _start_up.check(runner.call_args.kwargs["server"]._make_supervisor)
    assert "chains_not_checked" in caplog.messages

    os.environ["VOICE_SUPERVISOR_STT_PROVIDERS"] = "grok"
    start(BY_JOB + USUAL)
    with pytest.raises(ValueError, match="did you mean groq"):
        await _start_up.check(runner.call_args.kwargs["server"]._make_supervisor)


NO_ENTRYPOINT = "defines no AgentServer or WorkerOptions with an entrypoint"
NOT_IMPORTABLE = "a job's process could not import its"


@pytest.mark.parametrize(
    ("code", "line"),
    [
        ("", NO_ENTRYPOINT),
        (f"{ENTRYPOINT}{MAIN} pass", NO_ENTRYPOINT),
        ("server = SupervisedServer()", NO_ENTRYPOINT),
        (f"{MAIN} cli.run_app(AgentServer())", NO_ENTRYPOINT),
        (f"{MAIN} cli.run_app(WorkerOptions(entrypoint_fnc=None))", NO_ENTRYPOINT),
        (f"{ENTRYPOINT}cli.run_app({OPTIONS})", "starts its worker when it is imported"),
        (f"{ENTRYPOINT}asyncio.run({FROM_OPTIONS}.run())", "starts its worker when it is imported"),
        (f"{ENTRYPOINT}a = {OPTIONS}\nb = {OPTIONS}", "has several WorkerOptions (a, b)"),
        (f"{MAIN}\n  async def entrypoint(ctx): ...\n  cli.run_app({OPTIONS})", NOT_IMPORTABLE),
        (f"{ENTRYPOINT}o = WorkerOptions(entrypoint, prewarm_fnc=lambda _: 0)", NOT_IMPORTABLE),
    ],
)
def test_start_and_doctor_refuse_a_file_with_the_same_line(code, line, runner):
    file = write_agent(IMPORTS + code)
    started = CliRunner().invoke(app, ["start", file])
    sys.modules.pop(Path(file).stem, None)  # each command has a process of its own
    examined = CliRunner().invoke(app, ["doctor", file])
    assert (started.exit_code, examined.exit_code, runner.called) == (1, 1, False)
    assert started.output == examined.output
    assert len(started.output.splitlines()) == 1 and line in started.output


async def test_the_main_block_of_an_unrelated_script_is_not_run():
    status, output = await doctor(write_agent(f"{MAIN} open('ran', 'w').close()"))
    assert (status, Path("ran").exists()) == (1, False) and NO_ENTRYPOINT in output
