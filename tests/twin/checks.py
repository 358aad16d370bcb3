"""The checks that a seed can be put to."""

from dataclasses import dataclass

from .caller import lost_words
from .comparison import differences
from .generator import faulty_plan, healthy_plan
from .placing import place
from .plans import Plan
from .promises import broken_promises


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
    return compare(healthy_plan(seed))


def compare(plan):
    """The supervised call is the bare one."""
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
        if not heard.issuperset(turn.answer[: turn.cut_after]):
            findings.append(("unanswered", repr(turn)))
    return Result(plan, {"bare": bare, "slower": slower}, findings)


def faulty(seed):
    return endure(faulty_plan(seed))


def endure(plan):
    """While some provider of each kind can serve, nothing is lost or done twice."""
    call = place(plan, supervised=True)
    return Result(plan, {"supervised": call}, broken_promises(plan, call))


def findings(check, seed):
    """A crash is one more finding, so that a long run goes on."""
    try:
        return check(seed).findings
    except Exception as error:
        return [("crash", repr(error))]
