"""The checks behind `voice-supervisor doctor`, which finds out whether a call could work.

`examination` runs them all. Each provider is sent a small real request (`providers`, `probes`), and
each chain is then judged by what works in it (`chains`, `hedging`, `language`). The health store
and the LiveKit server are tried too (`services`). Every check returns findings for the report.
"""
