"""Seeds in, plans out.

A healthy plan keeps off knife-edges, where a few milliseconds decide what even a bare session does.
Most of them lie at 0.55 s after the caller's last sound, when the VAD ends the turn.
"""

import random
from dataclasses import replace

from . import situations
from .plans import (
    AGENT_WORDS,
    CALLER_WORDS,
    MODALITIES,
    ODD_REPLIES,
    RATE,
    UNKNOWN_TOOL,
    Ears,
    Model,
    Noise,
    Plan,
    Slow,
    Trouble,
    Turn,
    Voice,
)
from .voices import MANNERS

_PART = 3
_LONG_SILENCE = 3
_ERRORS = ("500", "429", "401", "403", "no-credit", "model-gone", "refused")
_USELESS_REPLIES = ("tool-markup", "reasoning", "loop", "filler", "ellipsis")
_USELESS_AUDIO = ("faint", "not-audio", "too-short", "runs-on", "stutter")
_TOOLS = ("pay", "pay", "look_up", "note", "announce", "transfer", UNKNOWN_TOOL)


def healthy_plan(seed):
    maker = _Healthy(seed)
    plan = maker.with_odd_reply(maker.with_manners(maker.plan()))
    if situation := situations.for_seed(seed, situations.HEALTHY):
        plan = situation(maker, plan)
    return with_inventive_backups(plan)


def faulty_plan(seed):
    maker = _Faulty(seed)
    plan = maker.with_manners(maker.plan())
    if situation := situations.for_seed(seed, situations.FAULTY):
        plan = situation(maker, plan)
    else:
        plan = maker.with_useless_audio(maker.with_useless_replies(maker.with_troubles(plan)))
    return with_inventive_backups(plan)


def with_inventive_backups(plan):
    """All but those that may rightly serve a whole turn, and would then rightly be believed."""

    def inventive(chain):
        return (*chain[:1], *(replace(backup, invents=True) for backup in chain[1:]))

    troubled = {trouble.modality for trouble in plan.troubles}
    if "stt" not in troubled:
        plan = replace(plan, stt=inventive(plan.stt))
    if "llm" not in troubled and not may_be_long_silent(plan):
        plan = replace(plan, llm=inventive(plan.llm))
    return plan


def may_be_long_silent(plan):
    """After silence to three turns in a row, a backup is asked. Half a turn may count as one."""
    in_a_row = 0
    for turn in plan.turns:
        is_answered = bool(turn.reply or turn.tool)
        in_a_row += len(turn.phrases[:-1] if is_answered else turn.phrases)
        if not turn.phrases and plan.takes_noise_for_a_turn:
            in_a_row += 1
        if in_a_row >= _LONG_SILENCE:
            return True
        if turn.reply and turn.is_heard_out:
            in_a_row = 0
    return False


class Draws:
    def __init__(self, seed):
        self.seed = seed
        self.random = random.Random(seed)
        self.caller_words = iter(CALLER_WORDS)
        self.agent_words = iter(AGENT_WORDS)

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def between(self, low, high):
        return round(self.random.uniform(low, high), 3)

    def phrase(self, fewest, most):
        count = self.random.randint(fewest, most)
        return " ".join(next(self.caller_words) for _ in range(count))

    def sentences(self, *lengths):
        made = (" ".join(next(self.agent_words) for _ in range(length)) for length in lengths)
        return " ".join(f"{sentence.capitalize()}." for sentence in made)


