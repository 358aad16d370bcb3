"""The transitions of an escalation, without a session."""

import pytest

from voice_supervisor_policies.escalation import EscalationPolicy, EscalationState


def in_hook(*, ends_the_call):
    policy = EscalationPolicy()
    assert policy.state is EscalationState.IDLE
    assert policy.on_limit_tripped(ends_the_call=ends_the_call, is_closing=False)
    assert policy.state is EscalationState.ANNOUNCING
    policy.on_announced()
    assert policy.state is EscalationState.IN_HOOK
    return policy


def finish(policy, decision=None, *, is_closing=False):
    return policy.on_hooks_done(
        is_handed_off=decision == "hand off", is_resumed=decision == "resume", is_closing=is_closing
    )


@pytest.mark.parametrize("ends_the_call", [True, False])
@pytest.mark.parametrize(
    ("decision", "is_closing", "outcome", "state"),
    [
        ("hand off", False, "handed_off", EscalationState.HANDED_OFF),
        ("hand off", True, "handed_off", EscalationState.HANDED_OFF),
        ("resume", False, "resume", EscalationState.IDLE),
        ("resume", True, "hung_up", EscalationState.ENDED),
        (None, True, "hung_up", EscalationState.ENDED),
    ],
)
def test_a_decision_or_a_hang_up_settles_any_limit(
    ends_the_call, decision, is_closing, outcome, state
):
    policy = in_hook(ends_the_call=ends_the_call)
    assert finish(policy, decision, is_closing=is_closing) == outcome
    assert policy.state is state


@pytest.mark.parametrize(
    ("ends_the_call", "outcome", "state"),
    [(True, "unhandled", EscalationState.ENDED), (False, "declined", EscalationState.IDLE)],
)
def test_without_a_decision_the_limit_says_whether_the_call_ends(ends_the_call, outcome, state):
    policy = in_hook(ends_the_call=ends_the_call)
    assert finish(policy) == outcome
    assert policy.state is state


@pytest.mark.parametrize("first_ends_the_call", [True, False])
def test_a_second_limit_joins_the_escalation_and_either_may_end_the_call(first_ends_the_call):
    policy = in_hook(ends_the_call=first_ends_the_call)
    assert not policy.on_limit_tripped(ends_the_call=not first_ends_the_call, is_closing=False)
    assert policy.state is EscalationState.IN_HOOK
    assert finish(policy) == "unhandled"


def test_a_resumed_call_forgets_the_limit_that_would_have_ended_it():
    policy = in_hook(ends_the_call=True)
    finish(policy, "resume")
    assert policy.on_limit_tripped(ends_the_call=False, is_closing=False)
    policy.on_announced()
    assert finish(policy) == "declined"


@pytest.mark.parametrize("decision", ["hand off", None])
def test_no_limit_leads_out_of_a_final_state(decision):
    policy = in_hook(ends_the_call=True)
    finish(policy, decision)
    final = policy.state
    assert not policy.on_limit_tripped(ends_the_call=True, is_closing=False)
    assert policy.state is final


def test_a_session_that_is_closing_is_not_escalated():
    policy = EscalationPolicy()
    assert not policy.on_limit_tripped(ends_the_call=True, is_closing=True)
    assert policy.state is EscalationState.IDLE


@pytest.mark.parametrize("has_announced", [True, False])
def test_a_cancelled_escalation_is_a_hang_up(has_announced):
    policy = EscalationPolicy()
    policy.on_limit_tripped(ends_the_call=False, is_closing=False)
    if has_announced:
        policy.on_announced()
    assert policy.on_cancelled() == "hung_up"
    assert policy.state is EscalationState.ENDED
