import asyncio

import pytest
from livekit.agents import Agent, AgentTask, function_tool

from support.calls import ANSWER, all_down, calling, fake, tool_call
from support.virtual_time import virtual
from voice_supervisor.testing import FakeLLM, FakeTTS, Fault


@pytest.mark.parametrize("modality", ["stt", "llm", "tts"])
@virtual
async def test_an_agents_own_model_heads_the_chain_while_it_is_active(modality):
    shared = fake(modality, "shared")
    own = fake(modality, "own", Fault("500", requests=[2]))
    specialist = Agent(instructions="", **{modality: own})
    async with calling(**{modality: [shared]}) as call:
        call.session.update_agent(specialist)
        await call.caller.wait(1)
        assert await call.ask() == ANSWER
        assert (own.requests, shared.requests) == (1, 0)
        assert await call.ask() == ANSWER
        assert (own.requests, shared.requests) == (2, 1)

        call.session.update_agent(Agent(instructions=""))
        await call.caller.wait(1)
        assert await call.ask() == ANSWER
        assert (own.requests, shared.requests) == (2, 2)
    assert getattr(specialist, modality) is own


@virtual
async def test_a_task_is_supervised_from_its_first_word():
    class AskName(AgentTask):
        async def on_enter(self):
            await self.session.generate_reply()
            self.complete("Ada")

    @function_tool
    async def ask_name() -> str:
        """Ask for a name."""
        return await AskName(instructions="Ask.", llm=fake("llm", "own", Fault("500")))

    def reply(chat):
        if chat.items[-1].type == "function_call_output":
            return f"Thanks {chat.items[-1].output}."
        return (
            "Your name?" if chat.messages()[0].text_content == "Ask." else [tool_call("ask_name")]
        )

    agent = Agent(instructions="Greet.", tools=[ask_name])
    async with calling(llm=[FakeLLM(reply=reply)], agent=agent) as call:
        assert await call.ask() == "your name thanks ada"
    assert [error.provider for error in call.errors] == ["fake/own"]


@virtual
async def test_agents_share_one_budget():
    async with calling(stt=all_down("stt", Fault("401"))) as call:
        for _ in range(2):
            await call.ask()
            call.session.update_agent(Agent(instructions="", stt=fake("stt", "own", Fault("401"))))
            await call.caller.wait(1)
    assert [turn.in_a_row for turn in call.lost] == [1, 2]


@virtual
async def test_a_model_changed_in_mid_call_is_supervised():
    async with calling() as call:
        call.session.current_agent.update_options(llm=fake("llm", "new", Fault("500")))
        assert await call.ask() == ANSWER
    assert [error.provider for error in call.errors] == ["fake/new"]


@virtual
async def test_a_stage_that_is_left_out_takes_the_sessions_or_the_agents_model():
    once = Fault("500", requests=[1])
    agent = Agent(instructions="", tts=fake("tts", "own", once))
    session = {"llm": fake("llm", "given", once)}
    async with calling(llm=[], tts=[], agent=agent, session=session) as call:
        assert await call.ask() == ANSWER
    assert [error.provider for error in call.errors] == ["fake/given", "fake/own"]


@virtual
async def test_an_agent_can_still_reach_its_own_plugin():
    voice = FakeTTS()
    async with calling(agent=Agent(instructions="", tts=voice)) as call:
        assert call.session.current_agent.tts.texts is voice.texts


@virtual
async def test_handoffs_leave_no_tasks_behind_them():
    async with calling() as call:
        counts = []
        for _ in range(6):
            call.session.update_agent(Agent(instructions="", llm=FakeLLM(), tts=FakeTTS()))
            await call.caller.wait(0.5)
            counts.append(len(asyncio.all_tasks()))
    assert counts[-1] == counts[1]
