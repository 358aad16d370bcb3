"""Simulated calls: a real LiveKit session and real plugins, against scripted vendors on 127.0.0.1.

A `Scenario` says which faults to inject and how the call should go in spite of them. `place_call`
plays it in real time and returns a `CallRecord`, and `grade_call` checks that record against the
scenario's expectations.

All speech is put together from recorded words. The simulator can therefore find those words again
in the audio, and grades a call on what the caller really heard.

A `SimulatedVendor` also works without a call, as a server for tests and benchmarks.
"""
