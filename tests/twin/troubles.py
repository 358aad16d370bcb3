"""Switches a plan's faults on and off as the call goes."""

import asyncio

from voice_supervisor.testing import Fault

from .plans import QUIRKS

_DEAF = Fault("stall")


class Troubles:
    def __init__(self, faulty):
        """`faulty` pairs each `Trouble` with its provider, wrapped by `with_faults`."""
        self._faulty = faulty
        for trouble, provider in faulty:
            if trouble.turn is None and trouble.kind not in QUIRKS:
                provider.faults.append(_fault(trouble))

    def turn_begins(self, number):
        loop = asyncio.get_running_loop()
        for trouble, provider in self._faulty:
            if trouble.turn == number:
                fault = _fault(trouble)
                loop.call_later(trouble.delay, provider.faults.append, fault)
                if trouble.lasts:
                    loop.call_later(trouble.delay + trouble.lasts, provider.faults.remove, fault)

    def utterance_is_over(self):
        for trouble, provider in self._faulty:
            if _misses_an_utterance(trouble):
                provider.faults.clear()


def _misses_an_utterance(trouble):
    return (trouble.modality, trouble.kind) == ("stt", "deaf")


def _fault(trouble):
    if _misses_an_utterance(trouble):
        return _DEAF
    return Fault(
        trouble.kind, after=trouble.after, seconds=trouble.seconds, requests=trouble.requests
    )