class _Healthy(Draws):
    chain_lengths = (1, 2, 2, 3)

    def __init__(self, seed):
        super().__init__(seed)
        self.turn_detection = self.pick("vad", "vad", "stt", "manual")
        self.stt = self.chain(self.ears)

    def plan(self):
        return Plan(
            seed=self.seed,
            turn_detection=self.turn_detection,
            preemptive=self.pick("off", "llm", "llm", "tts"),
            transcript=self.pick("unpaced", "paced", "aligned"),
            greeting=self.sentences(2) if self.chance(0.2) else "",
            stt=self.stt,
            llm=self.chain(self.model),
            tts=self.chain(self.voice),
            turns=self.turns(),
        )

    # Innocent look-alikes of useless output

    def with_manners(self, plan):
        """Odd seeds take them in turn for the first voice, so that a short run meets them all."""
        first, *backups = plan.tts
        if self.seed % 2:
            first = replace(first, manner=list(MANNERS)[self.seed // 2 % len(MANNERS)])
        others = [manner for manner in MANNERS if manner != first.manner]
        backups = [replace(voice, manner=self.pick(*others)) for voice in backups]
        return replace(plan, tts=(first, *backups))

    def with_odd_reply(self, plan):
        """One at most, since a reply is known by its words."""
        whole = [turn for turn in plan.turns if turn.reply and not (turn.cut_after or turn.slow)]
        if not whole or self.chance(0.6):
            return plan
        plain = self.pick(*whole)
        odd = replace(plain, reply=self.pick(*ODD_REPLIES))
        return replace(plan, turns=tuple(odd if turn == plain else turn for turn in plan.turns))

    # Providers

    def chain(self, make):
        return tuple(make(position) for position in range(self.pick(*self.chain_lengths)))

    def ears(self, position):
        manners = ["plain", "plain", "ignores_noise", "ends_first", "holds_turns"]
        if position or self.turn_detection != "stt":
            manners += ["batch", "batch", "batch", "finals_only"]
        manner = self.pick(*manners)
        timed = self.chance(0.5)
        if manner == "batch":
            return Ears(latency=self.between(0.25, 0.35), jitter=self.pick(0.0, 0.1), timed=timed)
        # Push-to-talk commits at once after a recent final, without the part still to come.
        may_part = self.turn_detection != "manual" and manner not in ("ends_first", "holds_turns")
        part = _PART if may_part and self.chance(0.4) else None
        is_after_vad = not part and self.chance(0.4)
        return Ears(
            latency=self.between(0.4, 0.45) if is_after_vad else self.between(0.04, 0.09),
            jitter=self.pick(0.0, 0.04),
            manner=manner,
            timed=timed and manner != "ends_first",
            part=part,
            manual_flush=self.chance(0.3),
            only_streams=self.chance(0.3),
        )

    def model(self, position):
        return Model(latency=self.between(0.25, 0.35), jitter=self.pick(0.0, 0.1, 0.3))

    def voice(self, position):
        latency, sigma = self.pick((self.between(0.1, 0.3), 0.0), (0.35, 0.5), (0.7, 0.0))
        return Voice(
            latency=self.between(0.1, 0.2) if position else latency,
            sigma=0.0 if position else sigma,
            streaming=self.chance(0.5),
            timed=(timed := self.chance(0.5)),
            omits_times=timed and self.chance(0.25),
            rate=16000 if self.chance(0.1) else RATE,
        )

    # Turns

    def turns(self):
        turns = []
        count = self.pick(2, 2, 3, 3, 4)
        while len(turns) < count:
            turns.append(self.next_turn(turns, is_last=len(turns) == count - 1))
        if not turns[-1].reply and self.chance(0.5):  # long enough for a deadline to pass
            turns[-1] = replace(turns[-1], linger=12.0)
        return tuple(turns)

    def next_turn(self, turns, *, is_last):
        last = turns[-1] if turns else None
        # A backup may be serving by now, and would rightly divide harder speech in its own way.
        if any(turn.slow and turn.slow.modality == "stt" for turn in turns):
            return Turn(phrases=(self.phrase(1, 2),), reply=self.sentences(2))
        if last and last.cut_after:
            if self.turn_detection == "vad" and self.chance(0.25):
                return Turn(noise=Noise(where="before", seconds=self.pick(0.3, 0.8), gap=0.0))
            return self.with_reply(Turn(phrases=(self.phrase(3, 5),)), may_be_cut=False)
        if last and last.phrases and not last.slow and self.chance(0.1):
            return last
        if self.chance(0.15):
            return self.noise_alone()
        if self.chance(0.15):
            return self.slow_turn()
        return self.with_reply(self.speech(), may_be_cut=not is_last)

    def noise_alone(self):
        seconds = self.pick(0.15, 0.3, 0.45, 0.7, 1.2)
        times = self.pick(1, 1, 1, 2, 5)
        noise = Noise(where="before", seconds=seconds, gap=2.5 * (times > 1), times=times)
        return Turn(noise=noise, linger=self.pick(2.0, 4.0))

    def slow_turn(self):
        # Push-to-talk waits only two seconds for a transcript.
        modality = self.pick("llm", "llm", "tts", "llm" if self.is_manual else "stt")
        seconds = self.pick(1.5, 3.5, 6.0, 9.0 if modality == "llm" else 2.0)
        slow = Slow(modality=modality, seconds=seconds, first_only=self.chance(0.5))
        return Turn(phrases=(self.phrase(2, 2),), reply=self.sentences(3), slow=slow)

    @property
    def is_manual(self):
        return self.turn_detection == "manual"

    def speech(self):
        kind = self.pick("plain", "plain", "pause", "noise", "noise", "mute")
        if kind == "pause" and not self.is_manual:
            return self.paused_speech()
        turn = Turn(phrases=(self.phrase(1, 5),))
        if kind == "noise":
            where = self.pick("before", "before", "after")
            gaps = (0.1,) if self.is_manual or where == "after" else (0.1, 0.4, 0.8, 2.0)
            noise = Noise(where=where, seconds=self.pick(0.15, 0.3, 0.7), gap=self.pick(*gaps))
            return replace(turn, noise=noise)
        if kind == "mute" and not self.is_manual:
            return replace(turn, mute=self.pick("before", "after"))
        return turn

    def paused_speech(self):
        first = self.phrase(2, 4)
        return Turn(phrases=(first, self.second_phrase(first)), pause=self.pause())

    def second_phrase(self, first):
        return first if self.chance(0.2) else self.phrase(2, 4)

    def pause(self):
        if self.stt[0].manner == "holds_turns":
            return self.pick(0.8, 2.3, 2.3)
        return self.pick(0.15, 0.4, 0.7)

    def with_reply(self, turn, *, may_be_cut):
        kind = self.pick("plain", "plain", "silent", "short", "long", "tool", "tool")
        if kind == "silent":
            return replace(turn, linger=self.pick(2.5, 4.0))
        if kind == "short":
            return replace(turn, reply=self.sentences(1, 1, 2, 4, 1))
        if kind == "long":
            cut_after = self.random.randint(2, 6) if may_be_cut and self.chance(0.8) else None
            return replace(turn, reply=self.sentences(5, 6, 5), cut_after=cut_after)
        if kind == "tool":
            tool = self.pick(*_TOOLS)
            preamble = self.sentences(2) if self.chance(0.25) else ""
            if tool == "note" or (tool == "look_up" and self.chance(0.5)):
                return replace(turn, tool=tool, preamble=preamble, linger=2.5)
            return replace(turn, tool=tool, preamble=preamble, reply=self.sentences(2))
        return replace(turn, reply=self.sentences(self.pick(1, 2, 3)))


class _Faulty(_Healthy):
    """No word is said twice, so that each can be counted.

    It stays clear of two faults that nothing can show: words missing from inside a single final,
    and a provider that is silent on one request twice over and yet passes its control question.
    """

    chain_lengths = (2, 2, 3)

    def with_troubles(self, plan):
        for modality in MODALITIES:
            positions = list(range(len(getattr(plan, modality))))
            positions.remove(self.pick(*positions, positions[-1]))
            for position in positions:
                trouble = self.trouble(plan, modality, position)
                plan = replace(plan, troubles=(*plan.troubles, trouble))
                if trouble.kind == "deaf":
                    plan = self.with_deaf_turn(plan, trouble)
        return plan

    def next_turn(self, turns, *, is_last):
        while (turn := super().next_turn(turns, is_last=is_last)) in turns and turn.phrases:
            pass
        return turn

    def second_phrase(self, first):
        return self.phrase(3, 4)

    def trouble(self, plan, modality, position):
        kinds = [self.pick(*_ERRORS), "500", "hang", "slow", "empty", "crash", "drop", "stall"]
        if modality == "stt":
            ears = plan.stt[position]
            kinds += ["cut"] * ears.only_streams  # or a final would lack words
            kinds += ["twice", "deaf", "deaf"] * (ears.manner != "batch")
            kinds += ["restated"] * 3 * bool(ears.part)
        else:
            kinds += ["cut"] + ["silent"] * (modality == "tts")
        trouble = Trouble(modality=modality, position=position, kind=self.pick(*kinds))
        some_turn = self.random.randrange(len(plan.turns))
        if trouble.kind in ("twice", "restated"):
            return trouble
        if trouble.kind == "deaf":
            return replace(trouble, turn=some_turn)
        if trouble.kind == "slow":
            trouble = replace(trouble, seconds=self.pick(0.8, 2.0, 5.0, 12.0))
        elif trouble.kind in ("drop", "stall", "cut"):
            after = {"stt": self.between(0, 6), "llm": self.pick(0, 1, 2, 4), "tts": 0.4}
            trouble = replace(trouble, after=after[modality])
        when = self.pick("always", "some requests", "mid-call")
        if when == "some requests":
            count = 1 if trouble.kind == "empty" else self.pick(1, 2)
            requests = sorted(self.random.sample(range(1, 5), count))
            return replace(trouble, requests=tuple(requests))
        if when == "mid-call":
            return replace(trouble, turn=some_turn, delay=self.between(0, 2))
        return trouble

    def with_useless_replies(self, plan):
        def useless(trouble):
            kind = self.pick(*_USELESS_REPLIES)
            after = self.pick(0, 1, 2, 4) if kind == "filler" else 0
            is_silence = kind == "ellipsis" or (kind == "filler" and not after)
            requests = trouble.requests[:1] if is_silence and trouble.requests else trouble.requests
            return replace(trouble, kind=kind, after=after, seconds=None, requests=requests)

        troubles = [
            useless(trouble) if trouble.modality == "llm" and self.chance(0.35) else trouble
            for trouble in plan.troubles
        ]
        return replace(plan, troubles=tuple(troubles))

    def with_useless_audio(self, plan):
        troubles = [
            replace(trouble, kind=self.pick(*_USELESS_AUDIO), after=0, seconds=None)
            if trouble.modality == "tts" and self.chance(0.35)
            else trouble
            for trouble in plan.troubles
        ]
        return replace(plan, troubles=tuple(troubles))

    def with_deaf_turn(self, plan, trouble):
        """The stream misses one whole utterance, and may be back in time for the next phrase."""
        turns = list(plan.turns)
        # With neither times nor a start of speech, one final stands for both.
        can_tell = all(ears.timed or ears.manner != "finals_only" for ears in plan.stt)
        count = 2 if can_tell and not self.is_manual and self.chance(0.6) else 1
        # Without times, a start of speech soon after a short phrase may be a slow start for it.
        fewest = 1 if count == 1 or all(ears.timed for ears in plan.stt) else 3
        phrases = tuple(self.phrase(fewest, 4) for _ in range(count))
        turns[trouble.turn] = Turn(phrases=phrases, pause=0.8, reply=self.sentences(2))
        return replace(plan, turns=tuple(turns))
