"""Checks one provider."""

import asyncio
import re
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

from livekit.agents import APIConnectOptions

from voice_supervisor._config.settings import Settings
from voice_supervisor._livekit.optional import unwrap
from voice_supervisor._preflight import is_mistake
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import Diagnosis, diagnose
from voice_supervisor._providers.profile import profile_named, profiles
from voice_supervisor_policies.failures import Kind

from .findings import Finding, about
from .probes import PROBES, Probe, chat, chat_with_tool, converse, wordless
from .stopwatch import Stopwatch, Wait

_CLOSE_DEADLINE = 2.0
_SOON_DAYS = 90
_PROBLEMS = {
    Kind.AUTH: "bad key, or a key without access",
    Kind.CREDIT: "no credit",
    Kind.MODEL: "no such model; it may be misspelt or retired",
    Kind.RATE_LIMIT: "rate limited",
    Kind.CONNECTION: "unreachable",
    Kind.TIMEOUT: "no answer",
    Kind.EMPTY: "empty answer",
    Kind.SERVER: "the provider is in trouble",
    Kind.CRASH: "the plugin failed",
}
# What a provider that fails in these ways would do with any request.
_NOT_THE_REQUEST = {Kind.AUTH, Kind.CREDIT, Kind.RATE_LIMIT, Kind.CONNECTION, Kind.TIMEOUT}


@dataclass(frozen=True)
class Checked:
    candidate: Candidate
    findings: list[Finding]
    wait: Wait | None = None
    """None unless it works."""


async def check_provider(
    candidate: Candidate, settings: Settings, timeout: float, today: date, *, is_first: bool
) -> Checked:
    if error := candidate.build_error:
        finding = about(candidate, "fail", str(error))
        return Checked(candidate, [replace(finding, stops_calls=is_mistake(error))])
    (wait, problem), announced = await asyncio.gather(
        _try(candidate, timeout, is_first), _shutdown_date(candidate, timeout)
    )
    deadline = candidate.limits(settings._limits_for(candidate.modality)).turn_deadline
    if wait is None:
        findings = [about(candidate, "fail", problem)]
    elif problem:
        findings = [about(candidate, "warn", f"{wait}, but {problem}")]
    elif wait.life > deadline:
        findings = [about(candidate, "warn", f"{wait}, past the turn deadline of {deadline:g} s")]
    else:
        findings = [about(candidate, "ok", str(wait))]
    if warning := retirement(candidate.vendor, candidate.plugin.model, announced, today):
        findings.append(about(candidate, "warn", warning))
    return Checked(candidate, findings, wait)


async def ask(candidate: Candidate, timeout: float, probe: Probe | None = None) -> Wait | Diagnosis:
    async with AsyncExitStack() as afterwards:  # a session's closing is no part of the wait
        try:
            async with asyncio.timeout(timeout) as limit:
                watch = Stopwatch(limit, timeout)
                if candidate.modality == "realtime":
                    session = candidate.plugin.session()
                    afterwards.push_async_callback(close, session)
                    await converse(session, candidate.profile)
                    return watch.read()
                patience = max(timeout, candidate.profile.least_timeout)
                options = APIConnectOptions(max_retry=0, timeout=patience)
                return await (probe or PROBES[candidate.modality])(candidate, options, watch)
        except Exception as error:
            # Some streams never end by themselves, so this is how they say that they heard nothing.
            is_silent = limit.expired() and candidate.modality == "stt" and candidate.streams
            if is_silent and (excused := wordless(candidate)):
                return excused
            return diagnose(error, candidate.profile)


async def close(opened: Any) -> None:
    with suppress(Exception):  # a session may raise its failure again
        await asyncio.wait_for(opened.aclose(), _CLOSE_DEADLINE)


async def _try(candidate: Candidate, timeout: float, is_first: bool) -> tuple[Wait | None, str]:
    """Its wait, and what is wrong. An LLM is asked for less, to find the part that it refuses."""
    answer = await ask(candidate, timeout)
    if isinstance(answer, Wait):
        return answer, ""
    if (
        candidate.modality != "llm"
        or not _is_refusal(answer)
        or isinstance(await ask(candidate, timeout, chat), Diagnosis)
    ):
        return None, _explain(answer)
    if isinstance(own_turn := await ask(candidate, timeout, chat_with_tool), Diagnosis):
        problem = f"refuses tools ({own_turn.cause}); name a model that takes them"
        return None, problem if _is_refusal(own_turn) else _explain(own_turn)
    if isinstance(answer := await ask(candidate, timeout), Wait):
        return answer, ""  # the first failure was a passing one
    if not _is_refusal(answer):
        return None, _explain(answer)
    problem = f"cannot go on from another vendor's tool call ({answer.cause}); name another model"
    return own_turn if is_first else None, problem  # a healthy call sends it only its own


def _is_refusal(diagnosis: Diagnosis) -> bool:
    return diagnosis.failure.kind not in _NOT_THE_REQUEST


async def _shutdown_date(candidate: Candidate, timeout: float) -> date | None:
    with suppress(Exception):  # a restricted key, or a compatible server, may list no models
        return await asyncio.wait_for(
            candidate.profile.announced_end(unwrap(candidate.plugin)), timeout
        )
    return None


def _explain(diagnosis: Diagnosis) -> str:
    texts = (each for profile in profiles() for each in profile.explanations.items())
    by_code = (text for code, text in texts if code in diagnosis.cause)
    by_kind = _PROBLEMS.get(diagnosis.failure.kind, "request refused; check the options")
    return f"{next(by_code, by_kind)} ({diagnosis.cause})"


def retirement(vendor: str, model: str, announced: date | None, today: date) -> str | None:
    """A warning, if the model's end is near or past. What a vendor's API says comes first."""
    family = re.sub(r"-\d{4}-\d\d-\d\d$", "", model)
    known, advice = profile_named(vendor).retirements.get(family, (None, "name another"))
    if (end := announced or known) is None or (days := (end - today).days) > _SOON_DAYS:
        return None
    if days < 0:
        when = f"was retired on {end}"
    else:
        when = f"retires on {end}, " + {0: "today", 1: "tomorrow"}.get(days, f"in {days} days")
    return f"the model {when}; {advice}"
