"""Generated calls in which one awaited part hangs, each with a healthy twin.

In the first, the caller must get a reply, or the hooks must be asked, within `DEAD_AIR_AFTER`. In
the twin that part is only slow, and no hook may be asked, however long its rightful silences are.
"""

from .checks import check

__all__ = ["check"]
