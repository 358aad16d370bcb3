"""The checks find what they are there to find, and nothing in a call that is sound."""

from dataclasses import replace

import pytest

from support.surplus import seeds
from voice_supervisor import Attempt, Swap

from . import checks, test_twin_calls
from .comparison import differences
from .generator import faulty_plan, healthy_plan
from .placing import place
from .plans import JUNK, ODD_REPLIES, SUSPECT_REPLIES, Ears, Model, Plan, Slow, Turn, Voice
from .unlike import in_another_voice, reworded
from .voices import MANNERS

STORY = "Red1 red2 red3 red4 red5. Red6 red7 red8 red9 red10 red11 red12."
PLAN = Plan(
    seed=0,
    turn_detection="vad",
    transcript="paced",
    stt=(Ears(latency=0.3),),
    llm=(Model(latency=0.3),),
    tts=(Voice(latency=0.2),),
    turns=(
        Turn(phrases=("ask0 ask1",), reply=STORY, cut_after=2),
        Turn(phrases=("pay0 pay1 pay2",), tool="pay", reply="Tan0 tan1."),
    ),
)
OUTRUN = Attempt(modality="llm", provider="first", outcome="outrun", started_at=0, duration=1)
SWAP = Swap(modality="llm", from_provider="first", to_provider="second", cause="overdue")


@pytest.fixture(scope="module")
def call():
    return place(PLAN, supervised=False)


def delayed(sounds):
    return [replace(sound, start=sound.start + 0.2, end=sound.end + 0.2) for sound in sounds]


def with_story(call, text):
    return [(role, text if cut else kept, cut) for role, kept, cut in call.history]


CHANGES = {
    "transcripts": lambda call: {"finals": call.finals + call.finals[-1:]},
    "tool runs": lambda call: {"tool_runs": call.tool_runs * 2},
    "history": lambda call: {"history": call.history[:-1]},
    "cut history": lambda call: {"history": with_story(call, STORY)},
    "words heard": lambda call: {"heard": call.heard[:-1]},
    "wait": lambda call: {"heard": delayed(call.heard)},
    "gap": lambda call: {"heard": call.heard[:-1] + delayed(call.heard[-1:])},
    "error events": lambda call: {"session_errors": ["llm_error"]},
    "close": lambda call: {"closes": ["error"]},
    "notice": lambda call: {"notices": [("hold", 3.0)]},
    "lost turn": lambda call: {"lost": ["llm"]},
    "handoff": lambda call: {"handoffs": ["max_outage_seconds"]},
    "blame": lambda call: {"blamed": [OUTRUN]},
    "swap": lambda call: {"swaps": [SWAP]},
    "requests": lambda call: {"requests": {**call.requests, "llm": call.requests["llm"] * 2}},
    "history trimmed": lambda call: {"trimmed_for": ["llm0"]},
    "left open": lambda call: {"left_open": ["llm0"]},
}


@pytest.mark.parametrize("kind", CHANGES)
def test_a_difference_is_reported(call, kind):
    changed = replace(call, **CHANGES[kind](call))
    assert dict(differences(PLAN, call, changed)).keys() == {kind}


def with_a_slow_turn(modality, **changes):
    slow = Slow(modality=modality, seconds=3.5, first_only=True)
    return replace(PLAN, turns=(PLAN.turns[0], replace(PLAN.turns[1], slow=slow)), **changes)


def by_a_backup(call, change, *said):
    """The call, with those of its words changed as a backup would change them."""
    heard = [replace(s, word=change(s.word)) if s.word in said else s for s in call.heard]
    return replace(call, heard=heard)


def found(plan, call, supervised):
    return dict(differences(plan, call, supervised)).keys()


def test_a_slow_turn_excuses_a_hold_notice_and_a_swap_but_no_apology_or_blame(call):
    plan = with_a_slow_turn("llm")
    in_it = call.spoken[1][1] + 0.1
    hedged = replace(call, notices=[("hold", in_it)], swaps=[SWAP])
    assert not found(plan, call, hedged)
    assert found(plan, call, replace(hedged, notices=[("trouble", in_it)])) == {"notice"}
    assert found(plan, call, replace(hedged, notices=[("hold", 1.0)])) == {"notice"}
    assert found(plan, call, replace(hedged, blamed=[OUTRUN])) == {"blame"}


