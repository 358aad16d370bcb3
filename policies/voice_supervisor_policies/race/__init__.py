"""The race: how one STT, LLM or TTS request is shared out among a chain of providers.

A race decides which provider is asked and when, whose output the session gets, and which providers
are blamed. Start with `policy.py`, which holds the theory of operation.

    policy.py      `RacePolicy`, the state machine that the runtime drives
    attempts.py    its inputs: the rules, the providers and their attempts
    commands.py    its outputs
    ledger.py      the state of one race, which the modules below share
    scheduler.py   which provider to ask next, and when
    launcher.py    starting attempts and standbys
    doubts.py      checking an answer that is empty or flawed
    blame.py       giving each attempt its outcome
    stragglers.py  attempts that run on after they have lost
    deadlines.py   when a wait is unusual, and when it is a failure

`control.py`, `hedging.py` and `retries.py` hold rules that live STT streams and realtime models
follow too, although they run outside a race.
"""
