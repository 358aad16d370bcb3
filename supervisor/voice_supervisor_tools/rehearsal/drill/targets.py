"""Fits a drill to the user's settings: how the caller behaves, and what the call must achieve.

A drill says only what breaks and which kind of outcome is right. The user's deadlines and budgets
give the rest: how long a silence may last, and how often the caller must ask before a limit trips.
"""

import re
from collections.abc import Collection
from dataclasses import replace

from livekit.agents import DEFAULT_API_CONNECT_OPTIONS

from voice_supervisor._base.fault_kinds import PART_WAY
from voice_supervisor._base.records import Modality, Notice
from voice_supervisor._call.handoffs import configured_handoffs
from voice_supervisor._config.settings import Limits, Settings
from voice_supervisor._notices.clips import NOTICES
from voice_supervisor_policies.notices import HOLD_AGAIN_AFTER
from voice_supervisor_tools.rehearsal.simulator.scenario import (
    ESCALATED,
    HANDED_OFF,
    BargeIn,
    Cue,
    Expected,
    Scenario,
    ScriptedOutage,
)
from voice_supervisor_tools.rehearsal.simulator.script import TURNS, words_of
from voice_supervisor_tools.rehearsal.simulator.stack import PROVIDERS, Styles

from .drill import Drill
from .own_session import TurnTaking

_HEALTHY_REPLY = 1.5  # from the caller's last sound to the agent's first
_MARGIN = 1.3
_ONE_ASK = 8.0  # a question, a notice, and the pauses between them
_LONGEST_OUTAGE = 300.0
_SILENT_FAULTS = ("hang", "slow", "stall", "keepalive", "role-only", "filler", "deaf")
_FILTERS = ("filtered", "filtered-history")
_SHORTEST_QUESTION = 0.9
_MOST_REPEATS = 3  # of a sentence that a model loops on


class Unsuited(Exception):
    """These settings leave the drill nothing to show. The message says why."""


def fit(
    drill: Drill,
    settings: Settings,
    *,
    has_hooks: bool = False,
    styles: Styles | None = None,
    turn_taking: TurnTaking | None = None,
) -> Scenario:
    if turn_taking is None or drill.stack.realtime_models:  # such a model takes the turns itself
        turn_taking = TurnTaking()
    drill = drill.model_copy(update={"stack": replace(drill.stack, styles=styles or Styles())})
    scenario = _for_faults(drill, settings, has_hooks)
    if not drill.longest_silence and (delay := turn_taking.delay - TurnTaking.delay) > 0:
        silence = round(scenario.expected.longest_silence + delay, 1)
        expected = replace(scenario.expected, longest_silence=silence)
        scenario = replace(scenario, patience=scenario.patience + delay, expected=expected)
    if drill.barge_in:
        return _interrupted(scenario, BargeIn(**drill.barge_in.model_dump()), turn_taking)
    return scenario


def _interrupted(scenario: Scenario, barge_in: BargeIn, turn_taking: TurnTaking) -> Scenario:
    if not turn_taking.is_interruptible:
        raise Unsuited("your session allows no interruptions")
    words = len(words_of(TURNS[barge_in.turn].question))
    if turn_taking.least_words > words or turn_taking.least_seconds > _SHORTEST_QUESTION:
        raise Unsuited("the caller's question is too short to interrupt your session")
    overlap = Expected.longest_overlap + turn_taking.least_seconds - TurnTaking.least_seconds
    if turn_taking.least_words:  # the agent goes on until there is a transcript
        overlap = scenario.expected.longest_silence
    expected = replace(scenario.expected, longest_overlap=max(overlap, Expected.longest_overlap))
    return replace(scenario, barge_in=barge_in, expected=expected)


