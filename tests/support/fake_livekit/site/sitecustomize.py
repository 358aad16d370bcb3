"""Puts the fake room into a worker's job processes, so that the agent's file runs unchanged."""

import sys

if any("multiprocessing.forkserver" in word or "spawn_main" in word for word in sys.orig_argv):
    from support.fake_livekit import room

    room.install()
