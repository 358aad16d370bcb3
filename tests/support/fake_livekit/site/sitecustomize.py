"""Puts the fake room into a worker's job processes, so that the agent's file runs unchanged."""

import sys

if any("multiprocessing.forkserver" in word or "spawn_main" in word for word in sys.orig_argv):
    from support.fake_livekit import room

    room.install()
elif sys.orig_argv[-1].endswith("_stand_in.py"):
    import runpy
    from pathlib import Path

    # By its path, since importing the package would make this small process slow to start.
    runpy.run_path(str(Path(__file__).parents[1] / "stand_in.py"))["install"]()
