"""Drills: simulated calls on the user's own limits, and the report of how they went.

`scenarios` reads each `drill.Drill`, `targets` fits it to the user's `own_settings`, `processes`
runs `placing.place` for each call, and `console` and `report` show the `result.Result`.
"""


class DrillError(Exception):
    """The drill cannot go on. The message is one line, with the cause and the fix."""
