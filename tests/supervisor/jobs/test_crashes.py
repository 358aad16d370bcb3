"""What the worker does for a dead job's caller. Real deaths are in worker/test_deaths.py."""

import asyncio
import json
import logging
from types import SimpleNamespace

import pytest
from livekit import api
from livekit.protocol import agent, models

from support.fake_livekit import FakeLiveKit
from support.fake_livekit.server import participant, refusal
from voice_supervisor import Decision, Settings
from voice_supervisor._jobs.crash_handler import CrashHandler
from voice_supervisor._jobs.status import JobStatus

IN_A_CALL = JobStatus(caller="caller", caller_kind="SIP")
RAISED = JobStatus(caller="caller", has_raised=True)
CALLER = participant("caller", "SIP")
DEAD = participant("dead", "AGENT")
NUMBER = "tel:+15555550100"


@pytest.fixture
async def livekit():
    async with FakeLiveKit() as server:
        server.participants["room"] = [DEAD, CALLER]
        yield server


@pytest.fixture
def die(livekit, caplog):
    """Returns the outcome that was logged, or None if the call was left alone."""
    caplog.set_level(logging.INFO, "voice_supervisor")

    async def die(*hooks, status=IN_A_CALL, exit_code=-9, url="ws://own", hosted=False, **settings):
        job = SimpleNamespace(
            job=agent.Job(id="job", room=models.Room(name="room"), metadata="tenant"),
            accept_arguments=SimpleNamespace(identity="dead"),
            url=url,  # only ever read
            fake_job=False,
        )
        crashes = CrashHandler(Settings(**settings), hooks, lambda: [job], is_hosted=hosted)
        if status:
            crashes.on_status("job", status)
        await asyncio.sleep(0.05 if status == RAISED else 0)  # its process outlasts the hooks
        crashes.on_exit(job, exit_code)
        await crashes.aclose()
        return next((r.outcome for r in caplog.records if r.message == "crash_ended"), None)

    return die


async def test_the_applications_hooks_come_first_and_have_the_room_and_the_api(die, livekit):
    seen = []

    async def look(crash):
        await crash.api.room.list_rooms(api.ListRoomsRequest())
        seen.append((crash.call_id, crash.room, crash.caller, crash.job.metadata, crash.exit_code))

    async def hang(crash):
        await asyncio.Event().wait()

    hooks = look, lambda crash: 1 / 0, hang
    assert await die(*hooks, transfer_to=NUMBER, hook_timeout=0.5) == "handed_off"
    assert seen == [("job", "room", CALLER, "tenant", -9)]
    assert livekit.methods == [
        "ListParticipants",
        "ListRooms",
        "ListParticipants",
        "TransferSIPParticipant",
    ]
    (transfer,) = livekit.transfers
    assert (transfer.room_name, transfer.participant_identity) == ("room", "caller")


@pytest.mark.parametrize("decision", Decision)
async def test_a_decision_ends_the_list_and_keeps_the_room(decision, die, livekit):
    assert await die(lambda crash: decision, transfer_to=NUMBER) == decision
    assert livekit.methods == ["ListParticipants"]


async def test_the_room_is_ended_when_the_transfer_fails(die, livekit):
    livekit.failing_transfers.add("room")
    assert await die(transfer_to=NUMBER) == "room_ended"
    assert (len(livekit.transfers), livekit.deleted_rooms) == (1, ["room"])


@pytest.mark.parametrize(
    ("situation", "is_ended"),
    [
        ({}, True),
        ({"end_room_on_crash": False}, False),
        ({"url": "wss://project.livekit.cloud"}, False),
        ({"hosted": True}, False),
        ({"hosted": True, "end_room_on_crash": True}, True),
        ({"hosted": True, "exit_code": 0}, True),  # reported as a success, so not sent again
        ({"hosted": True, "status": RAISED, "exit_code": 0}, True),
        ({"hosted": True, "status": RAISED, "exit_code": 1}, False),  # from LiveKit 1.9
        ({"status": RAISED, "exit_code": 1}, True),
    ],
    ids=str,
)
async def test_the_room_is_kept_for_an_agent_that_livekit_cloud_will_send(
    situation, is_ended, die, livekit
):
    assert await die(**situation) == ("room_ended" if is_ended else "left_open")
    assert livekit.deleted_rooms == ["room"] * is_ended


