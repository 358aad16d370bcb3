"""The caller's part. They go by what they hear, so a late answer shifts the call and no more."""

import asyncio
from dataclasses import replace

from .plans import ASIDE, words
from .unlike import as_planned

_FRAME = 0.05  # every wait is whole frames, so that each twin's audio is cut in the same places


class Part:
    patience = 20.0

    def __init__(self, plan, session, caller, outcome, troubles):
        self.plan = plan
        self.session = session
        self.caller = caller
        self.outcome = outcome
        self.troubles = troubles
        self.is_manual = plan.turn_detection == "manual"
        self.speaker = session.output.audio
        while self.speaker.next_in_chain is not None:
            self.speaker = self.speaker.next_in_chain

    async def play(self):
        self.session.input.set_audio_enabled(not self.is_manual)
        await self.caller.wait(0.2 + _FRAME / 5)  # never at the very moment of a frame
        if self.plan.greeting:
            await self.greeting()
        for number, turn in enumerate(self.plan.turns):
            if self.outcome.closes:
                return
            self.troubles.turn_begins(number)
            await self.speak(turn)
            await self.listen(turn)
            self.troubles.utterance_is_over()
        await self.farewell()
        self.outcome.closes.append("the caller hung up")

    async def farewell(self):
        if self.plan.troubles:
            await self.until(self.is_all_accounted_for)
            await self.until_quiet(3.0)  # for anything that is yet to come a second time

    async def greeting(self):
        await self.until_quiet(0.3, expects_speech=True)

    async def speak(self, turn):
        caller = self.caller
        noise = turn.noise
        if turn.mute == "before":
            await self.muted(caller.say(ASIDE))
        if self.is_manual:
            await self.press_the_button()
        began = caller.now
        if turn.handoff_at:
            hand_over = self.session.current_agent.hand_over
            asyncio.get_running_loop().call_later(turn.handoff_at, hand_over)
        for _ in range(noise.times if noise and noise.where == "before" else 0):
            await caller.noise(noise.seconds)
            await caller.wait(noise.gap)
        for index, phrase in enumerate(turn.phrases):
            if index:
                await caller.wait(turn.pause - _FRAME)
                self.troubles.utterance_is_over()
                await caller.wait(_FRAME)
            await caller.say(phrase)
        self.outcome.spoken.append((began, caller.now))
        if noise and noise.where == "after":
            await caller.wait(noise.gap)
            await caller.noise(noise.seconds)
        if turn.mute == "after":
            await self.muted(caller.wait(1.5))
        if self.is_manual:
            await self.release_the_button(turn)

    async def muted(self, doing):
        await self.caller.wait(2 * _FRAME)
        self.session.input.set_audio_enabled(False)
        await doing
        await self.caller.wait(2 * _FRAME)
        self.session.input.set_audio_enabled(True)

    async def press_the_button(self):
        self.session.interrupt()
        self.session.clear_user_turn()
        self.session.input.set_audio_enabled(True)
        await self.caller.wait(2 * _FRAME)

    async def release_the_button(self, turn):
        await self.caller.wait(2 * _FRAME)
        if self.outcome.closes:
            return
        self.session.input.set_audio_enabled(False)
        # LiveKit drops a transcript that comes after this time-out, whoever gives it.
        timeout = self.patience if self.plan.troubles and turn.phrases else 2.0
        committed = self.session.commit_user_turn(transcript_timeout=timeout)
        await self.until(committed.done)

    async def listen(self, turn):
        if turn.impatience is not None:
            await self.caller.wait(turn.impatience)
        elif turn.cut_after:
            await self.until_heard(turn.cut_after, set(words(turn.reply)))
        else:
            await self.until_quiet(turn.linger, expects_speech=bool(turn.reply))

    async def until(self, condition, step=2 * _FRAME):
        deadline = self.caller.now + self.patience
        while not (condition() or self.outcome.closes) and self.caller.now < deadline:
            await self.caller.wait(step)

    async def until_heard(self, count, reply):
        def heard():
            return [s for s in self.words_heard() if s.word in reply and s.start > since]

        since = self.caller.now
        await self.until(lambda: self.session.agent_state == "speaking")
        await self.caller.wait((count - 1) * 0.25)
        await self.until(lambda: len(heard()) >= count or not self.is_busy(), _FRAME)

    def words_heard(self):
        """Whoever said them."""
        return [replace(s, word=as_planned(s.word)) for s in self.caller.sounds if s.word]

    async def until_quiet(self, seconds, *, expects_speech=False):
        active_at = self.caller.now
        repeats = self.repeats()

        def is_quiet():
            nonlocal active_at, expects_speech
            if self.is_busy():
                active_at = self.caller.now
            if self.session.agent_state == "speaking" or self.repeats() > repeats:
                expects_speech = False
            return not expects_speech and self.caller.now - active_at > seconds - _FRAME

        since = self.caller.now
        await self.until(is_quiet)
        is_answered = any(sound.start > since for sound in self.words_heard())
        if is_answered and self.is_busy():  # a late or long answer is still heard out
            await self.until(is_quiet)

    def is_busy(self):
        session = self.session
        return self.speaker.is_busy or session.current_speech or session.agent_state != "listening"

    def repeats(self):
        return sum(name == "repeat" for name, _ in self.outcome.notices)

    def is_all_accounted_for(self):
        return not lost_words(self.plan, self.outcome)


def lost_words(plan, outcome):
    """Words that were never transcribed, though the caller was not asked for them again."""
    excused = asked_to_repeat(plan, outcome)
    lacking = _lacking(plan, outcome)
    return [word for turn, _, missing in lacking if turn not in excused for word in missing]


def asked_to_repeat(plan, outcome):
    """Each request to repeat stands for one turn that lacks words: the latest before it."""
    lacking = _lacking(plan, outcome)
    turns = []
    for name, at in outcome.notices:
        earlier = [turn for turn, began, _ in lacking if began <= at and turn not in turns]
        if name == "repeat":
            turns += earlier[-1:]
    return turns


def _lacking(plan, outcome):
    """Each turn with words that were never transcribed, when it began, and those words."""
    transcribed = set(words(" ".join(outcome.finals)))
    return [
        (turn, began, missing)
        for turn, (began, _) in zip(plan.turns, outcome.spoken, strict=False)
        if (missing := [word for word in turn.said if word not in transcribed])
    ]
