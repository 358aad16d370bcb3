"""Seeds in, realtime plans out. No word is said twice, so that each can be counted."""

from dataclasses import replace

from twin.generator import Draws, may_be_long_silent
from twin.plans import Ears, Model, Noise, Trouble, Voice
from twin.situations import for_seed

from . import situations
from .mind import HANDOFFS
from .plans import Plan, Realtime, Turn

_FATAL = ("refused", "401", "no-credit", "model-gone", "crash")
_DROPS = ("drop", "drop", "drop-in-speech", "drop-in-tool")
_SILENT = ("empty", "deaf")
_KINDS = (*_DROPS, *_DROPS, "500", "429", "hang", "empty", "stall", "deaf", "slow")


def healthy_plan(seed):
    maker = _Healthy(seed)
    plan = maker.plan()
    if situation := for_seed(seed, situations.HEALTHY):
        plan = situation(maker, plan)
    return plan if may_be_long_silent(plan) else _with_inventive_backups(plan)


def faulty_plan(seed):
    maker = _Faulty(seed)
    situation = for_seed(seed, situations.FAULTY)
    return situation(maker, maker.plan()) if situation else maker.with_troubles(maker.plan())


def _with_inventive_backups(plan):
    def inventive(chain):
        return tuple(replace(backup, invents=True) for backup in chain)

    realtime = (plan.realtime[0], *inventive(plan.realtime[1:]))
    return replace(plan, realtime=realtime, stt=inventive(plan.stt), llm=inventive(plan.llm))


class _Healthy(Draws):
    may_lack_transcripts = True

    def __init__(self, seed):
        super().__init__(seed)
        self.turn_detection = self.pick(*["realtime_llm"] * 4, "vad", "manual")
        self.realtime = tuple(self.model(n) for n in range(self.pick(1, 1, 2, 2, 3)))
        self.has_pipeline = self.chance(0.5)

    def plan(self):
        length = self.pick(1, 2) if self.has_pipeline else 0
        voices = max(length, not all(model.audio for model in self.realtime))
        return Plan(
            seed=self.seed,
            turn_detection=self.turn_detection,
            transcript=self.pick("unpaced", "paced", "paced"),
            greeting=self.sentences(3) if self.chance(0.3) else "",
            realtime=self.realtime,
            stt=tuple(self.ears() for _ in range(length)),
            llm=tuple(Model(latency=self.between(0.25, 0.35)) for _ in range(length)),
            tts=tuple(self.voice() for _ in range(voices)),
            turns=self.turns(),
        )

    # Providers

    def model(self, position):
        like = self.pick("openai", "openai", "gemini")
        takes_turns = self.turn_detection == "realtime_llm" or like == "openai"
        transcribes = position or not self.may_lack_transcripts or self.chance(0.9)
        transcript_latency = self.pick(self.between(0.05, 0.2), self.between(0.6, 1.5))
        return Realtime(
            like=like,
            latency=self.pick(*[self.between(0.25, 0.45)] * 4, self.between(0.9, 1.9)),
            turn_wait=self.pick(0.3, 0.5, 0.5, 0.5, 0.8, 4.0, 8.0) if takes_turns else None,
            transcript_latency=transcript_latency if transcribes else None,
            audio=self.chance(0.85),
            speed=self.pick(1.3, 4, 4, 20),
        )

    def ears(self):
        return Ears(latency=self.between(0.1, 0.3), manner=self.pick("batch", "plain"), timed=True)

    def voice(self):
        return Voice(latency=self.between(0.1, 0.3), streaming=self.chance(0.5))

    # Turns

    def turns(self):
        count = self.pick(2, 3, 3, 4)
        turns = [self.turn(is_last=n == count - 1) for n in range(count)]
        if not turns[-1].reply and self.chance(0.5):  # long enough for a deadline to pass
            turns[-1] = replace(turns[-1], linger=25.0)
        return tuple(turns)

    def turn(self, *, is_last):
        if self.chance(0.12):
            noise = Noise(where="before", seconds=self.pick(0.15, 0.3, 0.7, 1.2), gap=0.0)
            return Turn(noise=noise, linger=self.silence())
        return self.with_reply(self.speech(), may_be_cut=not is_last)

    def silence(self):
        """Long enough for the turn to be over."""
        return (self.realtime[0].turn_wait or 0) + self.pick(2.5, 4.0)

    def speech(self):
        kind = self.pick("plain", "plain", "plain", "pause", "pause", "noise", "mute", "typed")
        turn = Turn(phrases=(self.phrase(1, 5),), typed=kind == "typed")
        if kind == "pause":
            pause = self.pick(0.15, 0.4, 0.7, 1.2, 3.0)
            return replace(turn, phrases=(*turn.phrases, self.phrase(2, 4)), pause=pause)
        if kind == "noise":
            where = self.pick("before", "before", "after")
            gap = 0.1 if where == "after" else self.pick(0.1, 0.4, 0.8, 2.0)
            return replace(turn, noise=Noise(where=where, seconds=self.pick(0.15, 0.7), gap=gap))
        if kind == "mute" and self.turn_detection != "manual":
            return replace(turn, mute=self.pick("before", "after"))
        return turn

    def with_reply(self, turn, *, may_be_cut):
        kind = self.pick("plain", "plain", "silent", "long", "long", "tool", "tool", "handoff")
        if kind == "silent":
            return replace(turn, linger=self.silence())
        if kind == "long":
            cut_after = self.random.randint(2, 6) if may_be_cut and self.chance(0.6) else None
            return replace(turn, reply=self.sentences(5, 6, 5), cut_after=cut_after)
        if kind == "plain":
            turn = replace(turn, reply=self.sentences(self.pick(1, 3, 6)))
            return self.with_impatience(turn) if may_be_cut else turn
        turn = replace(
            turn,
            tool=self.pick(*HANDOFFS) if kind == "handoff" else self.pick("pay", "pay", "note"),
            preamble=self.sentences(2) if self.chance(0.3) else "",
            tool_seconds=self.pick(0.0, 0.11, 0.11, 1.03, 4.03, 14.03),
        )
        if turn.tool == "note":
            return replace(turn, linger=self.silence())
        return replace(turn, reply=self.sentences(3))

    def with_impatience(self, turn):
        if self.chance(0.7):
            return turn
        return replace(turn, impatience=self.pick(0.6, 0.9, 1.5, 2.5, 4.0))


