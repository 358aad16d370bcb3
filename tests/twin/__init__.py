"""Generated calls on virtual time.

A healthy call is placed twice, bare and supervised, and the two must match. A faulty one is placed
once, supervised, and must not cost the caller a word. The backups are unlike the first choices, so
any use of one shows. From tests/:

    python -m twin healthy 0 3000    # seeds 0 to 2999, on every core
    python -m twin faulty 17         # one seed, with its plan and all that happened
    python -m twin steady 0 500      # after changing the generator: is any plan on a knife-edge?

Each has a twin for realtime models, such as `realtime-faulty`. `dead-air` hangs one awaited part of
a call on either kind of model, and places the same call with that part merely slow.
"""

from support import virtual_time  # noqa: F401 (it must replace the clocks before LiveKit is imported)
