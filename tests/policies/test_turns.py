import math

import pytest

from voice_supervisor_policies.turns import OwedReply, ReplySituation, ReplyState

LIVE = {"is_live": True, "can_be_interrupted": True, "is_agent_leaving": False}


def lost(turn=None, *, has_cost=True):
    reply = OwedReply("llm", set() if turn is None else turn)
    reply.record_loss(has_cost=has_cost, outage_ends_at=30)
    return reply


def test_a_turn_costs_one_in_each_modality():
    lost(turn := set())
    assert not OwedReply("llm", turn).would_cost_a_turn
    assert OwedReply("tts", turn).would_cost_a_turn


@pytest.mark.parametrize("has_cost", [True, False])
def test_an_answer_in_the_end_gives_back_what_the_turn_cost(has_cost):
    reply = lost(has_cost=has_cost)
    assert reply.record_answer() == has_cost == reply.would_cost_a_turn
    assert (reply.state, reply.give_up_at) == (ReplyState.ANSWERED, math.inf)


@pytest.mark.parametrize(
    ("change", "now", "may_pass", "pause"),
    [
        ({}, 0, True, 1.5),
        ({}, 29.5, True, pytest.approx(0.501)),
        ({}, 30, True, None),
        ({}, 0, False, None),
        ({"is_live": False}, 0, True, None),
        ({"can_be_interrupted": False}, 0, True, None),
        ({"is_agent_leaving": True}, 0, True, None),
        ({"is_in_the_way": True}, 0, True, None),
    ],
)
def test_when_a_lost_reply_is_tried_again(change, now, may_pass, pause):
    situation = ReplySituation(**LIVE | change)
    assert lost().pause_before_retry(1, situation, now, may_pass=may_pass, jitter=1) == pause
