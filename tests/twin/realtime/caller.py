"""The caller's part in a realtime call, where the session's state says less of what is to come."""

from twin import caller
from twin.plans import words


class Part(caller.Part):
    patience = 60.0

    async def greeting(self):
        await self.until_said(self.plan.greeting)
        await self.until_quiet(0.3)

    async def farewell(self):
        await self.until_quiet(1.5)  # for a late transcript
        await super().farewell()

    async def speak(self, turn):
        if not turn.typed:
            await super().speak(turn)
            return
        self.outcome.spoken.append((self.caller.now, self.caller.now))
        await self.session.interrupt()
        self.session.generate_reply(user_input=" ".join(turn.phrases))

    async def listen(self, turn):
        if turn.impatience is not None:
            await self.caller.wait(turn.impatience)
        elif turn.cut_after:
            await self.until_said(" ".join(turn.reply.split()[: turn.cut_after]), is_cutting=True)
        else:
            await self.until_said(turn.reply)
            await self.until_quiet(turn.linger)

    async def until_said(self, text, *, is_cutting=False):
        has_news = False

        def is_said():
            nonlocal has_news
            is_playing = self.speaker.is_busy
            looks = is_cutting if is_playing else has_news  # decoding is slow
            has_news = is_playing
            return looks and words(text)[-1] in {sound.word for sound in self.words_heard()}

        if text:
            await self.until(is_said)

    def is_all_accounted_for(self):
        return not lost_words(self.plan, self.outcome)


def lost_words(plan, outcome):
    typed = {word for turn in plan.turns if turn.typed for word in turn.said}
    return [word for word in caller.lost_words(plan, outcome) if word not in typed]
