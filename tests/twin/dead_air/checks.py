"""Places a plan's two calls, and says how either breaks the dead-air guarantee."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from support.calls import calling
from support.virtual_time import run
from voice_supervisor import Decision
from voice_supervisor.testing import TURN_HANDLING

from ..checks import Result
from .application import Desk, Gates, TurnDetector, chains, gate_speaker
from .background import background_audio
from .plans import PARTS, draw

# The caller's turn must end before the clock starts, and the agent be stopped before a hook is
# asked.
_SLACK_SECONDS = 4.5
# An output that swallows audio looks healthy until its first reply should have ended.
_BELIEVED_SECONDS = {"playback": 2.0}
_POLL_SECONDS = 0.25


@dataclass
class Outcome:
    incidents: list = field(default_factory=list)
    """Each as (time, limit, waiting_on)."""
    unanswered: list = field(default_factory=list)
    """The healthy requests that got no answer."""
    was_part_reached: bool = False
    longest_silence: float = 0.0
    """From the request that hangs, or the agent's last word, to a word or an incident."""
    heard: str = ""
    background_share: float = 0.0
    """The share of the call during which background audio played."""


def check(seed, *, has_background=False, **settings):
    plan = draw(seed)
    hung, healthy = (run(_place(plan, hangs, has_background, settings)) for hangs in (True, False))

    findings = []
    if not (hung.was_part_reached and healthy.was_part_reached):
        findings.append(("part not reached", plan.part))
    if has_background and min(hung.background_share, healthy.background_share) < 0.9:
        findings.append(("background audio stopped", plan.part))
    if hung.unanswered or healthy.unanswered:
        findings.append(("unanswered", str(hung.unanswered or healthy.unanswered)))
    if healthy.incidents:
        findings.append(("healthy call escalated", f"{plan.part}: {healthy.incidents}"))
    if hung.longest_silence > plan.limit + _SLACK_SECONDS + _BELIEVED_SECONDS.get(plan.part, 0):
        findings.append(("left in silence", f"{plan.part}: {hung.longest_silence:.1f} s"))

    _, expected = PARTS[plan.part]
    for _, limit, waiting_on in hung.incidents:
        if limit == "dead_air" and not waiting_on.startswith(expected):
            findings.append(("wrong holdup", f"{plan.part}: {waiting_on}"))
    return Result(plan, {"hung": hung, "healthy": healthy}, findings)


async def _place(plan, hangs, has_background, settings):
    outcome = Outcome()
    gates = Gates()
    detection = "realtime_llm" if plan.is_realtime else TurnDetector(gates)

    def expect_silence():
        return call.supervisor.expect_silence()

    def take_call(_):
        gates.open()
        return Decision.HANDED_OFF

    def note(record):
        if hasattr(record, "waiting_on"):
            outcome.incidents.append((call.caller.now, record.limit, record.waiting_on))

    async with (
        calling(
            agent=Desk(plan, gates, expect_silence),
            hooks=[take_call],
            session={"turn_handling": TURN_HANDLING | {"turn_detection": detection}},
            synchronized=plan.is_synchronized,
            **chains(plan, gates),
            **{"dead_air_after": plan.limit, **settings},
        ) as call,
        AsyncExitStack() as stack,
    ):
        if has_background:
            track = await stack.enter_async_context(background_audio(call.session))
        call.supervisor._observe(note)
        gate_speaker(call.caller._io.speaker, gates)
        await call.caller.wait(0.5)
        for step in plan.steps:
            await _take_step(step, plan, call, outcome)

        if hangs:
            await _meet_hang(plan, call, gates, outcome)
        else:
            await _meet_delay(plan, call, gates, outcome)
        outcome.was_part_reached = gates.reached.is_set()
        outcome.heard = call.caller.heard[-80:]
        if has_background:
            outcome.background_share = track.seconds_played / call.caller.now
        gates.open()

    # LiveKit leaves a task waiting for each reply that the output swallowed.
    speaker = call.caller._io.speaker
    for _ in range(speaker._pending_playback_count):
        speaker.on_playback_finished(playback_position=0, interrupted=True)
    return outcome


async def _take_step(step, plan, call, outcome):
    caller = call.caller

    async def ask(text):
        if not await caller.ask(text, patience=3 * plan.long_seconds):
            outcome.unanswered.append(text)

    if step == "pause":
        await caller.wait(plan.long_seconds)
    elif step == "noise":
        await caller.noise(plan.long_seconds)
        await caller.wait(3)
    elif step in ("ignore", "quiet"):
        await caller.say(step)
        await caller.wait(plan.long_seconds)
    elif step == "dictate":
        # Each pause ends a turn, and is too short for the reply to be heard.
        for _ in range(int(plan.long_seconds / 2)):
            await caller.say("one two three four")
            await caller.wait(1)
        await ask("stop")
    else:
        await ask(step)

    if step in ("survey", "background"):
        await caller.wait(plan.long_seconds + 3)
    if step == "survey":
        await ask("finish")


async def _request(plan, call):
    """Say what leads to the plan's part."""
    request, _ = PARTS[plan.part]
    if plan.part == "after_task":
        await call.caller.ask(request)
        request = "finish"
    await call.caller.say(request)


async def _meet_delay(plan, call, gates, outcome):
    # An output that swallows audio has no slow form.
    if plan.part == "playback":
        gates.reached.set()
    else:
        gates.close(plan.part, plan.slow_seconds)

    await _request(plan, call)
    asked_at = call.caller.now
    await call.caller.wait(plan.slow_seconds + 5)
    if _last_word_at(call) < asked_at:
        outcome.unanswered.append(plan.part)

    gates.open()
    await call.caller.wait(plan.limit)


async def _meet_hang(plan, call, gates, outcome):
    """Wait for a word or an incident, for twice the limit at most."""
    caller = call.caller
    gates.close(plan.part)
    await _request(plan, call)
    asked_at = caller.now
    spoke_at = asked_at

    speaker = caller._io.speaker
    while not outcome.incidents and caller.now < asked_at + 2 * plan.limit:
        await asyncio.sleep(_POLL_SECONDS)
        if plan.hello_every and caller.now >= spoke_at + plan.hello_every:
            if not speaker.is_busy and _last_word_at(call) > asked_at:
                break
            await caller.say("hello")
            spoke_at = caller.now

    last_word_at = _last_word_at(call)
    if outcome.incidents:
        outcome.longest_silence = outcome.incidents[0][0] - max(asked_at, last_word_at)
    elif last_word_at < asked_at:
        outcome.longest_silence = caller.now - asked_at


def _last_word_at(call):
    return max((sound.end for sound in call.caller.sounds if sound.word), default=0.0)
