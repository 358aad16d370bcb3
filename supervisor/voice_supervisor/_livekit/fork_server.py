"""Imported for its effect, by the process that LiveKit forks each call's process from."""

import signal
import sys

from voice_supervisor._base import entry_points

from . import certificates
from .probe import check_livekit

_USUAL_CLIENTS = 7  # two for each modality, and one that LiveKit's own warm-up takes


def warm_up() -> None:
    """Does once for the worker what every call's process would otherwise repeat."""
    check_livekit()
    entry_points.search()
    certificates.load_ahead(_USUAL_CLIENTS)


if any("multiprocessing.forkserver" in word for word in sys.orig_argv):
    # systemd sends SIGTERM to every process of a service. If that ended this one, or a call's, the
    # worker would have nothing left to drain. The fork server still exits when the worker does.
    # Not SIG_IGN, which the programs that a call starts would inherit.
    signal.signal(signal.SIGTERM, lambda *_: None)
    warm_up()
