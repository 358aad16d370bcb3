import pytest
from hypothesis import given
from hypothesis import strategies as st

from voice_supervisor_policies.failures import Kind, classify, is_about_the_call, retry_after


@pytest.mark.parametrize(
    ("status", "code", "kind", "is_providers_fault"),
    [
        (503, "", Kind.SERVER, True),
        (498, "", Kind.SERVER, True),
        (429, "slow_down", Kind.RATE_LIMIT, True),
        (429, "insufficient_quota", Kind.CREDIT, True),
        (429, "project_spend_limit_exceeded", Kind.CREDIT, True),
        (400, "blocked_api_access", Kind.CREDIT, True),
        (403, "", Kind.AUTH, True),
        (400, "model_terms_required", Kind.MODEL, True),
        (413, "rate_limit_exceeded", Kind.TOO_LONG, False),
        (None, "tool_use_failed", Kind.BAD_SAMPLE, False),
        (None, "rate_limit_exceeded", Kind.RATE_LIMIT, True),
        (422, "", Kind.BAD_SAMPLE, False),
        (400, "content_filter", Kind.FILTERED, False),
        (400, "audio_too_short", Kind.MISS, False),
        (400, "", Kind.REJECTED, False),
    ],
)
def test_classification(status, code, kind, is_providers_fault):
    assert classify(status, (code,)) is kind
    assert kind.is_providers_fault is is_providers_fault


@given(st.integers(500, 599), st.text("xyz"))
def test_every_server_error_is_the_providers_and_worth_retrying(status, code):
    kind = classify(status, (code,))
    assert kind.is_providers_fault and kind.is_worth_retrying


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after-ms": "250", "retry-after": "1"}, 0.25),
        ({"retry-after": "Thu, 01 Jan 1970 00:02:00 GMT"}, 20),
        ({"x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "2m59.5s"}, 179.5),
        ({"x-ratelimit-remaining-requests": "9", "x-ratelimit-reset-requests": "577ms"}, 0),
        ({"retry-after": "soon"}, 0),
    ],
)
def test_waits(headers, seconds):
    assert retry_after(headers, unix_time=100) == seconds


@given(st.text() | st.floats().map(str) | st.integers().map(str))
def test_any_header_gives_a_bounded_wait(value):
    assert 0 <= retry_after({"retry-after": value}, unix_time=100) <= 3600


@pytest.mark.parametrize(
    ("kind", "message", "is_the_calls"),
    [
        (Kind.SERVER, 'returned error: {"message":"voice not found"}', True),
        (Kind.CONNECTION, "voice_id_does_not_exist", True),
        (Kind.SERVER, "Unsupported language: xx", True),
        (Kind.CONNECTION, "host voice.example.com not found", False),
        (Kind.SERVER, "the voice service is overloaded", False),
    ],
)
def test_an_error_in_a_stream_may_be_about_one_calls_option(kind, message, is_the_calls):
    assert is_about_the_call(kind, message) == is_the_calls
