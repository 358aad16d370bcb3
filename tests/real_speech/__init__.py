"""Real voices, which must trip none of the checks on audio.

From `tests/`, `python -m real_speech` runs them all, and prints how near each check came.
"""
