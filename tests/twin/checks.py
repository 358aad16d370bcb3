"""The checks that a seed can be put to."""

from collections import Counter
from dataclasses import dataclass

from .caller import lost_words
from .comparison import differences
from .generator import faulty_plan, healthy_plan
from .placing import place
from .plans import JUNK, UNKNOWN_TOOL, Plan, words

_MOST_TIMES = 5  # that a word is heard in a call, if a model loops on it


@dataclass(frozen=True, repr=False)
class Result:
    plan: Plan
    calls: dict
    findings: list
    """Each as (kind, detail)."""

    def __str__(self):
        calls = [f"{name}:\n{outcome}" for name, outcome in self.calls.items()]
        findings = [f"{kind}: {detail}" for kind, detail in self.findings] or ["nothing found"]
        return "\n\n".join([repr(self.plan), *calls, "\n".join(findings)])


def healthy(seed):
    """The supervised call is the bare one."""
    plan = healthy_plan(seed)
    calls = {"bare": place(plan, supervised=False), "supervised": place(plan, supervised=True)}
    return Result(plan, calls, differences(plan, *calls.values()))


def steady(seed):
    """A check on the generator: slightly slower providers make no difference to a bare call."""
    plan = healthy_plan(seed)
    bare, slower = (place(plan, supervised=False, lag=lag) for lag in (0.0, 0.02))
    findings = differences(plan, bare, slower)
    if missing := lost_words(plan, bare):
        findings.append(("words lost", str(missing)))
    heard = {sound.word for sound in bare.heard}
    for turn in plan.turns:
        if not heard.issuperset(words(f"{turn.preamble} {turn.reply}")[: turn.cut_after]):
            findings.append(("unanswered", repr(turn)))
    return Result(plan, {"bare": bare, "slower": slower}, findings)


def faulty(seed):
    """With one healthy provider of each kind, nothing is lost or done twice."""
    plan = faulty_plan(seed)
    call = place(plan, supervised=True)
    return Result(plan, {"supervised": call}, broken_promises(plan, call))


def findings(check, seed):
    """A crash is one more finding, so that a long run goes on."""
    try:
        return check(seed).findings
    except Exception as error:
        return [("crash", repr(error))]


def broken_promises(plan, call):
    in_history = " ".join(text for role, text, _ in call.history if role == "user")
    signs = {
        "words twice": repeated(words(" ".join(call.finals))) or repeated(words(in_history)),
        "words lost": lost_words(plan, call),
        "junk spoken": [f"{sound.start:.2f}" for sound in call.heard if sound.word == JUNK],
        "loop spoken": repeated([sound.word for sound in call.heard], _MOST_TIMES),
        "unanswered": _unanswered(plan, call),
        "tool run twice": repeated(call.tool_runs),
        "closed early": call.closes[:1] if call.closes[:1] != ["the caller hung up"] else [],
        "left open": call.left_open,
    }
    return [(kind, str(seen)) for kind, seen in signs.items() if seen]


def _unanswered(plan, call):
    if any(each.kind in ("cut", "too-short") and each.modality != "stt" for each in plan.troubles):
        return []  # a known limit: a clean ending that comes a little early cannot always be seen
    if any(each.kind == "stutter" for each in plan.troubles):
        return []  # the caller does not know a word that has a gap in it
    heard = {sound.word for sound in call.heard}
    # A call to an unknown tool is doubtful too, so an empty answer that came before it stands.
    may_be_empty = any(
        t.modality == "llm" and t.kind in ("empty", "ellipsis") for t in plan.troubles
    )
    turns = [turn for turn in plan.turns if not (may_be_empty and turn.tool == UNKNOWN_TOOL)]
    whole = [turn.reply for turn in turns if not turn.cut_after]
    return [word for reply in whole for word in words(reply) if word not in heard]


def repeated(items, most=1):
    return [item for item, count in Counter(items).items() if count > most]
