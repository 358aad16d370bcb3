"""Drills: simulated calls on the user's own limits, and the report of how they went.

`scenarios` reads each `drill.Drill`, and `survey` finds what the user's own calls are like, from
their settings and code (the `own_` modules). `targets` fits each drill to that, `processes`
runs `placing.place` for each call, and `console` and `report` show the `result.Result`.
"""


class DrillError(Exception):
    """The drill cannot go on. The message is one line, with the cause and the fix."""
