import time

from support.calls import chat, models, pair
from voice_supervisor._health import tracker
from voice_supervisor.testing import Fault
from voice_supervisor_plugins.stores.sqlite import SQLiteStore


async def test_a_request_made_at_once_already_knows_of_an_outage(tmp_path, monkeypatch):
    read = SQLiteStore.read
    monkeypatch.setattr(SQLiteStore, "read", lambda *args: time.sleep(0.05) or read(*args))
    monkeypatch.setattr(tracker, "_FIRST_READ_TIMEOUT", 30)  # the machine may be busy
    requests = []
    for _ in range(2):
        chain = pair("llm", Fault("429", seconds=600), latency=0)
        async with models(llm=chain, health_url=f"sqlite:///{tmp_path}/health.db") as call:
            await call.session.llm.chat(chat_ctx=chat()).collect()
        requests.append(chain[0].requests)
    assert requests == [1, 0]
