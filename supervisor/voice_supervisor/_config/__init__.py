"""The settings, and the parsers for everything that users type into them.

`settings` declares the settings, and `environment` reads the variables and `.env`. The other
modules each parse one kind of value. A parser raises `ValueError` with a message that says what to
type. The message never repeats the value, which may be a key that was pasted in the wrong place.
"""
