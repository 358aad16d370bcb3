"""Delivers the records of what happens in a call, such as a failed attempt or a swap of provider.

The parts of a call pass each record to `Hooks.emit`, which gives it to every observer. The
application may add observers, and three are built in: the log, the traces and the call's summary.
"""
