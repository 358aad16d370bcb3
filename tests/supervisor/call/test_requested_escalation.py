"""`Supervisor.escalate`, with which an application or a tool asks for the handoff hooks."""

import asyncio

import pytest
from livekit.agents import Agent, function_tool

from support.calls import ANSWER, calling, supervise, tool_call
from support.virtual_time import virtual
from voice_supervisor import Decision
from voice_supervisor.testing import FakeLLM

REASON = "the caller asked for a person"


def deciding(decision, incidents, seconds=0):
    async def hook(incident):
        incidents.append(incident)
        await asyncio.sleep(seconds)
        return decision

    return hook


@pytest.mark.parametrize("decision", [*Decision, None])
@virtual
async def test_the_application_gets_the_hooks_decision(decision, caplog):
    incidents = []
    async with calling(hooks=[deciding(decision, incidents)]) as call:
        assert await call.supervisor.escalate(REASON) is decision
        await call.caller.wait(3)
        if decision is Decision.HANDED_OFF:
            assert call.summaries[0].reason == "handed_off"
        else:
            assert await call.ask() == ANSWER

    (incident,) = incidents
    assert (incident.modality, incident.limit, incident.reason) == ("call", "requested", REASON)
    assert call.notices[0] == "stay"
    assert not any(REASON in str(vars(record)) for record in caplog.records)


@pytest.mark.parametrize("decision", [*Decision, None])
@virtual
async def test_a_tool_can_escalate_and_its_result_is_told_once(decision):
    results = []

    @function_tool
    async def person() -> str:
        """Get a person."""
        results.append(await call.supervisor.escalate(REASON))
        return "nobody"

    def reply(chat):
        last = chat.items[-1]
        is_result = last.type == "function_call_output"
        return f"There is {last.output}." if is_result else [tool_call("person")]

    async with calling(
        agent=Agent(instructions="Be brief.", tools=[person]),
        llm=[FakeLLM(reply=reply)],
        hooks=[deciding(decision, [], seconds=8)],
        tool_timeout=3,
    ) as call:
        await call.caller.say("a person please")
        await call.caller.wait(20)
        assert results == [decision]
        if decision is Decision.HANDED_OFF:
            assert (call.caller.heard, call.summaries[0].reason) == ("", "handed_off")
        else:
            assert call.caller.heard == "there is nobody"


@virtual
async def test_with_no_hook_the_call_is_not_disturbed():
    async with calling() as call:
        assert await call.supervisor.escalate(REASON) is None
        assert await call.ask() == ANSWER
    assert not call.notices


@virtual
async def test_requests_at_the_same_time_share_one_escalation():
    incidents = []
    async with calling(hooks=[deciding(Decision.RESUME, incidents)]) as call:
        requests = (call.supervisor.escalate(REASON) for _ in range(2))
        assert await asyncio.gather(*requests) == [Decision.RESUME] * 2
    assert len(incidents) == 1


@virtual
async def test_a_hook_that_escalates_does_not_wait_for_itself():
    async def hook(_):
        assert await call.supervisor.escalate("again") is None
        return Decision.RESUME

    async with calling(hooks=[hook]) as call:
        assert await call.supervisor.escalate(REASON) is Decision.RESUME


@virtual
async def test_a_call_that_is_over_asks_no_hook():
    incidents = []
    async with calling(hooks=[incidents.append]) as call:
        pass
    assert await call.supervisor.escalate(REASON) is None
    assert not incidents


@virtual
async def test_it_needs_a_session():
    supervisor = supervise().supervisor
    with pytest.raises(RuntimeError, match="make a session"):
        await supervisor.escalate(REASON)
    await supervisor.aclose()
