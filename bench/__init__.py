"""The benchmark, which compares the supervisor with a bare session and with LiveKit's adapters.

`python -m bench --help` lists its parts. Each part is a module of this package, and opens with its
method and its targets. `harness` has what the parts share. No part uses a vendor's real service.

The parts use these terms:

- A *contender* is one way to build the session. `harness.contenders` describes each.
- A *primary* is the first provider of a chain, and a *backup* is the second.
- The *first word* is the time from the caller's last sound to the first word of the answer, in the
  audio that reaches the caller. A notice is not a word.
- On *virtual time*, the clock jumps to the next timer. Such a part shows waiting and not computing,
  so its results do not depend on the machine.
"""

# This module has to replace the clocks before LiveKit is imported.
from tests.support import virtual_time

__all__ = ["virtual_time"]
