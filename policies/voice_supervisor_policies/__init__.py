"""The decisions of voice-supervisor, as state machines and pure functions.

Nothing in this package does I/O, reads a clock, draws a random number or imports LiveKit. The
runtime in `voice_supervisor` passes in events and the time, and acts on what comes back, so each
rule can be tested by itself. The package is private, and may change in any release.
"""
