"""The manual's vendor in one file."""

import sys
from types import ModuleType
from unittest import mock

import pytest

from support.calls import chat, models
from support.manual import python_examples
from support.recorded import requests_to
from voice_supervisor._providers import building, profile
from voice_supervisor.testing import FakeLLM
from voice_supervisor_tools.rehearsal.simulator.vendor import SimulatedVendor
from voice_supervisor_tools.rehearsal.simulator.wire import INSTANT, Rejection, WireFault

SOURCE = python_examples()["acme.py"]


class EmptyWallet(WireFault):
    rejection = Rejection(400, "invalid_request_error", "wallet_empty", "Top up.")


@pytest.mark.parametrize("is_named", [True, False])
async def test_its_errors_are_understood(is_named, monkeypatch, request):
    request.addfinalizer(building.load.cache_clear)  # other tests have an `acme` of their own
    monkeypatch.setenv("ACME_API_KEY", "acme-key-0123")
    monkeypatch.setitem(sys.modules, "acme", module := ModuleType("acme"))
    profile.profiles()
    with mock.patch.dict(profile._registered), SimulatedVendor(latency=INSTANT) as vendor:
        exec(SOURCE, vars(module))
        vendor.set_faults("llm", EmptyWallet("401"))
        own = module.LLM(model="large", api_key="acme-key-0123", base_url=vendor.url)
        acme = f"acme?base_url={vendor.url}" if is_named else own
        async with own, models(llm=[acme, FakeLLM()]) as call:
            await call.session.llm.chat(chat_ctx=chat()).collect()
    [sent] = requests_to(vendor, "llm")
    [failed] = call.errors
    assert (sent.key, sent.body["model"]) == ("acme-key-0123", "large")
    assert (failed.provider, failed.kind) == ("acme/large", "credit")
