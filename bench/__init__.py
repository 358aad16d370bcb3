"""The benchmark. `python -m bench --help` lists its parts; docs/benchmarks.md has the method."""

from tests.support import virtual_time  # it must replace the clocks before LiveKit is imported

__all__ = ["virtual_time"]
