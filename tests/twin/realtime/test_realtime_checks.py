"""The checks on realtime calls find what they are there to find, and nothing in a sound call."""

from dataclasses import replace

import pytest

from twin.plans import words
from twin.test_twin_checks import STORY, SWAP, delayed, with_story

from . import checks
from .generator import faulty_plan, healthy_plan
from .placing import place
from .plans import Plan, Realtime, Turn

PLAN = Plan(
    seed=0,
    turn_detection="realtime_llm",
    transcript="paced",
    realtime=(Realtime(latency=0.3, turn_wait=0.5, transcript_latency=0.2),),
    stt=(),
    llm=(),
    tts=(),
    turns=(
        Turn(phrases=("ask0 ask1",), reply=STORY, cut_after=2),
        Turn(phrases=("pay0 pay1 pay2",), tool="pay", reply="Tan0 tan1."),
    ),
)
NOTE = ("user", "Your reply was cut off.", False)


@pytest.fixture(scope="module")
def call():
    return place(PLAN, supervised=False)


def without(history, role):
    return [entry for entry in history if entry[0] != role]


DIFFERENCES = {
    "transcripts": lambda call: {"finals": call.finals[:-1]},
    "history": lambda call: {"history": call.history[:-1]},
    "agent's history": lambda call: {"agents_history": [*call.agents_history, NOTE]},
    "agents entered": lambda call: {"entered": call.entered * 2},
    "words heard": lambda call: {"heard": call.heard[:-1]},
    "later": lambda call: {"heard": delayed(call.heard)},
    "error events": lambda call: {"session_errors": ["realtime_model_error"]},
    "swap": lambda call: {"swaps": [SWAP]},
    "notice": lambda call: {"notices": [("hold", 3.0)]},
    "requests": lambda call: {"requests": {**call.requests, "realtime1": [1]}},
}

BROKEN_PROMISES = [
    ("words twice", lambda call: {"finals": call.finals * 2}),
    (
        "words twice",
        lambda call: {"agents_history": [*call.agents_history, ("user", "pay0", False)]},
    ),
    ("words lost", lambda call: {"finals": call.finals[:-1]}),
    ("words lost", lambda call: {"history": without(call.history, "user")}),
    ("said twice", lambda call: {"heard": call.heard + call.heard[-1:]}),
    ("unanswered", lambda call: {"heard": call.heard[:-2], "history": call.history[:-1]}),
    ("tool run twice", lambda call: {"tool_runs": call.tool_runs * 2}),
    ("entered twice", lambda call: {"entered": call.entered * 2}),
    ("stray history", lambda call: {"agents_history": [*call.agents_history, NOTE]}),
    ("stray history", lambda call: {"history": call.history + call.history[-2:-1]}),
    ("history out of order", lambda call: {"history": call.history[::-1]}),
    ("history unlike what was heard", lambda call: {"history": call.history[:-1]}),
    ("history unlike what was heard", lambda call: {"history": with_story(call, STORY)}),
    ("model misinformed", lambda call: {"chats": [call.chats[-1][1:]]}),
    ("model misinformed", lambda call: {"chats": [call.chats[-1] * 2]}),
    ("own error", lambda call: {"logged_errors": ["task_failed"]}),
    ("left open", lambda call: {"left_open": ["realtime0"]}),
    ("closed early", lambda call: {"closes": ["error"]}),
    ("handoff", lambda call: {"handoffs": ["max_outage_seconds"]}),
]


def kinds(findings):
    return [kind for kind, _ in findings]


@pytest.mark.parametrize("kind", DIFFERENCES)
def test_a_difference_is_reported(call, kind):
    changed = replace(call, **DIFFERENCES[kind](call))
    assert kinds(checks.differences(PLAN, call, changed)) == [kind]


def test_a_cut_reply_that_a_tts_spoke_may_be_a_word_apart_but_no_more(call):
    plan = replace(PLAN, realtime=(replace(PLAN.realtime[0], audio=False),))
    heard = sum(sound.word in words(STORY) for sound in call.heard)
    exact, near, far = (
        replace(call, history=with_story(call, " ".join(STORY.split()[: heard + more])))
        for more in range(3)
    )
    assert kinds(checks.differences(PLAN, exact, near)) == ["history"]
    assert kinds(checks.differences(plan, exact, near)) == []
    assert kinds(checks.differences(plan, exact, far)) == ["cut history"]


@pytest.mark.parametrize(("kind", "change"), BROKEN_PROMISES)
def test_a_broken_promise_is_reported(call, kind, change):
    assert kinds(checks.broken_promises(PLAN, replace(call, **change(call)))) == [kind]


@pytest.mark.parametrize(
    ("changes", "found"),
    [
        ({"handoffs": ["a limit"]}, []),
        ({"handoffs": []}, ["hooks"]),
        ({"handoffs": ["a limit"] * 2}, ["hooks"]),
        ({"handoffs": ["a limit"], "closed_before_hooks": ["error"]}, ["closed before the hooks"]),
    ],
)
def test_a_doomed_call_must_reach_the_hooks_once_and_in_time(call, changes, found):
    doomed = replace(PLAN, is_doomed=True)
    assert kinds(checks.broken_promises(doomed, replace(call, **changes))) == found


@pytest.mark.parametrize("generate", [healthy_plan, faulty_plan])
def test_a_seed_always_gives_the_same_plan(generate):
    assert generate(7) == generate(7) != generate(8)


@pytest.mark.parametrize("seed", range(2))
def test_a_bare_call_without_faults_keeps_every_promise(seed):
    result = checks.steady(seed)
    assert not result.findings, str(result)
