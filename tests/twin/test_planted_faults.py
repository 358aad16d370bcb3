"""The twin finds each kind of fault, when one is planted in the supervisor itself."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace

import pytest

from voice_supervisor._failover.chain import Chain
from voice_supervisor._modalities.llm import history
from voice_supervisor._modalities.llm.completion import Completion
from voice_supervisor._modalities.llm.text_checks import TextChecks
from voice_supervisor._notices.output import NoticeOutput
from voice_supervisor._notices.scheduler import NoticeScheduler
from voice_supervisor_policies.budget import ErrorBudget
from voice_supervisor_policies.race.control import ControlState
from voice_supervisor_policies.race.doubts import DoubtChecker
from voice_supervisor_policies.race.hedging import LatencyEstimate
from voice_supervisor_policies.race.ledger import RaceLedger
from voice_supervisor_policies.race.policy import RacePolicy

from . import checks
from .generator import with_inventive_backups
from .plans import Ears, Hesitation, Model, Noise, Plan, Slow, Trouble, Turn
from .written import FIRST, SECOND, plan_of

LONG = replace(FIRST, reply="Red0 red1 red2 red3 red4. Red5 red6 red7 red8 red9.")
LATE = Slow(modality="llm", seconds=1.5, first_only=True)
LONE = (Model(latency=0.3),)


def pause_of(modality):
    return replace(LONG, hesitation=Hesitation(modality=modality, before="red8", seconds=2.4))


def trouble(modality, kind, **when):
    return Trouble(modality=modality, position=0, kind=kind, **when)


# The faults


def convict_every_silence(patch):
    settle = DoubtChecker.settle_control
    patch(
        DoubtChecker,
        "settle_control",
        lambda checker, control, _: settle(checker, control, ControlState.FAILED),
    )


def repeat_any_request(patch):
    patch(Completion, "is_repeatable", lambda *_: True)


def never_learn_a_pace(patch):
    patch(LatencyEstimate, "after", lambda latency, _: latency)


def swap_at_a_short_pause(patch):
    patch(RaceLedger, "stalls_at", lambda _, attempt: attempt.silent_since + 0.5)


def drop_held_text(patch):
    """All that follows a "<" waits, in case it is markup, and is then forgotten."""
    feed = TextChecks.feed

    def hold(screen, text):
        screen.is_holding = getattr(screen, "is_holding", False) or "<" in text
        return "" if screen.is_holding else feed(screen, text)

    patch(TextChecks, "feed", hold)


def trim_the_history(patch):
    rebuild = history.rebuild

    def without_the_oldest(items, *others):
        return rebuild([item for n, item in enumerate(items) if n not in range(1, 9)], *others)

    patch(history, "rebuild", without_the_oldest)


def give_up_early(patch):
    patch(Chain, "rules_for", lambda chain, _: replace(chain.rules, rounds=1))


def lose_a_word(patch):
    feed = TextChecks.feed
    patch(TextChecks, "feed", lambda screen, text: feed(screen, text.replace("Tan0", "")))


def crash_the_race(patch):
    patch(RacePolicy, "_calm_until", lambda _: 1 / 0)


def ask_to_repeat_only_the_second_turn(patch):
    announce = NoticeScheduler.announce

    def not_at_first(scheduler, notice):
        is_first_turn = asyncio.get_running_loop().time() < 15
        return None if is_first_turn else announce(scheduler, notice)

    patch(NoticeScheduler, "announce", not_at_first)


def keep_a_reply_that_was_not_heard(patch):
    capture = NoticeOutput.capture_frame

    async def silenced(output, frame):
        await capture(output, frame.create(frame.sample_rate, 1, frame.samples_per_channel))

    patch(NoticeOutput, "capture_frame", silenced)


def hand_off_at_the_first_loss(patch):
    patch(ErrorBudget, "tripped_limit", lambda *_: "lost_turn_rate")


def hold_a_late_answer_back(patch):
    attempt = Completion.attempt

    async def dawdle(completion, candidate, report):
        await asyncio.sleep(0.3)
        await attempt(completion, candidate, report)

    patch(Completion, "attempt", dawdle)


@dataclass(frozen=True)
class Case:
    plant: Callable
    plan: Plan
    found: str
    """The kind of finding that must come."""

    def check(self):
        run = checks.endure if self.plan.troubles else checks.compare
        return run(with_inventive_backups(self.plan))


CASES = {
    "believes a backup's words for a noise": Case(
        convict_every_silence,
        plan_of(FIRST, Turn(noise=Noise(where="before", seconds=0.7, gap=0.0), linger=3.0)),
        "transcripts",
    ),
    "overrules a right silence": Case(
        convict_every_silence, plan_of(replace(FIRST, reply="", linger=2.5)), "words heard"
    ),
    "overrules a right silence after a tool": Case(
        convict_every_silence,
        plan_of(replace(FIRST, tool="pay", reply="", linger=2.5)),
        "tool runs",
    ),
    "repeats a request that acts": Case(
        repeat_any_request,
        plan_of(replace(FIRST, slow=LATE), llm=(Model(latency=0.3, acts=True),) * 2),
        "tool runs",
    ),
    "hedges a slow first choice for ever": Case(
        never_learn_a_pace,
        plan_of(replace(FIRST, linger=1.5), SECOND, always_slow=LATE),
        "words heard",
    ),
    "changes model at a short pause": Case(
        swap_at_a_short_pause, plan_of(pause_of("llm")), "words heard"
    ),
    "changes voice at a short pause": Case(
        swap_at_a_short_pause, plan_of(pause_of("tts")), "words heard"
    ),
    "drops held text": Case(
        drop_held_text, plan_of(replace(FIRST, reply="Safe means a dose < 5.")), "history"
    ),
    "trims the history": Case(trim_the_history, plan_of(FIRST, past_turns=20), "history trimmed"),
    "gives up early": Case(
        give_up_early,
        plan_of(FIRST, llm=LONE, troubles=(trouble("llm", "500", turn=0, lasts=3.5),)),
        "gave up early",
    ),
    "loses a word in a call where a fault cut others": Case(
        lose_a_word,
        plan_of(LONG, SECOND, troubles=(trouble("llm", "cut", after=2, requests=(1,)),)),
        "unanswered",
    ),
    "crashes, and carries on as a bare session would": Case(
        crash_the_race, plan_of(FIRST, troubles=(trouble("llm", "slow", seconds=0.1),)), "own error"
    ),
    "loses two turns, and asks for one again": Case(
        ask_to_repeat_only_the_second_turn,
        plan_of(
            replace(FIRST, reply="", linger=16.0),
            replace(SECOND, reply="", linger=8.0),
            stt=(Ears(latency=0.3),),
            troubles=(trouble("stt", "401", requests=(1, 2)),),
        ),
        "words lost",
    ),
    "remembers what was not heard": Case(
        keep_a_reply_that_was_not_heard,
        plan_of(FIRST, troubles=(trouble("tts", "500"),)),
        "history unlike what was heard",
    ),
    "hands off a call that could go on": Case(
        hand_off_at_the_first_loss,
        plan_of(FIRST, llm=LONE, troubles=(trouble("llm", "401", requests=(1,)),)),
        "handoff",
    ),
    "is slower still in a slow turn": Case(
        hold_a_late_answer_back,
        plan_of(replace(FIRST, slow=replace(LATE, seconds=0.8)), llm=LONE),
        "wait",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_planted_fault_is_found(name, monkeypatch):
    case = CASES[name]
    case.plant(monkeypatch.setattr)
    result = case.check()
    assert case.found in dict(result.findings), str(result)


@pytest.mark.surplus
@pytest.mark.parametrize("name", CASES)
def test_nothing_is_found_until_it_is_planted(name):
    result = CASES[name].check()
    assert not result.findings, str(result)