def test_a_backup_may_answer_only_the_turn_that_is_late_and_only_in_its_modality(call):
    plan = with_a_slow_turn("llm")
    hedged = by_a_backup(call, reworded, "tan0", "tan1")
    assert not found(plan, call, hedged)
    assert found(PLAN, call, hedged) == {"words heard"}
    assert found(plan, call, by_a_backup(call, reworded, "red1")) >= {"words heard"}
    assert found(plan, call, by_a_backup(call, in_another_voice, "tan1")) == {"words heard"}


def test_lateness_is_no_excuse_where_the_model_may_be_acting(call):
    plan = with_a_slow_turn("llm", llm=(Model(latency=0.3, acts=True),))
    assert found(plan, call, by_a_backup(call, reworded, "tan1")) == {"words heard"}


def test_a_slow_turn_is_timed_too(call):
    later = replace(call, heard=call.heard[:-2] + delayed(call.heard[-2:]))
    assert found(with_a_slow_turn("llm"), call, later) == {"wait"}


@pytest.mark.parametrize(
    ("changes", "kinds"),
    [
        ({}, []),
        ({"finals": ["ask0 ask1", "ask1 pay0 pay1 pay2"]}, ["words twice"]),
        ({"finals": ["ask0 ask1", "pay0 pay2"]}, ["words lost"]),
        ({"finals": ["ask0 ask1"], "notices": [("repeat", 60.0)]}, []),
        ({"finals": ["ask0 ask1"], "notices": [("repeat", 1.0)]}, ["words lost"]),
        ({"finals": [], "notices": [("repeat", 60.0)]}, ["words lost"]),
        ({"finals": [], "notices": [("repeat", 1.0), ("repeat", 60.0)]}, []),
        ({"handoffs": ["max_outage_seconds"]}, ["handoff"]),
        ({"logged_errors": ["internal_error"]}, ["own error"]),
        ({"logged_errors": ["task_failed"]}, ["own error"]),
        ({"trimmed_for": ["llm0"]}, ["history trimmed"]),
        ({"tool_runs": [("pay", "pay2")] * 2}, ["tool run twice"]),
        ({"closes": ["error"]}, ["closed early"]),
        ({"left_open": ["llm0"]}, ["left open"]),
    ],
)
def test_a_broken_promise_is_reported(call, changes, kinds):
    assert [kind for kind, _ in checks.broken_promises(PLAN, replace(call, **changes))] == kinds


@pytest.mark.parametrize(
    ("kind", "spoil"),
    [
        ("junk spoken", lambda heard: [*heard, replace(heard[-1], word=JUNK)]),
        ("loop spoken", lambda heard: heard * 6),
        ("said twice", lambda heard: heard + heard[-1:]),
        ("unanswered", lambda heard: heard[:-1]),
    ],
)
def test_a_useless_reply_is_reported(call, kind, spoil):
    spoiled = replace(call, heard=spoil(call.heard))
    assert kind in dict(checks.broken_promises(PLAN, spoiled))


@pytest.mark.parametrize(
    ("kind", "spoil"),
    [
        ("history unlike what was heard", lambda call: call.history[:-1]),
        ("history unlike what was heard", lambda call: with_story(call, STORY)),
        ("stray history", lambda call: [*call.history, ("user", "yes", False)]),
    ],
)
def test_a_false_history_is_reported(call, kind, spoil):
    spoiled = replace(call, history=spoil(call))
    assert dict(checks.broken_promises(PLAN, spoiled)).keys() == {kind}


def test_the_quick_seeds_hold_every_look_alike():
    plans = [healthy_plan(seed) for seed in [*range(test_twin_calls.QUICK), *test_twin_calls.RARE]]
    assert {plan.tts[0].manner for plan in plans} == set(MANNERS)
    assert {turn.reply for plan in plans for turn in plan.turns} >= {*ODD_REPLIES, *SUSPECT_REPLIES}


@pytest.mark.parametrize("generate", [healthy_plan, faulty_plan])
def test_a_seed_always_gives_the_same_plan(generate):
    assert generate(7) == generate(7) != generate(8)


@pytest.mark.parametrize("seed", seeds(2, 5))
def test_a_plan_is_on_no_knife_edge(seed):
    result = checks.steady(seed)
    assert not result.findings, str(result)
