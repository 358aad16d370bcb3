import asyncio
import base64
import json
import logging
import time

import pytest
import standardwebhooks
from aiohttp import web

from support.calls import QUESTION
from support.fake_livekit.outage import outage
from support.fake_livekit.server import FakeLiveKit, after
from support.virtual_time import virtual
from voice_supervisor import Settings
from voice_supervisor_plugins.handoffs import Webhook

SECRET = "whsec_" + "cGxhbnRlZC1r" * 3
TAKEN = {"decision": "handed_off"}


def webhook(board, **options):
    return Webhook(f"{board.url}/planted-token", secret=SECRET, **options)


def statuses(*codes, **headers):
    codes = iter(codes)
    return after(0, lambda: web.json_response(TAKEN, status=next(codes), headers=headers))


def verified(post):
    return standardwebhooks.Webhook(SECRET).verify(post.body, post.headers)


@pytest.mark.parametrize("transcript", [False, True])
@virtual
async def test_the_incident_is_signed_and_quotes_the_caller_only_by_opt_in(transcript):
    incidents = []
    async with (
        FakeLiveKit() as board,
        outage(incidents.append, webhook(board, transcript=transcript)) as call,
    ):
        pass
    assert (call.reason, board.methods) == ("error", ["webhook", "DeleteRoom"])
    [post] = board.got("webhook")
    [incident] = incidents
    payload = verified(post)
    assert (payload["type"], post.headers["webhook-id"]) == ("call.escalated", incident.id)
    failure = {"kind": "auth", "cause": "HTTP 401 invalid_api_key"}
    assert payload["data"] == {
        "incident_id": incident.id,
        "call_id": incident.call_id,
        "room": "lobby",
        "caller": "caller",
        "modality": "llm",
        "limit": "max_unrecoverable_errors",
        "attempts": [{"provider": a.provider, **failure} for a in incident.attempts],
        **({"transcript": [{"role": "user", "text": QUESTION}]} if transcript else {}),
    }


@virtual
async def test_an_outage_of_realtime_models_is_posted_as_such():
    async with FakeLiveKit() as board, outage(webhook(board), down="realtime"):
        pass
    [post] = board.got("webhook")
    data = verified(post)["data"]
    assert (data["modality"], [each["kind"] for each in data["attempts"]]) == ("realtime", ["auth"])


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (json.dumps(TAKEN), "handed_off"),
        ('{"decision": "resume"}', "error"),
        ('["handed_off"]', "error"),
        ("[" * 5000, "error"),
        (b"\xffOK", "error"),
        (json.dumps(TAKEN) + " " * 100_000, "error"),
    ],
    ids=["taken", "another decision", "a list", "deep", "not JSON", "too long"],
)
@virtual
async def test_only_a_reply_that_says_so_takes_the_call(body, reason):
    answer = after(0, lambda: web.Response(body=body))
    async with FakeLiveKit(webhook=answer) as board, outage(webhook(board), kind=None) as call:
        pass
    assert (call.reason, board.methods) == (reason, ["webhook"])


@pytest.mark.parametrize(
    ("codes", "headers", "posts", "reason"),
    [
        ((503, 429, 200), {}, 3, "handed_off"),
        ((500, 500, 500, 200), {}, 3, "error"),
        ((429, 200), {"Retry-After": "60"}, 1, "error"),
        ((401, 200), {}, 1, "error"),
        ((307, 200), {"Location": "/elsewhere"}, 1, "error"),
    ],
)
@virtual
async def test_retries_are_few_and_share_one_id(codes, headers, posts, reason):
    async with (
        FakeLiveKit(webhook=statuses(*codes, **headers)) as board,
        outage(webhook(board), kind=None) as call,
    ):
        pass
    sent = board.got("webhook")
    assert (len(sent), call.reason) == (posts, reason)
    assert {post.headers["webhook-id"] for post in sent} == {
        verified(sent[-1])["data"]["incident_id"]
    }


@virtual
async def test_a_receiver_that_hangs_holds_the_caller_only_for_the_timeout():
    times = []
    async with FakeLiveKit(webhook=after(999, web.Response)) as board:

        def stamp(_):
            times.append(time.monotonic())

        async with outage(stamp, webhook(board, timeout=3), stamp, kind=None, hook_timeout=1):
            pass
    assert times[1] - times[0] == pytest.approx(3, abs=0.1)


@virtual
async def test_a_receiver_may_move_the_caller_before_it_replies():
    async def take(request):
        call.room.lose_the_caller()
        await asyncio.sleep(1)
        return web.json_response(TAKEN)

    async with FakeLiveKit(webhook=take) as board, outage(webhook(board)) as call:
        pass
    assert (call.reason, board.methods) == ("handed_off", ["webhook"])


@virtual
async def test_neither_the_secret_nor_the_address_is_shown(caplog):
    caplog.set_level(logging.DEBUG, "voice_supervisor")

    async def drop(request):
        raise asyncio.CancelledError

    async with FakeLiveKit(webhook=drop) as board:
        hook = webhook(board)
        async with outage(hook, kind=None, log_transcripts=True):
            pass
    assert board.methods == ["webhook"] * 3
    [failure] = [record for record in caplog.records if record.message == "handoff_failed"]
    assert failure.cause.startswith("connection failed")
    settings = Settings(webhook_url=f"{board.url}/planted-token", webhook_secret=SECRET)
    shown = repr([hook, vars(hook), settings, [vars(record) for record in caplog.records]])
    assert "planted" not in shown and SECRET[6:] not in shown


@pytest.mark.parametrize(
    "host", ["127.0.1", "127.0.0.1\\hook", "a%3Ab:planted@127.0.0.1", "a:planted\u20ac@127.0.0.1"]
)
def test_an_address_that_would_fail_in_an_outage_fails_at_the_start(host):
    with pytest.raises(ValueError, match="use a whole address") as raised:
        Webhook(f"http://{host}/", secret=SECRET)
    assert "planted" not in str(raised.value)


@pytest.mark.parametrize(
    "host", ["[::1]:8080", "a%40b:c%3Ad@127.0.0.1", "my_desk", "b\u00fcro.test"]
)
def test_an_unusual_address_is_accepted(host):
    assert Settings(webhook_url=f"http://{host}/", webhook_secret=SECRET).webhook_url


def test_a_secret_needs_16_bytes(caplog):
    short, enough = (base64.b64encode(b"k" * size).decode() for size in (15, 16))
    with pytest.raises(ValueError, match="secret") as refusal:
        Webhook("http://127.0.0.1/", secret=f"whsec_{short}")
    assert short not in str(refusal.value)

    Webhook("http://127.0.0.1/", secret=f"whsec_{enough}")
    assert not caplog.records
