"""Whole calls on the real OpenAI and Gemini plugins, which go from one to another. In real time."""

import pytest

from support.wire.desk import at_the_desk, check_a_booking, check_a_recap, realtime_model
from support.wire.running import in_real_time

pytestmark = pytest.mark.slow
vendors = pytest.mark.parametrize("vendor", ["openai", "gemini"])


@vendors
@in_real_time
async def test_the_mock_serves_a_bare_session(vendor):
    mock, model = await realtime_model(vendor)
    async with at_the_desk(None, llm=model, vad=None) as call:
        await check_a_booking(call)
        await check_a_recap(call, bookings=1)
        assert call.history("user") == ["hello", "book a table", "recap"]
    assert mock.mistakes == []
