"""Rehearsals of provider outages, in simulated calls that need no keys and no network.

The `simulator` package places one call. The `demo` module and the `drill` package decide which
calls to place for the commands of those names, and `report` shows the calls in an HTML page.
"""
