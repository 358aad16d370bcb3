"""Simulated calls: a real session and real plugins, against scripted vendors on 127.0.0.1.

`vendor` stands on its own, for tests. `call.place_call` plays a `scenario.Scenario` and returns a
`record.CallRecord`, which `verdict.judge` holds against what the scenario expects.
"""
