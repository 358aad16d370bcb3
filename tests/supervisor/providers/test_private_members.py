"""A profile's private members are checked when a provider with that profile is first used."""

from unittest import mock

import pytest

from support.calls import ANSWER, calling
from support.virtual_time import virtual
from voice_supervisor._providers import profile
from voice_supervisor.plugin_api.vendor import Vendor
from voice_supervisor.testing import FakeLLM


class LLM(FakeLLM):
    def _kept(self):
        pass


@pytest.fixture
def vendor(request):
    """A name that no other test has, since a vendor is checked once in a process."""
    vendor = f"acme{abs(hash(request.node.name))}"
    profile.profiles()
    with mock.patch.dict(profile._registered):

        class Acme(Vendor):
            name = vendor
            module = __name__
            private_members = {f"{__name__}.LLM": "_kept _dropped"}  # noqa: RUF012

        yield vendor


def warnings(caplog):
    records = (record for record in caplog.records if record.msg == "vendor_feature_missing")
    return [(record.vendor, record.missing) for record in records]


@pytest.mark.parametrize("entry", ["name", "factory", "instance"])
@virtual
async def test_a_missing_member_is_warned_of_once_and_the_call_goes_on(vendor, entry, caplog):
    chains = {"name": [vendor, vendor], "factory": [LLM, LLM], "instance": [LLM(), LLM()]}
    async with calling(llm=chains[entry]) as call:
        assert await call.ask()
        assert call.errors == []

    [(warned_of, [missing])] = warnings(caplog)
    assert warned_of == vendor
    assert missing.endswith("LLM._dropped")


@virtual
async def test_a_profile_that_is_not_in_use_is_not_checked(vendor, caplog):
    async with calling() as call:
        assert await call.ask() == ANSWER
    assert warnings(caplog) == []
