"""A plan's realtime models: the kit's fake, which may also hesitate, or hear a word in a noise."""

import asyncio
import dataclasses

from twin.plans import words
from twin.unlike import INVENTED
from voice_supervisor.testing import FakeRealtime, _tones


def scripted_realtime(plan, position, mind):
    options = dataclasses.asdict(plan.realtime[position])
    invents = options.pop("invents")
    reply = mind.of(is_backup=position > 0, invents=invents)
    model = FakeRealtime(f"realtime{position}", reply, **options)

    class Session(model._session_type):
        def _on_turn_ended(self, turn):
            if invents and not turn.text:
                turn.sounds.append(_tones.DecodedSound(INVENTED, 0.0, 0.25))
            super()._on_turn_ended(turn)

        async def _say(self, response, message, piece):
            if pause := plan.hesitation("".join(words(piece)), "realtime", position):
                await asyncio.sleep(pause)
            await super()._say(response, message, piece)

    model._session_type = Session
    return model