@pytest.mark.parametrize(
    ("other", "is_ended"),
    [
        (participant("clerk", "STANDARD"), False),
        (participant("another agent", "AGENT"), False),
        (participant("recorder", "EGRESS"), True),
        (participant("coach", "STANDARD", permission={"hidden": True}), True),
        (participant("avatar", "AGENT", attributes={"lk.publish_on_behalf": "dead"}), True),
    ],
    ids=lambda value: getattr(value, "identity", value),
)
async def test_a_caller_who_has_company_is_not_cut_off(other, is_ended, die, livekit):
    livekit.participants["room"].insert(0, other)
    await die()
    assert livekit.deleted_rooms == ["room"] * is_ended


@pytest.mark.parametrize(
    ("status", "exit_code", "present"),
    [
        (JobStatus(is_open=False), -9, [CALLER]),
        (None, 0, [CALLER]),
        (IN_A_CALL, -9, [DEAD]),
        (IN_A_CALL, -9, [participant("clerk", "SIP")]),
        (JobStatus(), -9, [CALLER, participant("guest", "STANDARD")]),
        (JobStatus(), -9, [CALLER, participant("theirs", "AGENT")]),
    ],
    ids=[
        "it was over",
        "it never began",
        "caller gone",
        "only another is left",
        "a meeting",
        "another agent's call",
    ],
)
async def test_what_is_left_alone(status, exit_code, present, die, livekit):
    livekit.participants["room"] = present
    asked = []
    assert await die(asked.append, status=status, exit_code=exit_code, transfer_to=NUMBER) is None
    assert not asked and set(livekit.methods) <= {"ListParticipants"}


@pytest.mark.parametrize(
    ("other", "is_transferred"),
    [
        (participant("clerk", "SIP", attributes={"sip.callStatus": "active"}), False),
        (participant("guest", "STANDARD"), False),
        (participant("ringing", "SIP", attributes={"sip.callStatus": "ringing"}), True),
        (participant("coach", "STANDARD", permission={"hidden": True}), True),
        (participant("transcriber", "AGENT"), True),
    ],
    ids=lambda value: getattr(value, "identity", value),
)
async def test_a_caller_is_not_transferred_away_from_a_person(other, is_transferred, die, livekit):
    livekit.participants["room"].append(other)
    asked = []
    outcome = await die(asked.append, transfer_to=NUMBER)
    assert outcome == ("handed_off" if is_transferred else "left_open")
    assert (len(asked), len(livekit.transfers)) == (1, is_transferred)


async def test_a_room_that_has_ended_is_left_alone(die, livekit):
    async def refuse(request):
        return refusal(404, "not_found")

    livekit.answers["ListParticipants"] = refuse
    assert await die(transfer_to=NUMBER) is None


async def test_a_job_that_died_before_it_said_anything_is_handed_off(die):
    assert await die(status=None, transfer_to=NUMBER) == "handed_off"


async def test_a_server_that_will_not_say_who_is_there_does_not_stop_the_transfer(die, livekit):
    async def refuse(request):
        return refusal(403, "permission_denied")

    livekit.answers["ListParticipants"] = refuse
    assert await die(transfer_to=NUMBER) == "handed_off"


@pytest.mark.parametrize(
    ("kind", "outcome"), [("STANDARD", "handed_off"), ("CONNECTOR", "room_ended")]
)
async def test_only_a_caller_with_an_app_is_left_to_it(kind, outcome, die, livekit):
    livekit.participants["room"] = [participant("caller", kind)]
    assert await die(transfer_to=NUMBER, tell_client=True) == outcome
    told = [
        each.attributes["voice_supervisor.modality"] for each in livekit.got("UpdateParticipant")
    ]
    assert (told, livekit.transfers) == (["worker"] * (kind == "STANDARD"), [])


async def test_the_webhook_is_told_and_a_person_is_dialled_in(die, livekit):
    webhook = {"webhook_url": f"{livekit.url}/hook", "webhook_secret": "whsec_" + "A" * 44}
    assert await die(**webhook, dial_to=NUMBER, dial_trunk_id="ST_abc") == "handed_off"
    data = json.loads(livekit.got("webhook")[0].body)["data"]
    told = [data[name] for name in ("room", "caller", "modality", "limit", "attempts")]
    assert told == ["room", "caller", "worker", "process_died", []]
    assert livekit.got("CreateSIPParticipant")[0].play_dialtone


async def test_the_phone_stops_ringing_when_the_caller_hangs_up(die, livekit):
    async def ring(request):
        livekit.participants["room"].clear()
        await asyncio.Event().wait()

    livekit.answers["CreateSIPParticipant"] = ring
    assert await die(dial_to=NUMBER, dial_trunk_id="ST_abc") == "hung_up"
    assert livekit.got("RemoveParticipant") and not livekit.deleted_rooms