def _for_faults(drill: Drill, settings: Settings, has_hooks: bool) -> Scenario:
    if drill.expect == "healthy":
        return _healthy(drill)
    limits = {outage.modality: settings._limits_for(outage.modality) for outage in drill.outages}
    faulty_turns = sorted({turn for outage in drill.outages for turn in _turns_hit(outage)})
    tolerated = min(each.max_unrecoverable_errors for each in limits.values())
    expect = drill.expect
    if settings.llm_retry_filtered and all(map(_is_one_filter, drill.outages)):
        expect = "answer"
    if expect == "apology" and tolerated < len(faulty_turns):
        expect = "escalation"

    silence = _longest_silence(drill, settings, loses_turns=expect != "answer")
    patience = max(Scenario.patience, silence + 2)
    if expect != "answer" and "stt" in limits and "repeat" in settings.notices_off:
        silence = round(patience + _MARGIN, 1)  # nothing is said until the caller tries again
    scenario = Scenario(
        name=drill.name,
        turns=drill.turns,
        stack=drill.stack,
        outages=drill.outages,
        patience=patience,
        longest_turn=max(Scenario.longest_turn, min(3 * silence, _LONGEST_OUTAGE)),
        expected=Expected(
            longest_silence=drill.longest_silence or silence,
            extra_words=_repeated_words(drill, settings),
            fluent=_fluent_turns(drill),
        ),
    )
    match expect:
        case "answer":
            return scenario
        case "recovery":
            return _recovering(scenario, limits.values())
        case "apology":
            return _apologising(scenario, settings, faulty_turns)
    scenario = _insisting(scenario, drill, settings)
    ending = drill.ending or _ending(settings, has_hooks)
    asks_hooks = has_hooks or bool(configured_handoffs(settings))
    return _escalating(scenario, ending, settings, asks_hooks=asks_hooks)


def _healthy(drill: Drill) -> Scenario:
    silence = drill.longest_silence or Expected.longest_silence
    expected = Expected(longest_silence=silence, is_untouched=True)
    return Scenario(name=drill.name, turns=drill.turns, stack=drill.stack, expected=expected)


def _recovering(scenario: Scenario, limits: Collection[Limits]) -> Scenario:
    lasts = max(outage.lasts or 0 for outage in scenario.outages)
    if any(not each.max_unrecoverable_errors or each.max_outage_seconds < lasts for each in limits):
        raise Unsuited("your limits escalate before this outage ends")
    return replace(
        scenario,
        asks_again_after=("repeat", "silence"),
        longest_turn=scenario.longest_turn + min(lasts, _LONGEST_OUTAGE),
        expected=replace(scenario.expected, may_hear=("hold", "repeat", "trouble")),
    )


def _apologising(scenario: Scenario, settings: Settings, turns: Collection[int]) -> Scenario:
    faulty = {outage.modality for outage in scenario.outages}
    first = next(modality for modality in scenario.stack.chains if modality in faulty)
    apology: Notice = "repeat" if first == "stt" else "trouble"
    if apology in settings.notices_off:
        raise Unsuited(f"the {apology} notice is off, so there is no apology to hear")
    # The caller goes on to the next question, so each faulty turn is lost once.
    expected = replace(
        scenario.expected,
        unanswered=turns,
        notices=[apology],
        may_hear=("hold", "repeat", "trouble"),
    )
    return replace(scenario, asks_again_after=("repeat", "trouble"), most_asks=1, expected=expected)


def _insisting(scenario: Scenario, drill: Drill, settings: Settings) -> Scenario:
    """A caller who stays for as many lost turns, or as long, as the user's limits tolerate."""
    modalities = {outage.modality for outage in drill.outages}
    limits = [settings._limits_for(modality) for modality in modalities]
    asks = 1 + max(each.max_unrecoverable_errors for each in limits)
    one_ask = _ONE_ASK + max(_deadline(settings, modality) for modality in modalities)
    seconds = one_ask + max(each.max_outage_seconds for each in limits)
    cues: tuple[Cue, ...] = ("repeat", "silence")
    if drill.caller == "insists":
        cues += ("trouble",)
        if "trouble" not in settings.notices_off:
            seconds = min(seconds, asks * (one_ask + scenario.patience))
    if seconds > _LONGEST_OUTAGE:
        raise Unsuited(f"your limits could take over {_LONGEST_OUTAGE / 60:.0f} minutes to trip")
    return replace(
        scenario,
        asks_again_after=cues,
        most_asks=asks + 1,  # one wordless sound costs no turn, even under SILENCE_IS_FAILURE
        longest_turn=seconds + one_ask + min(settings.hook_timeout, _LONGEST_OUTAGE),
    )


