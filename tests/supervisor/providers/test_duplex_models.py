"""A duplex model takes no turns, so it is refused wherever it is given."""

import pytest
from livekit.agents import Agent, llm

from voice_supervisor import Settings, Supervisor
from voice_supervisor.testing import FakeRealtime, FakeVAD


class Duplex(llm.DuplexModel):
    def __init__(self):
        can = llm.DuplexCapabilities(user_transcription=True, auto_tool_reply_generation=True)
        super().__init__(capabilities=can)

    def session(self):
        raise AssertionError("it was opened")

    async def aclose(self):
        pass


def supervising(**chains):
    return Supervisor(**chains, vad=FakeVAD(), settings=Settings())


def refused():
    return pytest.raises(
        TypeError, match=r"is a duplex model.*use a realtime model that takes turns"
    )


@pytest.fixture(params=["bare", "adapted"])
def duplex(request):
    return Duplex() if request.param == "bare" else llm.DuplexRealtimeAdapter(Duplex())


@pytest.mark.parametrize("modality", ["realtime", "llm"])
async def test_in_a_chain(duplex, modality):
    with refused():
        supervising(**{modality: [duplex]}).session()


async def test_as_the_sessions_model(duplex):
    supervisor = supervising(realtime=[FakeRealtime()])
    with refused():
        supervisor.session(llm=duplex)
    await supervisor.aclose()


async def test_as_an_agents_model(duplex):
    supervisor = supervising(realtime=[FakeRealtime()])
    with refused():
        await supervisor.session().start(Agent(instructions="Be brief.", llm=duplex))
    await supervisor.aclose()
