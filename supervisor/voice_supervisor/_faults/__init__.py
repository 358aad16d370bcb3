"""Wrappers that make any provider fail as scripted, for tests and for rehearsals in staging.

`testing.with_faults` wraps a provider by hand, and the `FAULTS` setting has the runtime wrap its
own. A wrapper passes each request to the real provider, and acts out a `Fault` on the way, with the
errors that a plugin would raise. `_base/fault_kinds.py` lists the kinds of fault.

    inject           Chooses the wrapper, and applies the `FAULTS` setting.
    faulty_provider  What the wrappers in `faulty_stt`, `faulty_llm` and `faulty_tts` share.
    faulty_realtime  The wrapper for a realtime model, whose replies `faulty_reply` cuts or delays.
    errors           Raises a fault's error, as a plugin would.
    useless_replies  Bad LLM replies, which the simulated vendors give too.
    latency          Delays, which the fakes of the test kit use too.
"""