def _escalating(
    scenario: Scenario, ending: str, settings: Settings, *, asks_hooks: bool
) -> Scenario:
    chains = scenario.stack.chains
    total = [o for o in scenario.outages if len(o.providers) == len(chains[o.modality])]
    first = min(turn for outage in total or scenario.outages for turn in outage.turns)
    notices: list[Notice] = ["stay"] if asks_hooks else []
    if ending == "error":
        notices.append("goodbye")
    expected = replace(
        scenario.expected,
        unanswered=range(first, scenario.turns + 1),
        notices=[notice for notice in notices if notice not in settings.notices_off],
        may_hear=NOTICES,
        ending=ending,
    )
    return replace(scenario, expected=expected)


def _ending(settings: Settings, has_hooks: bool) -> str:
    if has_hooks:
        return ESCALATED  # what they decide is the user's business
    return (
        HANDED_OFF if settings.transfer_to or settings.dial_to or settings.tell_client else "error"
    )


def _is_one_filter(outage: ScriptedOutage) -> bool:
    return outage.fault.kind in _FILTERS and len(outage.providers) < len(PROVIDERS)


def _turns_hit(outage: ScriptedOutage) -> Collection[int]:
    """A message that was refused must cost no later turn."""
    return [min(outage.turns)] if outage.fault.kind == "filtered-history" else outage.turns


def _fluent_turns(drill: Drill) -> Collection[int]:
    """A voice that stutters must be replaced by the next reply, if there is a better one."""
    slow = [outage for outage in drill.outages if outage.fault.kind == "stutter"]
    if len({provider for outage in slow for provider in outage.providers}) != 1:
        return ()
    return range(min(min(outage.turns) for outage in slow) + 1, drill.turns + 1)


def _longest_silence(drill: Drill, settings: Settings, *, loses_turns: bool) -> float:
    """How long the deadlines let a reply wait, unless a notice breaks the silence sooner."""
    silent = {outage.modality for outage in drill.outages if outage.fault.kind in _SILENT_FAULTS}
    waits = {o.modality: _wait(settings, o.modality, loses_turns) for o in drill.outages}
    wait = max(*waits.values(), sum(waits[modality] for modality in silent))
    silence = wait + _HEALTHY_REPLY
    if "hold" not in settings.notices_off:
        after_hold = min(HOLD_AGAIN_AFTER, silence - settings.hold_after)
        silence = min(silence, max(settings.hold_after, after_hold))
    return round(max(silence + _MARGIN, Expected.longest_silence), 1)


def _wait(settings: Settings, modality: Modality, loses_turns: bool) -> float:
    limits = settings._limits_for(modality)
    if loses_turns:  # a reply is tried until the outage limit, but a transcript is not
        retrying = 0 if modality == "stt" else limits.max_outage_seconds
        return _deadline(settings, modality) + retrying
    return max(limits.swap_after, 0 if isinstance(limits.hedge_after, str) else limits.hedge_after)


def _deadline(settings: Settings, modality: Modality) -> float:
    """Unless the user has set it, it gives way to the session's time-out."""
    default = max(Limits.turn_deadline, DEFAULT_API_CONNECT_OPTIONS.timeout)
    return float(settings._set_for(modality).get("turn_deadline", default))


def _repeated_words(drill: Drill, settings: Settings) -> int:
    answers = [turn.answer for turn in TURNS[: drill.turns]]
    sentences = [sentence for answer in answers for sentence in re.split(r"\. ", answer)]
    cuts = [o for o in drill.outages if o.fault.kind in (*PART_WAY, "loop", "too-short")]
    voices = {
        drill.stack.styles.of(p, "tts") for o in cuts if o.modality == "tts" for p in o.providers
    }
    repeats = []
    if any(cut.modality == "llm" for cut in cuts) and settings.llm_restart_after_output:
        repeats.append(answers)
    if voices:  # without word timings, the whole of a cut sentence is said again
        repeats.append(["word"] if voices == {"timed"} else sentences)
    if any(outage.fault.kind == "loop" for outage in drill.outages):
        repeats += [sentences] * _MOST_REPEATS
    return sum(max(len(words_of(text)) for text in texts) for texts in repeats)
