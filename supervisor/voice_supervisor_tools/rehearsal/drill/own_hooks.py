"""Gives a drill's supervisor the user's own hooks, and notices when one fails."""

import logging

from voice_supervisor import Supervisor
from voice_supervisor._supervisor import inspected
from voice_supervisor_tools.rehearsal.simulator.isolation import offline
from voice_supervisor_tools.rehearsal.simulator.record import Timeline
from voice_supervisor_tools.rehearsal.simulator.supervised import Prepare

from .own_code import OwnCode

_FAILURES = {
    "hook_failed": "raised {error}: {detail}",
    "hook_timed_out": "ran out of time",
    "hook_returned_no_decision": "returned neither a Decision nor None",
}


def own_hooks(code: OwnCode) -> Prepare:
    """Those that their factory adds, and then those of `--hooks`."""
    if hooks := code.application.hooks:
        with code.as_in_a_worker(invents_keys=False):  # a hook may act on any key that it finds
            code.function(hooks)

    async def prepare(supervisor: Supervisor, timeline: Timeline) -> None:
        _report_failures(timeline)
        _copy_from_factory(code, supervisor)
        if hooks:
            await code.call(hooks, supervisor=supervisor)

    return prepare


def _copy_from_factory(code: OwnCode, supervisor: Supervisor) -> None:
    """Their own supervisor has their real providers, so it never gets a session."""
    if not (code.factory and (agent := code.application.agent)):
        return
    token = inspected.set([])
    try:
        with code.as_in_a_worker(), offline(), agent.blamed("making the supervisor"):
            theirs = code.factory()._hooks
    finally:
        inspected.reset(token)
    for hook in theirs.handoffs:
        supervisor.on_handoff(hook)
    for wants, observer in theirs._observers:
        if not type(observer).__module__.startswith("voice_supervisor._events"):  # it has those
            supervisor._hooks.observe(observer, wants)


class _Failures(logging.Handler):
    def __init__(self, timeline: Timeline) -> None:
        super().__init__(logging.ERROR)
        self._timeline = timeline

    def emit(self, record: logging.LogRecord) -> None:
        if what := _FAILURES.get(record.msg):
            fields = vars(record)
            name = fields["hook"].rpartition(".")[2]
            self._timeline.add("hook_failed", f"{name} {what.format_map(fields)}")


def _report_failures(timeline: Timeline) -> None:
    """A supervisor only logs a hook's failure, so that it cannot break the call."""
    logging.disable(logging.NOTSET)  # the hooks' own logs are heard, but not the staged errors
    for library in ("livekit", "asyncio", "aiohttp", "httpx", "openai"):
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)
    ours = logging.getLogger("voice_supervisor")
    ours.handlers = [_Failures(timeline)]
    ours.propagate = False
    ours.setLevel(logging.ERROR)