class _Faulty(_Healthy):
    """Somebody can always serve, unless the call is doomed: the last model, or the pipeline, or a
    model whose faults pass.

    It stays clear of what nothing can show: a word that breaks off halfway, words missing from a
    transcript, and a last resort that bears out another's silence. Every model transcribes, since
    the checks go by the transcripts.
    """

    may_lack_transcripts = False

    def turns(self):
        """A message that is typed while a spoken turn is still open comes first on any session."""
        turns = list(super().turns())
        for number, last in enumerate(turns[:-1], 1):
            if last.impatience is not None:
                turns[number] = replace(turns[number], typed=False)
        return tuple(turns)

    def with_troubles(self, plan):
        models = range(len(plan.realtime))
        if self.chance(0.05):
            return self.doomed(plan)
        may_stay_down = models if plan.llm else models[:-1]
        troubles = []
        for position in models:
            if position == 0 or self.chance(0.7):  # the next one fails as it takes over
                troubles += self.troubles(plan, position, passing=position not in may_stay_down)
        if sum(trouble.kind in _SILENT for trouble in troubles) > 1:
            troubles = [
                replace(t, kind="500", after=0)
                if t.kind in _SILENT and t.position not in may_stay_down
                else t
                for t in troubles
            ]
        for modality in ("stt", "llm", "tts"):
            if len(getattr(plan, modality)) > 1 and self.chance(0.4):
                kind = self.pick("500", "refused", "hang")
                troubles.append(Trouble(modality=modality, position=0, kind=kind))
        return replace(plan, troubles=tuple(troubles))

    def doomed(self, plan):
        turn = self.random.randrange(len(plan.turns))
        chains = {"realtime": plan.realtime, "llm": plan.llm}
        troubles = [
            Trouble(modality=modality, position=position, kind=self.pick(*_FATAL), turn=turn)
            for modality, chain in chains.items()
            for position in range(len(chain))
        ]
        last = Turn(phrases=(self.phrase(3, 4),), reply=self.sentences(2))
        return replace(plan, turns=(*plan.turns, last), troubles=tuple(troubles), is_doomed=True)

    def troubles(self, plan, position, *, passing):
        when = "some requests" if passing else self.pick("always", "some requests", "mid-call")
        trouble = self.trouble(position, passing=passing)
        if when == "mid-call":
            turn = self.random.randrange(len(plan.turns))
            delay = 0.0 if self.misses_whole_turns(trouble) else self.between(0, 2)
            return [replace(trouble, turn=turn, delay=delay)]
        if when == "always":
            return [trouble]
        first = self.pick(1, 1, 2) if position else self.pick(1, 2, 2, 3, 4)
        troubles = [replace(trouble, requests=(first,))]
        # A silence stands if the same request fails again, and the control question does not.
        if self.chance(0.35) and trouble.kind not in _SILENT:
            second = self.trouble(position, passing=passing)
            troubles.append(replace(second, requests=(first + self.pick(1, 1, 2),)))
        return troubles

    def misses_whole_turns(self, trouble):
        """Where the session ends the turn, one that went deaf halfway would lack only words."""
        return trouble.kind == "deaf" and self.turn_detection != "realtime_llm"

    def trouble(self, position, *, passing):
        kind = self.pick(*_KINDS, "refused", "drop" if passing else self.pick(*_FATAL))
        trouble = Trouble(modality="realtime", position=position, kind=kind)
        if kind == "slow":
            return replace(trouble, seconds=self.pick(0.8, 2.0, 5.0, 12.0))
        if kind in ("drop", "stall"):
            afters = (0.5, 0.75, 1.0, 2.25) if self.realtime[position].audio else (1, 2, 7)
            return replace(trouble, after=self.pick(0, self.pick(*afters), self.pick(*afters)))
        if kind in ("deaf", "drop-in-speech") and not self.misses_whole_turns(trouble):
            return replace(trouble, after=self.pick(0, 0.3, 0.6))
        return trouble
